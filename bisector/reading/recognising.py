"""Finds the figure, or the benchmarks, in output that nobody has described."""

import json
import re
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bisector.core.errors import UserError, nearest
from bisector.core.records import Metric
from bisector.reading import labels
from bisector.reading import speed_units as units
from bisector.reading.readers import LAST_RESORT, PARTIAL, READERS, Benchmark
from bisector.reading.readers.base import numbered
from bisector.reading.reading import (
    NAMES,
    Ambiguous,
    NoFigure,
    Reading,
    direction,
    is_higher_better,
    quoted,
    steady,
)
from bisector.reading.speed_lines import Printed, scan
from bisector.reading.tidying import tidied

_LINES = "lines"  # in place of a reader's name
_LISTED = 8


def recognised(text: str, told: bool | None, metric: str | None, several: bool) -> Reading | None:
    """None if there is nothing like a figure. With `several`, one may be chosen later."""
    tool, found = next(((name, f) for name in READERS if (f := _by_reader(name, text))), ("", []))
    series = _series(_without(text, tool, found) if tool in LAST_RESORT else text)
    asked = [one for one in series if metric and metric in (one.name, NAMES[one.unit.kind])]
    is_named = any(one.name == metric for one in found) or (
        len(found) == 1 and metric in ("time", None)
    )
    if found and (tool not in LAST_RESORT or not series) and (is_named or not asked):
        return _benchmarks(text, tool, found, told, metric, several)
    if not series:
        return None
    if metric and not asked:
        asked = [one for one in series if one.unit.kind == "time" and metric == "latency"]
        if not asked:
            return _benchmarks(text, _LINES, _named(series), told, metric, several)
    choices = [one for one in asked if one.name == metric] or _typical(asked or series)
    best = min(_rank(one, told is False) for one in choices)
    choices = [one for one in choices if _rank(one, told is False) == best]
    if len(choices) == 1:
        return _single(series, choices[0], told, metric)
    keys = {one.key for one in choices}
    found = [one for one, source in zip(_named(series), series, strict=True) if source.key in keys]
    return _benchmarks(text, _LINES, found, told, None, several and not metric)


def again(text: str, source: str, form: Any, metric: str | None) -> Reading:
    """As the first run was read, whose `form` is given."""
    if source == "each":
        return _each(text, form, metric)
    return _line(scan(tidied(text) if source == "tidy" else text), source, form)


def _series(text: str) -> list[Printed]:
    found = (one for one in scan(tidied(text)) if not one.is_mixed)
    return [one for one in found if labels.statistic(one.label or one.name)[1] is not None]


def _without(text: str, tool: str, found: Sequence[Benchmark]) -> str:
    lines = {line for one in found for line in one.line.split("\n")}
    kept = "\n".join(line for line in text.split("\n") if line not in lines)
    return (
        re.sub(r"(?ms)^Profile Statistics.*|^\{\s*\"Time\".*", "", kept)
        if tool in LAST_RESORT
        else kept
    )


def _by_reader(name: str, text: str) -> list[Benchmark]:
    """A tool that repeats a benchmark gives each repetition a line."""
    if name == _LINES:
        return _named(_series(text))
    repeats: dict[str, list[Benchmark]] = {}
    for one in READERS[name](text):
        repeats.setdefault(one.name, []).append(one)
    found = [
        r[-1]._replace(value=statistics.median(one.value for one in r)) for r in repeats.values()
    ]
    if found and name in PARTIAL:
        found += [
            one
            for one in _by_reader(_LINES, _without(text, name, found))
            if one.unit.kind == "rate"
        ]
    return found


def _subject(series: Printed) -> str:
    """Its key as a person would name it: the heading, and the words and numbers of its line."""
    title, _, key = series.key.rpartition("\t")
    words = re.sub(r"^(rate|time|size|json) |[#\[\]]", " ", key).split()
    return " ".join([title, *dict.fromkeys(words)]).strip() or NAMES[series.unit.kind]


