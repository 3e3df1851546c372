"""A table with its units in the header: Markdown, ruled, aligned, or with tabs or commas."""

import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from bisector.reading import labels
from bisector.reading import speed_units as units
from bisector.reading.readers.base import Benchmark, numbered
from bisector.reading.speed_lines import WARM_UP
from bisector.reading.speed_units import NUMBER, RATE_UNIT, TIME_UNIT, Unit

_RULE = re.compile(r"[-=+|:\s\u2500-\u257f]+")
_BARS = "|│┃"
_SPLITS = (f" *[{_BARS}] *", r" *\t\s*| {2,}", r", ?", r" (?![(\[])")
_UNIT = re.compile(rf"[(\[](?:in )?({RATE_UNIT}|{TIME_UNIT})[)\]]", re.I)
_CELL = re.compile(rf"\**({NUMBER})(?: ?(?:±|\+/?-) ?{NUMBER})?\**", re.I)
_COUNTER = re.compile(r"(epoch|iter|iteration|step|run|trial|round|rep|repeat)s?", re.I)
_WIDEST = 2000  # characters of a header


class _Figured(NamedTuple):
    """One that holds a figure."""

    at: int
    name: str
    unit: Unit


def table(text: str) -> list[Benchmark]:
    lines = [line for line in text.split("\n") if not line or not _RULE.fullmatch(line)]
    found, at = list[Benchmark](), 0
    while at < len(lines) - 1:
        rows: list[Benchmark] = []
        length = 0
        if _may_be_header(lines[at], lines[at + 1]):
            tries = (_read(lines, at, split) for split in _SPLITS)
            rows, length = next((tried for tried in tries if tried[0]), ([], 0))
        found += rows
        at += length + 1
    return numbered(found)


def _may_be_header(line: str, following: str) -> bool:
    has_figure = re.search(r"\d\.\d|[:=] ?\d", line)
    return 0 < len(line) < _WIDEST and not has_figure and bool(re.search(r"\d", following))


def _cells(line: str, split: str) -> list[str]:
    return re.split(split, line.strip().strip(_BARS).strip())


def _read(lines: list[str], at: int, split: str) -> tuple[list[Benchmark], int]:
    """The figures of the table whose header this is, and how many rows it has."""
    header = _cells(lines[at], split)
    if len(header) < 2 or not (columns := _figure_columns(header)):
        return [], 0
    rows: list[tuple[list[str], str]] = []
    for index in range(at + 1, len(lines)):
        cells = _cells(lines[index], split)
        if len(cells) < len(header) and split == _SPLITS[1]:  # a wide cell left one space only
            cells = lines[index].split()
        if len(cells) == len(header) + 1:  # the index has no heading, or a name has a space
            cells[:2] = [" ".join(cells[:2])] if columns[0].at else cells[1:2]
        if len(cells) != len(header) or not re.search(r"\d", lines[index]):
            break
        if not any(_CELL.fullmatch(cells[column.at]) for column in columns) and not rows:
            break
        rows.append((cells, lines[index]))
    return list(_figures(header, columns, rows)), len(rows)


def _figure_columns(header: list[str]) -> list[_Figured]:
    """Rates if there are any; and of one quantity's statistics, the best."""
    best: dict[str, tuple[int, _Figured]] = {}
    for at, cell in enumerate(header):
        stated = _UNIT.search(cell)
        unit = units.unit(stated[1]) if stated else units.unit_of_label(cell[-100:])
        name, rank = labels.statistic(_UNIT.sub("", cell).replace("_", " ").strip("* "))
        if unit and rank is not None and rank < best.get(name.lower(), (99,))[0]:
            best[name.lower()] = rank, _Figured(at, name, unit)
    columns = [column for _, column in best.values()]
    return [column for column in columns if column.unit.kind == "rate"] or columns


def _figures(
    header: list[str], columns: list[_Figured], rows: list[tuple[list[str], str]]
) -> Iterator[Benchmark]:
    rows = [(cells, line) for cells, line in rows if not WARM_UP.search(line)]
    is_progress = _COUNTER.fullmatch(header[0])
    for column in columns:
        found = []
        for name, (cells, line) in zip(_names(header, columns, rows), rows, strict=True):
            if cell := _CELL.fullmatch(cells[column.at]):
                scale, label = column.unit.scale, f"{name} {column.name if columns[1:] else ''}"
                value, quantum = units.number(cell[1]) * scale, units.quantum(cell[1]) * scale
                found.append(
                    Benchmark(label.strip() or column.name, value, column.unit, quantum, line)
                )
        if is_progress and found:  # the first is warm-up
            steady = statistics.median(one.value for one in found[1:] or found)
            found = [found[-1]._replace(name=column.name, value=steady)]
        yield from found


def _names(
    header: list[str], columns: list[_Figured], rows: list[tuple[list[str], str]]
) -> list[str]:
    """From the cells before the first figure; a whole number goes with its heading."""
    before = range(min(column.at for column in columns))
    return [
        " ".join(
            f"{header[at]} {cells[at]}" if cells[at].isdecimal() else cells[at]
            for at in before
            if not re.fullmatch(r"[-\d]*\.[\de+-]*", cells[at])
        )
        for cells, _ in rows
    ]
