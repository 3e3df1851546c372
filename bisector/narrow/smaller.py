"""A guess at where a step lies, from a search at a built-in workload's smaller size.

It only weighs the candidates. The stage that asked then cuts beside the guess, at the real size,
so a wrong guess costs runs and builds, and changes no answer.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from bisector.candidates.source import Candidate, Source
from bisector.core.records import Change
from bisector.measure.measurer import Variant
from bisector.narrow.findings import size
from bisector.narrow.stage import Stage
from bisector.narrow.task import EndFails, Task
from bisector.projects.built_in import MEMORY, WORKLOADS
from bisector.strategy import Costs

_LEAST_SECONDS = 5.0  # of a real run: a shorter one is mostly starting up, whatever its size
_FEWEST = 16  # candidates: among fewer, testing the guess takes back what it saves
_ENDS_RUNS, _RUNS_A_CUT = 12, 12
_ALIKE = 2.0  # the factor within which the ends must differ as they really do, noise aside


def size_to_try(task: Task, source: Source, variant: Variant, costs: Costs) -> Variant | None:
    workload, request = WORKLOADS.get(task.request.workload or ""), task.request
    if not workload or costs.run_seconds < _LEAST_SECONDS or task.journal.metric.name in MEMORY:
        return None
    params = workload.smaller(request.param | variant.params, bool(source.context.gpu))
    return replace(variant, params=variant.params | params) if params else None


def weights(
    task: Task,
    source: Source,
    line: Sequence[Candidate],
    smaller: Variant,
    change: float,
    prior: list[float] | None,
) -> list[float] | None:
    """`change` is the real one between the ends. None if that size shows another, or none."""
    if len(line) < _FEWEST or not change:
        return None
    faster = (change > 0) == task.journal.metric.higher_is_better
    how = " ".join(f"{name}={value}" for name, value in smaller.params.items())
    with suppress(EndFails):
        pair = [line[0], line[-1]]
        ends = (
            Stage(task, source, f"The ends, at {how}", pair, smaller, faster, _ENDS_RUNS).run().ends
        )
        if not (ends and _may_be(ends, change)):
            task.journal.note(f"At {how} the ends differ in another way, so that wasn't searched.")
            return None
        most = _RUNS_A_CUT * len(line).bit_length()
        stage = Stage(
            task, source, f"A guess at {how}", line, smaller, faster, most, source.skipped()
        )
        stage.least = max(task.request.min_change, min(0.5, -math.expm1(-size(ends) / 4)))
        stage.weigh = lambda *_: prior
        found, guessed = stage.run(), [0.0] * len(line)
        for step in (*found.steps, *found.mended, *found.rises):
            for at in range(step.position, step.position + len(step.among)):
                guessed[at] += size(step.change) / len(step.among)
        if any(guessed):
            task.journal.note(f"Shorter runs, at {how}, chose which commits were measured first.")
            return guessed
    return None


def _may_be(seen: Change, change: float) -> bool:
    low, high = sorted(math.expm1(math.log1p(change) * f) for f in (1 / _ALIKE, _ALIKE))
    return seen.interval[0] <= high and low <= seen.interval[1]
