"""Tells the user what a stage is asking, and how long that may take at the costs seen so far."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bisector.core.events import Built
from bisector.narrow.task import Task
from bisector.report.figures import count
from bisector.strategy import Costs, Search
from bisector.strategy.records import Question

_RUNS_TO_FORESEE = 5  # until the ends have met a few times, an estimate is mostly their noise
_ASKED: dict[Question, str] = {
    "ends": "Do the ends differ?",
    "where": "Where is the change?",
    "whether": "Does the step hold on fresh runs?",
    "rise": "The step is larger than the ends differ. Where is it won back?",
    "more": "Do the steps that were found add up to the ends?",
}


@dataclass
class Pace:
    """Times runs by the clock on the wall, since copying and starting a candidate count too."""

    task: Task
    is_check: bool
    _runs: int = 0
    _seconds: float = 0.0

    @contextmanager
    def timing(self, runs: int) -> Iterator[None]:
        began, known = time.monotonic(), len(self.task.journal.of(Built))
        yield
        building = sum(built.seconds for built in self.task.journal.of(Built)[known:])
        self._seconds += max(0.0, time.monotonic() - began - building)
        self._runs += runs

    def show(self, search: Search, costs: Costs, runs: int) -> None:
        question, can_foresee = search.question(costs), search.is_sprinting(costs)
        timed = replace(costs, run_seconds=self._seconds / self._runs) if self._runs else costs
        left, seconds = search.remaining(timed)
        text = _ASKED[question]
        if question in ("where", "rise"):
            text += f" {count(left, 'candidate')} left."
        can_foresee |= runs > _RUNS_TO_FORESEE
        self.task.progress.asking("" if self.is_check else text, seconds if can_foresee else None)