def _named(series: Sequence[Printed]) -> list[Benchmark]:
    return numbered(
        Benchmark(_subject(s), steady(s.values)[0], s.unit, s.quantum, s.line) for s in series
    )


def _typical(series: Sequence[Printed]) -> list[Printed]:
    """Of a benchmark's percentiles, mean and extremes, the one that stands for it best."""
    ranks = [labels.statistic(one.label or one.name)[1] or 0 for one in series]
    # `90%` and `p90` leave their number behind, which names no benchmark.
    subjects = [
        (
            one.unit.kind,
            re.sub(r" ?\b(\d\d|p)$" if rank != 2 else "$", "", labels.statistic(_subject(one))[0]),
        )
        for one, rank in zip(series, ranks, strict=True)
    ]
    best: dict[object, int] = {}
    for subject, rank in zip(subjects, ranks, strict=True):
        best[subject] = min(rank, best.get(subject, rank))
    return [one for one, s, rank in zip(series, subjects, ranks, strict=True) if rank == best[s]]


def _rank(series: Printed, lower_is_better: bool) -> int:
    """Which series to prefer: a rate leaves out more start-up than a time does."""
    if series.key == "progress bar":
        return 5
    return {"rate": 4 if lower_is_better else 0, "time": 1, "size": 2, "number": 3}[
        series.unit.kind
    ]


def _check_direction(kind: units.Kind, line: str, told: bool | None) -> None:
    if kind != "number" and told not in (None, kind == "rate"):
        better, flag = ("higher", "lower") if kind == "rate" else ("lower", "higher")
        raise UserError(
            f"{quoted(line)} is a {kind}, where {better} is better. "
            f"Leave out --{flag}-is-better, or pick the figure with --extract."
        )


def _single(
    found: list[Printed], series: Printed, told: bool | None, metric: str | None
) -> Reading:
    kind = series.unit.kind
    _check_direction(kind, series.line, told)
    higher, guessed = is_higher_better(kind, told), kind == "number" and told is None
    name = metric or series.name or NAMES[kind]
    reading = _line(found, "tidy", [series.key, name, series.unit.name, higher, series.unit.per])
    how = reading.how
    if guessed:
        how += " That is assumed, as it has no unit: if it is a time, pass --lower-is-better."
    if others := [other for other in found if other is not series]:
        how += f" Not judged: {quoted(others[0].line)}"
        how += f" and {len(others) - 1} more." if others[1:] else "."
    return replace(reading, how=how, guessed=guessed)


def _line(found: list[Printed], source: str, form: list[Any]) -> Reading:
    key, name, unit, higher, *per = form
    alike = [series for series in found if series.key == key]
    usable = [one for one in alike if one.takes(unit, per[0] if per else one.unit.per)]
    if alike and not usable:
        first = f"{unit} per {per[0]}" if any(per) else unit
        line = quoted(alike[0].line)
        raise NoFigure(f"The run printed {line}, which can't be turned into {first}, as at first.")
    if not usable:
        instead = f" It printed {quoted(found[0].line)}." if found else ""
        raise NoFigure(f"The run didn't print the line that gave the first run's {name}.{instead}")
    info = Metric(name, unit, higher)
    series, scale = usable[0], units.factor(usable[0].unit.name, unit) or 1.0
    value, method = steady([value * scale for value in series.values])
    what = f"{name} in {unit}" if unit else name
    how = f"Read {quoted(series.line)} as {what}: {method}; {direction(info)}."
    figures, metrics = {name: value}, {name: info}
    for other in found:
        also = other.name or (NAMES["size"] if other.unit.kind == "size" else "")
        if also and also not in metrics and other.unit.kind != "number":
            figures[also] = steady(other.values)[0]
            metrics[also] = Metric(also, other.unit.name, other.unit.kind == "rate")
    stored = f"{source}:{json.dumps(form)}"
    return Reading(figures, metrics, how, stored, len(series.values), series.quantum * scale)


