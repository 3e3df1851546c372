"""Read a run's figures from what it printed, and from what was seen of it."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from bisector.core.errors import UserError, nearest
from bisector.core.output import RESULT, marked, result
from bisector.core.records import Metric
from bisector.projects.built_in import FIGURES, MEMORY, WALL, WORKLOADS
from bisector.reading import recognising
from bisector.reading import speed_units as units
from bisector.reading.extracting import check_pattern, extracted
from bisector.reading.reading import (
    Ambiguous,
    NoFigure,
    Reading,
    is_higher_better,
)
from bisector.reading.speed_lines import clean

__all__ = ["Ambiguous", "NoFigure", "Reading", "check_pattern", "read"]


def read(
    output: str,
    *,
    wall_seconds: float,
    extract: str | None = None,
    lower_is_better: bool = False,
    higher_is_better: bool = False,
    metric: str | None = None,
    form: str | None = None,
    memory: Mapping[str, float] | None = None,
    several: bool = False,
) -> Reading:
    """Raises NoFigure; and, only where there is no `form` yet, UserError.

    `memory` has the peaks that were watched. With `several`, the output may have more than one
    benchmark though `metric` names none.
    """
    text = clean(output)
    told = higher_is_better if higher_is_better or lower_is_better else None
    source, _, detail = (form or "").partition(":")
    if source == "result" or (not source and marked(text, RESULT) is not None):
        reading = _from_result(text, told, detail, metric)
    elif source == "wall" or metric == WALL.name:
        reading = _timed("Timed the whole process.")
    elif extract is not None:
        reading = extracted(text, extract, told, metric, detail)
    elif source == "watched" or (not source and metric in MEMORY and f'"{metric}"' not in text):
        reading = Reading({}, {}, "Watched the memory of all of the run's processes.", "watched")
    elif source:
        reading = recognising.again(text, source, json.loads(detail), metric)
    else:
        unread = _timed("The output has nothing like a speed, so the whole process was timed.")
        reading = recognising.recognised(text, told, metric, several) or unread
    figures = {**(memory or {}), **reading.figures, WALL.name: wall_seconds}
    if source in ("result", "") and result(text).get("workload") in WORKLOADS:
        # A built-in knows its own peak exactly, but not that of its loader's processes.
        figures |= {name: max(figures[name], peak) for name, peak in (memory or {}).items()}
    metrics = reading.metrics | {WALL.name: WALL}
    metrics |= {name: MEMORY[name] for name in memory or {} if name not in metrics}
    judged = metric or next(iter(metrics))
    if judged in MEMORY and judged not in figures:
        why = "The run is too short to be seen, or its container is in a virtual machine."
        raise NoFigure(why if judged == "peak_memory" else "NVML doesn't tell the GPU's memory.")
    if judged not in figures:
        problem = f"The run has no figure {judged!r}.{nearest(judged, figures)}"
        problem += f" It has: {', '.join(figures)}."
        raise NoFigure(problem) if form or not metric else UserError(problem)
    if not 0 < figures[judged] < math.inf:
        raise NoFigure(f"The run's {judged} is {figures[judged]:g}, which can't be a measurement.")
    figures = {name: value for name, value in figures.items() if math.isfinite(value)}
    metrics = {name: metrics[name] for name in (judged, *metrics) if name in figures}
    is_printed = judged == next(iter(reading.metrics), None)
    quantum = reading.quantum if is_printed and math.isfinite(reading.quantum) else 0.0
    return replace(reading, figures=figures, metrics=metrics, quantum=quantum)


def _from_result(text: str, told: bool | None, default: str, metric: str | None) -> Reading:
    found = result(text)
    given = found.get("figures")
    pairs = given.items() if isinstance(given, dict) else ()
    figures = {name: value for name, value in pairs if isinstance(value, float)}
    if not figures:
        raise NoFigure(f"The run printed no {RESULT} line with figures.")
    workload = WORKLOADS.get(str(found.get("workload")))
    known = workload.metrics if workload else FIGURES
    if found.get("workload") == "step":
        known = known | {"throughput": Metric("throughput", "steps/s", True)}
    names = [*filter(None, [default]), *(name for name in known if name in figures), *figures]
    kinds = {name: (units.unit_of_label(name[-100:]) or units.PLAIN).kind for name in names}
    metrics = {
        name: known.get(name) or Metric(name, "", is_higher_better(kinds[name], told))
        for name in names
    }
    judged = metric or names[0]
    guessed = told is None and judged not in known and kinds.get(judged) == "number"
    how = "Read the workload's own result line."
    return Reading(figures, metrics, how, f"result:{names[0]}", guessed=guessed)


def _timed(how: str) -> Reading:
    return Reading({}, {}, how, "wall")
