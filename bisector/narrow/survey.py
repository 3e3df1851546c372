"""Runs the two ends until every benchmark of a suite is settled, and journals their table."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import numpy as np

from bisector.candidates.source import Candidate, Source
from bisector.core.events import Run, Surveyed
from bisector.core.records import BenchmarkRow, Change, Metric
from bisector.measure.measurer import Variant
from bisector.narrow import stages, suite_figures
from bisector.narrow.stages import Duel
from bisector.narrow.suite_figures import Followed
from bisector.narrow.task import EndFails, Task
from bisector.report.figures import count
from bisector.strategy import Survey, shuffled
from bisector.strategy.review import MOST_DUELS
from bisector.strategy.survey import Flags

_MOST_BESIDE_A_FIND = 40  # rounds, for a benchmark that looks level while another is worse
_MOST_FOR_A_MINOR = 16
_FEWEST_TO_GIVE_UP = 20
_FEWEST_WHOLE = 4  # rounds of the whole suite, since a benchmark may be slow only after another


@dataclass
class Surveyor:
    """Two builds, the older first. With `is_backwards`, the newer is the good end."""

    task: Task
    source: Source
    builds: tuple[Candidate, Candidate]
    variant: Variant
    is_backwards: bool = False
    _told: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.journal = self.task.journal
        line = self.source, self.builds, self.variant
        self._stage = stages.opened(self.journal, stages.SURVEY, *line)
        self._picked = f"{self._stage.id} picked"  # the runs of only some benchmarks

    def duels(self, picked: bool = False) -> list[Duel]:
        """The good end's run first. Those that other stages have made of these builds count too."""
        places = stages.places(self.journal, self._stage.id, 0, 1)
        places |= {self._picked: (0, 1)} if picked else {}
        return stages.duels(self.journal, places, self.is_backwards)

    def play(self, only: Sequence[str] = ()) -> None:
        """One more duel; of `only` these benchmarks, if the tool that runs them has a filter."""
        task, stage, done = self.task, self._stage.id, len(self.duels(picked=True))
        if only and (picking := task.measurer.only(only)):
            task, stage = replace(task, measurer=picking), self._picked
        for end in shuffled(2, done, self._stage.seed):
            run = task.measurer.measure(self.source, self.builds[end], self.variant)
            if not run.value:
                run = msgspec.structs.replace(run, reason=run.reason or "timed out")
                raise EndFails(task, self.builds[end], run)
            task.record(stage, end, self.builds[end], run, quietly=True)

    @cached_property
    def followed(self) -> Followed:
        while not (duels := self.duels()):
            self.play()
        return suite_figures.followed(self.task, *zip(*duels, strict=True))

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.followed.least, self.task.request.confidence)

    def survey(self) -> Survey:
        """With all the duels so far."""
        survey, duels = self._survey, self.duels(picked=True)
        for losses in self.followed.losses(duels[self._told :]):
            survey.tell(losses)
        self._told = len(duels)
        return survey

    def settle(self, is_enough: Callable[[Survey], object] = lambda _: False) -> Survey:
        """The table is journalled even if the time runs out."""
        survey = self.survey()
        try:
            while (due := self._due(survey)).any() and not is_enough(survey):
                self._show(survey, due)
                self.play(self._to_pick(due))
                survey = self.survey()
        finally:
            if self.followed.is_suite or survey.worse[self.followed.is_minor].any():
                self._record(self.rows())
        return survey

    def level(self) -> Change | None:
        """The change in the judged benchmark's speed, if a loss is ruled out."""
        survey, at = self.survey(), self.followed.names.index(self.journal.metric.name)
        loss, margin = survey.losses.typical[at], survey.margin[at]
        interval = math.expm1(-loss - margin), math.expm1(-loss + margin)
        return Change(math.expm1(-loss), interval) if survey.cleared[at] else None

    def _due(self, survey: Survey) -> Flags:
        """The open ones that more duels may yet settle."""
        losses, is_minor, rounds = survey.losses, self.followed.is_minor, self._told
        looks_worse = losses.typical >= survey.least
        most = np.where(looks_worse | ~survey.worse.any(), MOST_DUELS, _MOST_BESIDE_A_FIND)
        is_hopeless = (rounds >= _FEWEST_TO_GIVE_UP) & (survey.duels_needed() > 3 * most)
        is_printed = 2 * losses.duels >= len(self.duels())
        main = (rounds < most) & ~is_hopeless & self.followed.is_suite
        minor = looks_worse & (rounds < _MOST_FOR_A_MINOR)
        due: Flags = survey.open & is_printed & np.where(is_minor, minor, main)
        return due

    def _to_pick(self, due: Flags) -> list[str]:
        """None while that would save little, or whole runs show one of them worse."""
        whole = self.duels()
        if len(whole) < _FEWEST_WHOLE or due.mean() > 3 / 4 or self.followed.is_minor[due].any():
            return []
        few = self.followed.some(due)
        looks_worse = np.nanmedian(few.losses(whole), axis=0) >= few.least
        return [] if looks_worse.any() else few.names

    def _show(self, survey: Survey, due: Flags) -> None:
        last = self.duels(picked=True)[-1]
        needed = min(float(np.max(survey.duels_needed()[due])), MOST_DUELS)
        rounds = max(needed, math.log2(1 / survey.risk)) - self._told
        seconds = max(1, rounds) * sum(run.seconds for run in last)
        unsettled = f"{np.count_nonzero(due):,} of {count(len(due), 'figure')} unsettled."
        self.task.progress.asking(
            f"Do the ends differ? {unsettled}", seconds if self._told >= _FEWEST_WHOLE else None
        )

    def _record(self, rows: list[BenchmarkRow]) -> None:
        if [rows] != [earlier.benchmarks for earlier in self.journal.of(Surveyed)[-1:]]:
            self.journal.add(Surveyed(rows))

    def rows(self) -> list[BenchmarkRow]:
        """A minor figure has one only if it got worse."""
        survey, followed = self.survey(), self.followed
        good, bad = zip(*self.duels(), strict=True)
        rows, margins = [], survey.margin.tolist()
        for at, metric in enumerate(followed.metrics):
            if followed.is_minor[at] and not survey.worse[at]:
                continue
            rows.append(row := plain_row(metric, good, bad))
            if not math.isnan(loss := float(survey.losses.typical[at])):
                middle, margin = followed.signs[at] * loss, margins[at]
                row["change"] = math.expm1(middle)
                row["interval"] = [math.expm1(middle - margin), math.expm1(middle + margin)]
                if survey.worse[at] or survey.better[at]:
                    row["status"] = suite_figures.direction(metric, middle)
                elif survey.cleared[at] and not suite_figures.too_coarse(
                    self.task, metric, good, bad
                ):
                    row["status"] = "same"
        return rows + [plain_row(metric, good, bad) for metric in followed.others]


def plain_row(metric: Metric, good: Sequence[Run], bad: Sequence[Run]) -> BenchmarkRow:
    """With the status that is plain where no ratio can be taken."""
    name = metric.name
    sides = ([run.figures[name] for run in runs if name in run.figures] for runs in (good, bad))
    before, after = (statistics.median(side) if side else None for side in sides)
    row = BenchmarkRow(
        name=name,
        status="unsettled",
        change=None,
        interval=None,
        unit=metric.unit,
        higher_is_better=metric.higher_is_better,
        before=before,
        after=after,
    )
    if before is None or after is None:
        row["status"] = "missing" if after is None else "new"
    elif not (before and after):
        row["status"] = (
            suite_figures.direction(metric, after - before) if after != before else "same"
        )
    return row