def _benchmarks(
    text: str,
    tool: str,
    found: list[Benchmark],
    told: bool | None,
    metric: str | None,
    several: bool,
) -> Reading:
    names = [one.name for one in found]
    only = NAMES[found[0].unit.kind] if len(found) == 1 else None
    if metric and metric not in (*names, only):
        known = [*filter(None, [only]), *names[:20], "wall", "peak_memory"]
        raise UserError(
            f"The output has no figure {metric!r}.{nearest(metric, known)} It has: "
            f"{', '.join(known)}."
        )
    if not (metric or only or several):
        raise Ambiguous(_ambiguity(text, found))
    for one in found:
        _check_direction(
            one.unit.kind, one.line or one.name, told if metric in (None, one.name) else None
        )
    known_by = {}
    for one in found:
        higher = is_higher_better(one.unit.kind, told if one.unit.kind == "number" else None)
        name = (metric or only) if only else one.name
        known_by[name] = [one.name, one.unit.name, one.unit.per, higher]
    reading = _each(text, [tool, known_by], metric)
    is_open = not (metric or only)
    guessed = told is None and any(
        one.unit.kind == "number" for one in found if metric in (None, one.name)
    )
    how = f"Read {len(found)} benchmarks{'' if tool == _LINES else f' as {tool} prints them'}."
    return replace(
        reading,
        how=how if is_open else reading.how,
        guessed=guessed,
        choices=tuple(names) if is_open else (),
    )


def _each(text: str, form: list[Any], metric: str | None) -> Reading:
    """A benchmark that is missing, or whose unit can't be converted, has no figure in this run."""
    tool, known = form
    printed = {one.name: one for one in _by_reader(tool, text)}
    found, metrics = {}, {}
    for name, (own, unit, per, higher) in known.items():
        one = printed.get(own)
        if one and one.unit.per == per and (scale := units.factor(one.unit.name, unit)):
            found[name] = one._replace(value=one.value * scale, quantum=one.quantum * scale)
            metrics[name] = Metric(name, unit, higher)
    judged = metric if metric in known else next((n for n in found if found[n].value > 0), "")
    if not judged or judged not in found:
        raise NoFigure(
            f"The run didn't print the benchmark {judged or next(iter(known))!r} as the first run "
            "did."
        )
    one, by = found[judged], "" if tool == _LINES else f", as {tool} prints it"
    how = f"Read {quoted(one.line or one.name)}{by}; {direction(metrics[judged])}."
    figures = {name: one.value for name, one in found.items()}
    return Reading(
        figures,
        {judged: metrics[judged], **metrics},
        how,
        f"each:{json.dumps(form)}",
        1,
        one.quantum,
    )


def _ambiguity(text: str, found: list[Benchmark]) -> str:
    message = f"The output has {len(found)} figures that could be the speed. Pick one:\n"
    for one in found[:_LISTED]:
        pattern = _pattern(text, one)
        either = f", or --extract {shlex.quote(pattern)}" if pattern else ""
        message += f"  {quoted(one.line or one.name)}: --metric {shlex.quote(one.name)}{either}\n"
    return (
        message + ("  ...\n" if found[_LISTED:] else "") + "--metric wall times the whole process."
    )


def _pattern(text: str, one: Benchmark) -> str | None:
    """For --extract: its line up to the figure, after the line above if that alone is unique."""
    numbers = list(re.finditer(units.NUMBER, one.line, re.I))
    # The same digits, in whatever unit.
    digits = f"{one.value:.4e}"[:5]
    figure = next((n for n in numbers if f"{units.number(n[0]):.4e}"[:5] == digits), None)
    if not figure or one.line not in text:
        return None
    start = re.sub(
        r"\d+\\\.\d+|(?:\\\s){2,}",
        lambda m: r"\S+" if m[0][0].isdigit() else r"\s+",
        re.escape(one.line[: figure.start()]),
    )
    pattern = start.replace("\\ ", " ") + r"([\d.,e+-]+)"
    above = text[: text.index(one.line)].rstrip().rpartition("\n")[2]
    is_unique = len({found[0] for found in re.finditer(pattern, text)}) == 1
    return pattern if is_unique or not labels.heading(above) else f"{re.escape(above)}\\s+{pattern}"
