"""Two sides that didn't do the same work can neither blame a commit nor clear one."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bisector.candidates.source import Candidate, Source
from bisector.core.events import Built, Run
from bisector.core.journal import Events
from bisector.core.records import Change, Metric
from bisector.measure.measurer import Variant
from bisector.narrow.findings import Step
from bisector.narrow.gaps import Doubted, Gap
from bisector.narrow.task import Task
from bisector.narrow.work_difference import Difference, Sides, Trait, difference, varying

_STEADY_RUNS = 5  # on each side, in which a count must be the same
_CHEAP = 120.0  # seconds that finding the commit may take, if the search itself took less


def of_other_work(task: Task, gap: Gap, step: Step) -> Doubted | None:
    candidates = dict(enumerate([step.before, *step.among], step.position - 1))
    line = WorkLine(task, step.source, step.variant, step.stage, candidates)
    if not (found := line.difference(step.change, [task.journal.metric.name])):
        return None
    return Doubted(
        f"The figure is {task.amount(step.change)} from {step.after.name} on, but the work changes "
        f"too: {told(found, step.before.name, step.after.name)}. So no commit is blamed for that."
    )


def told(found: Difference, old: str, new: str) -> str:
    """`old` and `new` are the names of the two sides."""
    (kind, name), before, after = found
    if kind == "benchmark":
        return f"{old} prints the benchmark {name!r} and {new} doesn't"
    if kind == "repeats":
        return f"{old} prints {name!r} {before[0]} times and {new} {after[0]} times"
    if kind in ("count", "checksum"):
        first, second = (
            name.replace("#", max(these, key=lambda v: (v not in those, these.index(v))))
            for these, those in ((before, after), (after, before))
        )
        return f'{old} prints "{first}" and {new} "{second}"'
    what = (before or after)[0]
    happens = {
        "traceback": f"raises {what or 'an exception'}",
        "signal": f'reports "{what}"',
        "status": f"has a part of its command exit with status {what}",
        "error": f'prints "{what}"',
    }[kind]
    return f"{old if before else new} {happens} and {new if before else old} doesn't"


def sides(
    before: Sequence[Run], after: Sequence[Run], change: Change | None, metric: Metric
) -> Sides:
    """`change` is from the one to the other."""
    is_clear = change and math.prod(change.interval) > 0 and change.change > -1
    speed = (
        (1 + change.change) ** (1 if metric.higher_is_better else -1) if change and is_clear else 1
    )
    old, new = ([run for run in runs if run.value and run.work] for runs in (before, after))
    return Sides(old, new, speed, metric.higher_is_better)


def unsteady(journal: Events) -> set[Trait]:
    groups = defaultdict(list)
    for run in journal.of(Run):
        if run.value and run.work:
            groups[run.stage, run.position, run.work.picked].append(run)
    return varying(groups.values())


@dataclass(frozen=True)
class WorkLine:
    """Candidates by their positions on a stage, in order. It runs them only if the ends differ."""

    task: Task
    source: Source
    variant: Variant
    stage: str
    candidates: Mapping[int, Candidate]

    def difference(
        self, change: Change | None, judged: Collection[str] | None
    ) -> Difference | None:
        """Between the ends."""
        journal, ends = self.task.journal, (min(self.candidates), max(self.candidates))

        def compared(fewest: int) -> Difference | None:
            before, after = (self._runs(at, fewest) for at in ends)
            both = sides(before, after, change, journal.metric)
            return difference(both, judged) and difference(both, judged, unsteady(journal))

        found = compared(0)
        return compared(_STEADY_RUNS) if found and found.may_be_chance else found

    def where(self, found: Difference) -> tuple[Candidate, Candidate]:
        """The nearest two on each side of the change that can be had cheaply."""
        low, high = min(self.candidates), max(self.candidates)
        while high - low > 1 and self._is_cheap(middle := (low + high) // 2):
            if not (runs := [run for run in self._runs(middle, 1) if run.value]):
                break
            low, high = (middle, high) if found.is_like_before(runs[-1]) else (low, middle)
        return self.candidates[low], self.candidates[high]

    @property
    def _own_stage(self) -> str:
        return f"work {self.stage}"

    def _runs(self, position: int, fewest: int) -> list[Run]:
        task, candidate = self.task, self.candidates[position]
        runs = [
            *task.journal.runs(self.stage, position),
            *task.journal.runs(self._own_stage, position),
        ]
        while len(runs) < fewest and candidate.rev not in self.source.skipped():
            runs.append(task.measurer.measure(self.source, candidate, self.variant))
            task.record(self._own_stage, position, candidate, runs[-1], quietly=True)
        return runs

    def _is_cheap(self, position: int) -> bool:
        journal = self.task.journal
        runs = [run.seconds for run in journal.runs(self.stage)]
        builds = [built.seconds for built in journal.of(Built)]
        each = statistics.mean(runs)
        if not self.source.is_built(self.candidates[position]):
            each += statistics.mean(builds) if builds else self.source.expected_seconds
        return each * math.log2(len(self.candidates)) <= max(_CHEAP, sum(runs) + sum(builds))
