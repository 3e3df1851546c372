"""Looks for a known step again on other candidates, for a check or for evidence."""

import math
from collections.abc import Sequence
from typing import Literal

from bisector.candidates.source import Candidate
from bisector.narrow.findings import Findings, Step, part_of, size
from bisector.narrow.stage import Stage
from bisector.narrow.task import EndFails, Task

_CHECK_RUNS = 400  # on one pair: as many as the search itself gives to a bracket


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


def remains(
    task: Task, step: Step, title: str, pair: list[Candidate]
) -> Literal["there", "gone", "unsettled", "unrun"]:
    """Whether half of the step or more is there between these two."""
    try:
        found = compare(task, step, title, pair)
    except EndFails:
        return "unrun"
    if any(part_of(step, again) > 1 / 2 for again in found.steps):
        return "there"
    return "unsettled" if found.verdict == "inconclusive" else "gone"
