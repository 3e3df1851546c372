"""What a reader gives, and what readers share."""

import json
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from bisector.reading import speed_units as units
from bisector.reading.speed_lines import duration
from bisector.reading.speed_units import Unit

N = r"\d[\d,]{0,20}(?:\.\d{0,20})?(?:e[-+]?\d{1,3})?"
T = r"(?:[pnuµμm]?s(?:ec)?)"
TIME = rf"(?:\d+h )?\d+min \d+s|{N} ?{T}\b"
_DOCUMENT = re.compile(r'^(?:\{\s*"|\[\s*\{\s*")', re.M)
_MOST_DOCUMENTS = 20_000
_MOST_FAILURES = 50  # each costs a pass over the text


class Benchmark(NamedTuple):
    """One figure. Its value is in `unit.name`, and `quantum` is what its last digit is worth."""

    name: str
    value: float
    unit: Unit = units.SECONDS
    quantum: float = 0.0
    line: str = ""


Reader = Callable[[str], Iterable[Benchmark]]


def timed(name: str, text: str, line: str) -> Benchmark:
    """From a time as tools print one: `1.5 ms`, `21,494ns` or `1min 3s`."""
    if (seconds := duration(text)) is not None:
        return Benchmark(name, seconds, quantum=1.0, line=line)
    digits, unit = re.findall(rf"({N}) ?(\S+)", text)[0]
    scale = 1e-12 if unit == "ps" else units.unit(unit).scale
    return Benchmark(
        name, units.number(digits) * scale, units.SECONDS, units.quantum(digits) * scale, line
    )


def from_json(text: str, read: Callable[[Any], Iterable[Benchmark]]) -> Iterator[Benchmark]:
    """What `read` finds in each JSON document. It may fail on one of another shape."""
    for document in documents(text):
        with suppress(
            LookupError, TypeError, ValueError, AttributeError, statistics.StatisticsError
        ):
            yield from [one for one in read(document) if isinstance(one.value, float)]


def documents(text: str) -> Iterator[Any]:
    decoder, end, failures = json.JSONDecoder(parse_int=float), 0, 0
    for found in islice(_DOCUMENT.finditer(text), _MOST_DOCUMENTS):
        if found.start() >= end and failures < _MOST_FAILURES:
            try:
                document, end = decoder.raw_decode(text, found.start())
                yield document
            except (ValueError, RecursionError):
                failures += 1


def numbered(found: Iterable[Benchmark]) -> list[Benchmark]:
    """Where one name is used for several benchmarks, each gets its place among them."""
    found = list(found)
    counts, seen = Counter(one.name for one in found), Counter[str]()
    for at, one in enumerate(found):
        seen[one.name] += 1
        if counts[one.name] > 1:
            found[at] = one._replace(name=f"{one.name} {seen[one.name]}")
    return found
