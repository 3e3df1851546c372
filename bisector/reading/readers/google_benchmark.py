"""Google Benchmark's real time, from its console, JSON and CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from bisector.reading.readers.base import TIME, Benchmark, from_json, only_with, timed

_PROGRAM = re.compile(r"^Running (\S+)\nRun on ", re.M)
_ROW = re.compile(rf"^(\S.{{0,300}}?) +({TIME}) +(?:{TIME}) +(\d+)(?: .*)?$", re.M)
_CSV_HEADER = "name,iterations,real_time,cpu_time,time_unit"
_CSV_ROW = re.compile(r'^(".{0,500}?"),(\d+),(\d+(?:\.\d+)?(?:e[-+]\d+)?),[^,]*,([num]?s),.*', re.M)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_MOST_REPETITIONS = 1000


class _Result(NamedTuple):
    """A row. An aggregate gives the number of repetitions as its iterations."""

    figure: Benchmark
    iterations: float
    is_aggregate: bool | None = None  # only JSON says


@only_with(" Iterations", "real_time")
def google_benchmark(text: str) -> list[Benchmark]:
    if found := list(from_json(text, _saved)):
        return found
    has_table = re.search(r"^Benchmark +Time +CPU +Iterations", text, re.M)
    if not has_table and _CSV_HEADER not in text:
        return []
    parts = ["", *_PROGRAM.split(text)]
    return [
        one.within(program)
        for program, part in zip(parts[::2], parts[1::2], strict=True)
        for one in _judged([*_table(part if has_table else ""), *_csv(part)])
    ]


def _saved(document: Any) -> Iterator[Benchmark]:
    program = document.get("context", {}).get("executable", "")
    results = [
        _Result(
            Benchmark(row["name"], row["real_time"] * _SECONDS[row["time_unit"]]),
            row.get("iterations", 0),
            row["run_type"] == "aggregate" if "run_type" in row else None,
        )
        for row in document["benchmarks"]
        if "real_time" in row and not (row.get("error_occurred") or row.get("skipped"))
    ]
    return (one.within(program) for one in _judged(results))


def _table(text: str) -> Iterator[_Result]:
    return (_Result(timed(row[1], row[2], row[0]), int(row[3])) for row in _ROW.finditer(text))


def _csv(text: str) -> Iterator[_Result]:
    for row in _CSV_ROW.finditer(text) if _CSV_HEADER in text else ():
        name = next(csv.reader([row[1]]))[0]
        yield _Result(Benchmark(name, float(row[3]) * _SECONDS[row[4]], line=row[0]), int(row[2]))


def _judged(results: list[_Result]) -> list[Benchmark]:
    """Each repetition; and where only their aggregates are shown, the median or else the mean."""
    shown = Counter(result.figure.name for result in results)
    iterations = {result.figure.name: result.iterations for result in results}

    def is_aggregate(result: _Result) -> bool:
        """A benchmark of its own may well be called `rolling_mean`."""
        if result.is_aggregate is not None:
            return result.is_aggregate
        base = result.figure.name.rpartition("_")[0]
        mean, spread = iterations.get(f"{base}_mean"), iterations.get(f"{base}_stddev")
        if mean is None or spread is None or result.iterations not in (mean, spread):
            return False
        return shown[base] > 1 or mean == spread <= _MOST_REPETITIONS

    found = []
    for result in results:
        if not is_aggregate(result):
            found.append(result.figure)
            continue
        base, _, statistic = result.figure.name.rpartition("_")
        if not shown[base] and statistic == ("median" if shown[f"{base}_median"] else "mean"):
            found.append(result.figure._replace(name=base))
    return found
