"""Google Benchmark, criterion, `cargo bench` and `go test -bench`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from bisector.reading import speed_units as units
from bisector.reading.readers.base import TIME, Benchmark, N, documents, from_json, timed

_GOOGLE = re.compile(rf"^(\S.{{0,300}}?) +({TIME}) +(?:{TIME}) +\d+(?: .*)?$", re.M)
_AGGREGATE = re.compile(r"_(mean|median|stddev|cv)$")
_CRITERION = re.compile(rf"^(\S.{{0,200}}?)\s+time: +\[(?:{TIME}) ({TIME}) (?:{TIME})\]", re.M)
_LIBTEST = re.compile(rf"^test (\S.{{0,300}}?) +\.\.\. bench: +({N} ns)/iter.*", re.M)
_GO = re.compile(rf"^pkg: (\S+)|^(Benchmark\S*?)(?:-\d+)?\s+\d+\s+({N} ns)/op.*", re.M)


def google_benchmark(text: str) -> list[Benchmark]:
    """Real time. The aggregates of repetitions are used only where nothing else is shown."""

    def rows(document: Any) -> Iterator[Benchmark]:
        for row in document["benchmarks"]:
            if "real_time" in row and not row.get("error_occurred"):
                yield Benchmark(row["name"], row["real_time"] * units.unit(row["time_unit"]).scale)

    found = list(from_json(text, rows))
    if re.search(r"^Benchmark +Time +CPU +Iterations", text, re.M):
        found += [timed(row[1], row[2], row[0]) for row in _GOOGLE.finditer(text)]
    return [one for one in found if not _AGGREGATE.search(one.name)] or [
        one._replace(name=_AGGREGATE.sub("", one.name))
        for one in found
        if one.name.endswith("_median")
    ]


def criterion(text: str) -> Iterator[Benchmark]:
    """The middle of its three estimates."""

    def message(document: Any) -> Iterable[Benchmark]:
        if "typical" not in document:  # estimates.json
            return [Benchmark("criterion", document["median"]["point_estimate"] * 1e-9)]
        typical = document["typical"]
        return [Benchmark(document["id"], typical["estimate"] * units.unit(typical["unit"]).scale)]

    yield from (timed(found[1], found[2], found[0]) for found in _CRITERION.finditer(text))
    yield from from_json(text, message)


def libtest(text: str) -> Iterator[Benchmark]:
    yield from (timed(found[1], found[2], found[0]) for found in _LIBTEST.finditer(text))
    yield from from_json(
        text, lambda d: [Benchmark(d["name"], d["median"] * 1e-9)] if d["type"] == "bench" else []
    )


def go(text: str) -> list[Benchmark]:
    """With -json, the same text comes in pieces. Two packages may use one name."""
    pieces = [
        one.get("Output") for one in documents(text) if isinstance(one, dict) and "Action" in one
    ]
    text = "".join(piece for piece in pieces if isinstance(piece, str)) or text
    package, found = "", []
    for line in _GO.finditer(text):
        package = line[1] or package
        found += [(package, timed(line[2], line[3], line[0]))] if line[2] else []
    is_mixed = len({package for package, _ in found}) > 1
    return [
        one._replace(name=f"{package} {one.name}") if is_mixed else one for package, one in found
    ]
