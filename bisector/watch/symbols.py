"""Names for addresses in stripped libraries, where only the exported functions have one."""

import bisect
import shutil
from collections import defaultdict

from bisector.core.evidence import UNNAMED
from bisector.core.output import capture

_REACH = 64 << 10  # bytes: the parallel loops that a compiler takes out of a function lie beside it


class Symbols:
    """Knows where files were mapped, and finds the exported function nearest to an address."""

    def __init__(self) -> None:
        self._mappings: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        self._tables: dict[str, list[tuple[int, int, str]]] = {}

    def map(self, file: str, start: int, length: int, offset: int) -> None:
        self._mappings[file].append((start, length, offset))

    def owner(self, address: int) -> str | None:
        """The file once mapped here. A packed library unpacks itself into nameless memory there."""
        for file, mappings in self._mappings.items():
            if any(start <= address < start + length for start, length, _ in mappings):
                return file
        return None

    def near(self, file: str, address: int) -> str:
        for start, length, offset in reversed(self._mappings[file]):
            if start <= address < start + length:
                return self._nearest(self._table(file), address - start + offset)
        return UNNAMED

    def _table(self, file: str) -> list[tuple[int, int, str]]:
        if file not in self._tables:
            argv = ["nm", "--dynamic", "--defined-only", "--demangle", "--print-size", file]
            lines = capture(argv).stdout.splitlines() if shutil.which("nm") else []
            rows = [
                row for row in (line.split(" ", 3) for line in lines) if row[2:3] in (["T"], ["W"])
            ]
            self._tables[file] = sorted((int(at, 16), int(n, 16), name) for at, n, _, name in rows)
        return self._tables[file]

    @staticmethod
    def _nearest(table: list[tuple[int, int, str]], address: int) -> str:
        at = bisect.bisect(table, (address,))
        around = table[max(0, at - 1) : at + 1]
        gaps = [
            (max(start - address, address - start - size), name) for start, size, name in around
        ]
        gap, name = min(gaps, default=(_REACH, ""))
        return f"near {name}" if gap < _REACH else UNNAMED
