"""The processes of one job as the host sees them, under either runner."""

import os
import threading
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bisector.runners.base import Job

_MARK = "MXBISECT_FAMILY"


def status(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on; empty if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


class Family:
    """Those that carry its mark, and their children. An engine in a virtual machine shows none."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._strangers = set(filter(str.isdecimal, os.listdir("/proc")))  # noqa: PTH208
        self._members: set[str] = set()
        self._has_begun, self._looking = False, threading.Lock()

    def marked(self, job: Job) -> Job:
        return replace(job, env={**job.env, _MARK: f"{job.env.get(_MARK, '')}{self._name}"})

    def members(self) -> list[int]:
        """Only new processes are looked into, so this may be asked every few milliseconds."""
        with self._looking:
            return self._look()

    def _look(self) -> list[int]:
        present = set(filter(str.isdecimal, os.listdir("/proc")))  # noqa: PTH208
        self._members &= present
        self._strangers &= present
        for pid in sorted(present - self._members - self._strangers, key=int):
            if self._belongs(pid):
                self._members.add(pid)
            elif self._has_begun:  # before that, it may be ours and not yet have been executed
                self._strangers.add(pid)
        self._has_begun |= bool(self._members)
        return sorted(map(int, self._members))

    def _belongs(self, pid: str) -> bool:
        if b"".join(status(pid)[1:2]).decode() in self._members:
            return True
        with suppress(OSError):
            return self._name.encode() in Path(f"/proc/{pid}/environ").read_bytes()
        return False
