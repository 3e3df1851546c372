"""Finds the files and servers through which two copies of a workload meet."""

import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_NOT_FILES = re.compile(r"/(proc|sys|dev)/(?!shm/)")


@dataclass
class Contacts:
    """What one copy has been seen to use since `began`."""

    began: float = field(default_factory=time.time)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    servers: set[str] = field(default_factory=set)

    def look(self, pids: Iterable[int]) -> None:
        """At what these processes have open now."""
        for pid in pids:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                for file in process.open_files():
                    self._add(file.path, file.flags)
                descriptors = Path(f"/proc/{pid}/fd").iterdir()
                if any(str(one.readlink()).startswith("socket:") for one in descriptors):
                    peers = (one.raddr for one in process.net_connections("tcp"))
                    self.servers |= {f"{peer[0]}:{peer[1]}" for peer in peers if peer}

    def take(self, record: bytes) -> None:
        """From workloads/site/_mxbisect_contacts.py, which also sees what is closed at once."""
        for entry in os.fsdecode(record).split("\0")[:-1]:
            flags, _, name = entry.partition(" ")
            self._add(name, int(flags)) if flags.isdecimal() else self.servers.add(name)

    def _add(self, path: str, flags: int) -> None:
        if not _NOT_FILES.match(path):
            if flags & os.O_ACCMODE != os.O_WRONLY:
                self.read.add(path)
            if flags & os.O_ACCMODE != os.O_RDONLY:
                self.written.add(path)

    def changing(self, own: Sequence[Path], within: Sequence[Path]) -> set[str]:
        """In words: its servers, and what it reads that changes. Not a log, nor a data set.

        Both copies see the same files `within` those folders, except in their `own`.
        """
        files = [
            file
            for file in map(Path, self.read)
            if any(map(file.is_relative_to, within)) and not any(map(file.is_relative_to, own))
        ]
        changed = {f"the file {file}" for file in files if self._has_changed(file)}
        return changed | {f"the server at {server}" for server in self.servers}

    def _has_changed(self, file: Path) -> bool:
        try:
            found = file.stat()
        except FileNotFoundError:
            return str(file) in self.written
        except OSError:
            return False
        return stat.S_ISREG(found.st_mode) and found.st_mtime >= self.began
