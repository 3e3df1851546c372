"""timeit and IPython's magics, pyperf, pytest-benchmark and asv."""

import re
import statistics
from collections.abc import Iterator
from typing import Any

from bisector.reading import speed_units as units
from bisector.reading.readers.base import TIME, Benchmark, N, T, from_json, numbered, timed

_TIMEIT = re.compile(
    rf"^.{{0,200}}?(?:loops?, best of \d+: ({TIME}) per loop"
    rf"|(?<![\d.])(?<!min )({TIME}) (?:±|\+-) .{{1,20}} per loop).*"
    rf"|^Wall time: ({TIME})",
    re.M,
)
_PYPERF = re.compile(rf"^(?:(.{{1,200}}): )?(?:Mean \+- std dev|Median \+- MAD): ({TIME}).*", re.M)
_PYTEST_TABLE = re.compile(rf"^Name \(time in ({T})\) +(.*)\n-+\n((?:(?!-{{5}}).+\n)*)", re.M)
_ASV_ROW = re.compile(r"^\[ *[\d.]+%\] [·?]{3,4} (?:Running )?(.*(?:\n {9,}.*)*)", re.M)
_ASV_VALUE = re.compile(rf"(?<!\S)({N})(?:(?:±|\+-|~){N})?({T}|m|h|[kMG])(?!\S)")
_ASV_SIZES = {"k": 1e3, "M": 1e6, "G": 1e9}


def timeit(text: str) -> list[Benchmark]:
    """The best loop of the module, the mean of %timeit, and the wall time of %time."""
    return numbered(
        timed("timed cell" if found[3] else "timeit", "".join(found.groups("")), found[0])
        for found in _TIMEIT.finditer(text)
    )


def pyperf(text: str) -> Iterator[Benchmark]:
    def suite(document: Any) -> Iterator[Benchmark]:
        for one in document["benchmarks"]:
            about = document.get("metadata", {}) | one.get("metadata", {})
            values = [value for run in one["runs"] for value in run.get("values", ())]
            if about.get("unit", "second") == "second":
                yield Benchmark(about["name"], statistics.fmean(values))

    yield from (timed(found[1] or "pyperf", found[2], found[0]) for found in _PYPERF.finditer(text))
    yield from from_json(text, suite)


def pytest_benchmark(text: str) -> Iterator[Benchmark]:
    """The median, if that column is shown."""
    for unit, heading, rows in _PYTEST_TABLE.findall(text):
        columns = re.sub(r"\(\S+\)", "", heading).split()
        best = next((name for name in ("Median", "Mean", "Min") if name in columns), "")
        for row in rows.splitlines() if best else ():
            # With several tests, each figure is followed by its ratio to the best.
            name, *cells = re.sub(r"(?<=\d) +\([>\d.inf]+\)", "", row).rsplit(None, len(columns))
            if len(cells) == len(columns) and re.fullmatch(N, cell := cells[columns.index(best)]):
                yield timed(name.strip(), f"{cell} {unit}", row)
    yield from from_json(
        text,
        lambda found: (Benchmark(b["name"], b["stats"]["median"]) for b in found["benchmarks"]),
    )


def asv(text: str) -> Iterator[Benchmark]:
    """A benchmark with parameters has a table under its name, with one or more figures a row."""

    def results(document: Any) -> Iterator[Benchmark]:
        at = document["result_columns"].index("result")
        for name, columns in document["results"].items():
            if ".time" in f".{name}":
                yield from numbered(Benchmark(name, value) for value in columns[at] or ())

    name = ""
    for block in _ASV_ROW.findall(text):
        is_table = block.startswith("=")
        name = name if is_table else block.split(" ")[0]
        for row in block.splitlines() if is_table else block.splitlines()[:1]:
            cells = list(_ASV_VALUE.finditer(row))
            label = (
                " ".join([name, *row[: cells[0].start()].split()]) if cells and is_table else name
            )
            yield from numbered(_asv_value(label, cell, row) for cell in cells)
    yield from from_json(text, results)


def _asv_value(name: str, cell: re.Match[str], row: str) -> Benchmark:
    digits, unit = cell.groups()
    if unit not in _ASV_SIZES:
        return timed(name, f"{digits} {'min' if unit == 'm' else unit}", row)
    scale = _ASV_SIZES[unit] / 2**20
    return Benchmark(
        name, units.number(digits) * scale, units.SIZE, units.quantum(digits) * scale, row
    )
