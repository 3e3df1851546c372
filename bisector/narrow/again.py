"""Looks for a known step again on other candidates, for a check or for evidence."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from bisector.candidates.source import Candidate
from bisector.narrow.findings import Findings, Step, logarithm, part_of, size
from bisector.narrow.stage import Stage
from bisector.narrow.task import EndFails, Task

_CHECK_RUNS = 400  # on one pair: as many as the search itself gives to a bracket
_HUGE = math.log(10)  # a step that no drift can feign, and whose slow side is dear to run
_NEAR = 5 / 4


def checking(
    task: Task,
    step: Step,
    title: str,
    line: Sequence[Candidate],
    back: bool = False,
    part: float = 1 / 2,
) -> Stage:
    """Looks along a short line for a change like `step`, or with `back` for one the other way.

    Only a change of this `part` of the step or more is looked for, so that finding none is quick.
    """
    faster = (step.change.change > 0) == task.journal.metric.higher_is_better
    least = max(task.request.min_change / 2, min(0.5, -math.expm1(-part * size(step.change))))
    direction = not faster if back else faster
    return Stage(task, step.source, title, line, step.variant, direction, _CHECK_RUNS, least=least)


def compare(
    task: Task, step: Step, title: str, line: Sequence[Candidate], back: bool = False
) -> Findings:
    return checking(task, step, title, line, back).run()


def glanced(task: Task, step: Step, title: str, pair: Sequence[Candidate]) -> list[float]:
    """How much of a large step each of two single runs of the newer shows. The older runs in
    between, so that drift can't show it in both."""
    stage = checking(task, step, f"{title}, at a glance", pair)
    first, before, second = stage.glance((1, 0, 1))[:3]
    whole = logarithm(step.change.change)
    return [math.log(run / before) / whole if run and before else 0 for run in (first, second)]


def is_plainly_there(
    task: Task, step: Step, title: str, pair: Sequence[Candidate], within: float
) -> bool:
    """Whether the step is huge, and a glance shows it at its own size, give or take this factor."""
    if size(step.change) < _HUGE:
        return False
    return 1 / within < statistics.fmean(glanced(task, step, title, pair)) < within


def remains(
    task: Task, step: Step, title: str, pair: list[Candidate]
) -> Literal["there", "gone", "unsettled", "unrun"]:
    """Whether half of the step or more is there between these two."""
    try:
        if is_plainly_there(task, step, title, pair, _NEAR):
            return "there"
        found = compare(task, step, title, pair)
    except EndFails:
        return "unrun"
    if any(part_of(step, again) > 1 / 2 for again in found.steps):
        return "there"
    return "unsettled" if found.verdict == "inconclusive" else "gone"
