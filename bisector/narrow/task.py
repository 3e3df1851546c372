"""What the search and the evidence work with."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec

from bisector.builds.environments import Pins
from bisector.candidates.commits import Commits
from bisector.candidates.source import Source
from bisector.core.cache import digest
from bisector.core.events import Described, Placed, Run, SetUp, StageOpened
from bisector.core.journal import Journal
from bisector.core.progress import Progress
from bisector.core.records import Change, Metric
from bisector.core.request import Request
from bisector.measure.arms import Arm
from bisector.measure.benchmarks import Benchmark
from bisector.measure.comparing import Compared, Question, compare
from bisector.measure.rounds import Measurer
from bisector.projects.base import Project
from bisector.report.figures import amount
from bisector.strategy.intervals import MOST_PAIRS

if TYPE_CHECKING:
    from bisector.cluster.client import Cluster


@dataclass(frozen=True)
class Task:
    """One command under way, and the project and the benchmark that it is about just now."""

    project: Project
    measurer: Measurer
    cluster: "Cluster | None" = None
    project_of: Callable[[str, Pins], Project] | None = None  # a package, beside these others
    chosen: Benchmark | None = None

    @property
    def request(self) -> Request:
        return self.measurer.request

    @property
    def journal(self) -> Journal:
        return self.measurer.journal

    @property
    def progress(self) -> Progress:
        return self.measurer.progress

    @property
    def benchmark(self) -> Benchmark:
        return self.chosen or Benchmark.of(self.journal.metric(), self.request)

    @property
    def metric(self) -> Metric:
        return self.benchmark.metric

    def about(self, project: Project | None, benchmark: Benchmark | None = None) -> "Task":
        return replace(self, project=project or self.project, chosen=benchmark or self.chosen)

    def amount(self, change: Change) -> str:
        """A change in words, such as "31% slower"."""
        return amount(msgspec.to_builtins(self.metric), change.change)

    def runs(self, arm: Arm) -> list[Run]:
        """Those that gave the benchmark a value."""
        return [run for run in self.journal.runs(arm.build) if run.value_of(self.metric.name)]

    def median(self, arm: Arm) -> float | None:
        return self.benchmark.median(self.runs(arm))

    def compare(
        self,
        arms: Sequence[Arm],
        min_loss: float = 0.0,
        most_pairs: int = MOST_PAIRS,
        may_clear: bool = False,
    ) -> Compared:
        """Compares two builds in this benchmark, with the one that may be worse second."""
        benchmark = replace(self.benchmark, min_loss=min_loss or self.benchmark.min_loss)
        return compare(
            self.measurer, Question(arms[0], arms[1], [benchmark], most_pairs, may_clear)
        )

    def build_on_the_cluster(self, arms: Sequence[Arm]) -> None:
        """Waits until the workers have tried these, if there are any workers."""
        cluster, source = self.cluster, arms[0].source
        while cluster and isinstance(source, Commits):
            unbuilt = (arm.candidate for arm in arms if not source.is_built(arm.candidate))
            needed = [one for one in unbuilt if not cluster.has_tried(one)]
            if not (needed and cluster.build(source, needed)):
                break

    def note_slow_runs(self, found: Compared) -> None:
        """Explains a change that the medians beside it don't show."""
        if found.pairs and any(map(found.result.slow_runs, range(len(found.question.benchmarks)))):
            self.journal.note(
                f"Only some runs of {found.question.after.candidate.name} are slow or fail, so its "
                "change is that of the mean cost, which the medians don't show."
            )

    def open_stage(self, title: str, arms: Sequence[Arm], name: str | None = None) -> str:
        """Adds an empty stage to the report, and returns its id. `place` adds builds to it."""
        first, benchmark = arms[0], self.metric.name if self.journal.reading() else ""
        name = name or digest([arm.build for arm in arms], benchmark)[:8]
        shape = first.candidate.kind, first.variant.label, len(arms)
        self.journal.add_once(StageOpened(name, title, *shape, benchmark))
        return name

    def show(self, title: str, arms: Sequence[Arm], name: str | None = None) -> str:
        """Adds a stage with all of these builds to the report, and returns its id."""
        stage = self.open_stage(title, arms, name)
        for position, arm in enumerate(arms):
            self.place(stage, position, arm)
        return stage

    def place(self, stage: str, position: int, arm: Arm) -> None:
        if self.journal.add_once(Placed(stage, position, arm.build)):
            self.introduce([arm.candidate.rev])

    def introduce(self, revs: Sequence[str]) -> None:
        """Journals the subjects and authors of those revisions that are commits."""
        known = {rev for event in self.journal.of(Described) for rev in event.revisions}
        if new := [rev for rev in revs if rev not in known and re.fullmatch("[0-9a-f]{40,}", rev)]:
            repo = self.project.repo
            self.journal.add(Described(repo.describe(new, repo.url)))

    def describe(self, source: Source) -> None:
        facts = {name: value for name, value in source.describe().items() if value}
        self.journal.add_once(SetUp(toolchain=facts))
        for note in source.notes:
            self.journal.note(note)
