"""Which of a run's figures are followed as benchmarks, and what a duel shows of each. No I/O."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from bisector.core.events import Appeared, Run
from bisector.core.journal import Events
from bisector.core.records import Metric, Status
from bisector.narrow.stages import Duel
from bisector.narrow.task import Task
from bisector.narrow.work_difference import Sides
from bisector.projects.built_in import MEMORY, WALL, WORKLOADS
from bisector.reading.labels import is_percentile
from bisector.reading.reading import BARE_TIME
from bisector.reading.speed_units import SIZE, unit_of_label
from bisector.strategy.noise import Floats
from bisector.strategy.survey import Flags

_START_UP = ("import", "init", "first_batch")  # on a result line: the report points these out
PLAINLY = 0.1  # on a log scale


class Scores(NamedTuple):
    """One figure on the two ends, round by round."""

    metric: Metric
    old: list[float]
    new: list[float]

    @property
    def loss(self) -> float:
        """On a log scale."""
        each = [math.log(new / old) for old, new in zip(self.old, self.new, strict=True)]
        return statistics.median(each) * (-1 if self.metric.higher_is_better else 1)


class Coarse(NamedTuple):
    """A figure, and the share of it that its last digit is worth."""

    value: float
    share: float


def paired(metric: Metric, old: Sequence[Run], new: Sequence[Run]) -> Scores:
    both = [
        [run.figures.get(metric.name, 0) for run in pair] for pair in zip(old, new, strict=False)
    ]
    both = [pair for pair in both if min(pair) > 0]
    return Scores(metric, [pair[0] for pair in both], [pair[1] for pair in both])


def too_coarse(task: Task, metric: Metric, old: Sequence[Run], new: Sequence[Run]) -> Coarse | None:
    """If on one end it has too few digits to show the least change, and isn't plainly better."""
    for runs in filter(None, (old, new)):
        run = min(runs, key=lambda run: _quantum(run, metric))
        value, quantum = run.figures.get(metric.name, 0.0), _quantum(run, metric)
        if quantum > task.request.min_change * value > 0:
            scores, sought = paired(metric, old, new), -1 if task.request.find == "fix" else 1
            if not scores.old or math.expm1(-sought * scores.loss) <= quantum / value:
                return Coarse(value, quantum / value)
    return None


def _quantum(run: Run, metric: Metric) -> float:
    of_the_judged = run.quantum if run.figures.get(metric.name) == run.value else 0.0
    return run.work.coarse.get(metric.name, of_the_judged) if run.work else of_the_judged


@dataclass(frozen=True)
class Followed:
    """The columns of a survey. A minor figure counts only if it is plainly worse."""

    metrics: list[Metric]
    is_minor: Flags
    signs: Floats  # of the change that is looked for, in each one's own unit
    least: Floats  # the smallest such change that matters, on a log scale
    others: list[Metric]  # that the first run didn't print, and so can't be searched

    @cached_property
    def names(self) -> list[str]:
        return [metric.name for metric in self.metrics]

    @cached_property
    def is_suite(self) -> bool:
        return len(self.metrics) - int(self.is_minor.sum()) > 1

    def some(self, these: Flags) -> "Followed":
        columns = self.is_minor[these], self.signs[these], self.least[these]
        return Followed(list(compress(self.metrics, these)), *columns, [])

    def losses(self, duels: Sequence[Duel]) -> Floats:
        """A row for each duel."""
        losses: Floats = rises(self.names, duels) * self.signs
        return losses


def rises(names: Sequence[str], duels: Sequence[Duel]) -> Floats:
    """On a log scale, with a row for each duel and a column for each figure."""
    figures = [[run.figures.get(name, 0.0) for name in names] for duel in duels for run in duel]
    values = np.reshape(figures, (len(duels), 2, len(names)))
    levels = np.log(np.where(values > 0, values, np.nan))
    found: Floats = levels[:, 1] - levels[:, 0]
    return found


def followed(task: Task, good: Sequence[Run], bad: Sequence[Run]) -> Followed:
    journal, request = task.journal, task.request
    main = [*map(journal.metric_of, choices(journal))] or [journal.metric]
    metrics = main + minor_figures(task, good, bad)
    is_minor = np.arange(len(metrics)) >= len(main)
    falls = np.array([metric.higher_is_better for metric in metrics])
    least = np.where(falls, -math.log1p(-request.min_change), math.log1p(request.min_change))
    least = np.where(is_minor, np.maximum(least, PLAINLY), least)
    signs = np.where(falls == (request.find == "fix"), 1.0, -1.0)
    known = {metric.name for metric in journal.metrics}
    printed = dict.fromkeys(name for run in (*good, *bad) for name in run.figures)
    unknown = [] if request.metric else [n for n in printed if n not in known and n not in MEMORY]
    return Followed(metrics, is_minor, signs, least, _appeared(journal, unknown))


def _appeared(journal: Events, names: Sequence[str]) -> list[Metric]:
    """With a unit only where every run has given the same one."""
    ways = defaultdict(set)
    for metric, per in (one for event in journal.of(Appeared) for one in event.metrics):
        ways[metric.name].add((metric, per))
    return [ways[n].pop()[0] if len(ways[n]) == 1 else Metric(n, "", False) for n in names]


def choices(journal: Events) -> list[str]:
    first = journal.reading()
    return first.choices if first else []


def minor_figures(task: Task, old: Sequence[Run], new: Sequence[Run]) -> list[Metric]:
    """Those that the workload prints beside its benchmarks, unless --metric says what counts."""
    journal = task.journal
    if task.request.metric or task.request.workload in WORKLOADS:
        return []
    main = {*(choices(journal) or [journal.metric.name]), WALL.name, *MEMORY, *_START_UP}
    minor = [one for one in journal.metrics if one.name not in main and one.unit != SIZE.name]
    if Sides(old, new).new_benchmarks:  # which add to any total
        return [one for one in minor if is_percentile(one.name)]
    return [one for one in minor if one.unit or unit_of_label(one.name) or is_percentile(one.name)]


def is_guessed(journal: Events, metric: Metric) -> bool:
    """Whether nothing has said which way is better."""
    first = journal.reading()
    return bool(first and first.guessed and not metric.unit and metric != BARE_TIME)


def direction(metric: Metric, change: float) -> Status:
    return "faster" if (change > 0) == metric.higher_is_better else "slower"
