"""One search along one line of candidates: the loop between the strategy and the runs."""

import math
import statistics
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from bisector.candidates.commits import Commits
from bisector.candidates.source import Candidate, Source
from bisector.core.events import Built, Run, StageDone
from bisector.core.records import KILLED
from bisector.measure.measurer import Arm, Variant
from bisector.narrow import choosing, stages
from bisector.narrow.findings import Findings, Step, flipped, size
from bisector.narrow.pacing import Pace
from bisector.narrow.runs import Runs
from bisector.narrow.survey import Surveyor
from bisector.narrow.task import Task
from bisector.strategy import Change, Costs, Observation, Outcome, Search, Settings, Shift

_WORTH_TELLING = 1 / 8  # of the ends' change: a smaller step may yet prove to be part of a slide
_CAVEATS = {
    "drifted": "The machine's speed drifted across the fixed threshold during the search, so "
    "builds were judged against the ones run beside them.",
    "timed_out": "Some runs timed out. They count as half the good end's speed or less, so a "
    "change that rests on them is not a measured size.",
    KILLED: "Some runs were killed for memory. They count as twice the good end's or more.",
}


def _numbered(names: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(name, len(numbers)) for name in names]


def _edges(found: Findings) -> set[int]:
    return {
        at for step in found.steps for at in (step.position, step.position + len(step.among) - 2)
    }


def _gist(outcome: Outcome) -> object:
    found = (*outcome.culprits, *outcome.mended, *outcome.rises)
    return outcome.suspects, outcome.ends is None, [(type(s), s.last_good) for s in found]


def _has_news(search: Search, shown: Outcome | None) -> bool:
    """None while a step that was shown is tried again, so that it isn't taken back in vain."""
    if shown and any(map(search.is_on_trial, (*shown.culprits, *shown.mended))):
        return False
    return not shown or _gist(search.outcome()) != _gist(shown)


@dataclass
class Stage:
    """With `faster`, the line is searched from its new end, so that a speed-up is a slowdown."""

    task: Task
    source: Source
    title: str
    line: Sequence[Candidate]
    variant: Variant
    faster: bool = False
    most_runs: int | None = None  # for evidence, whose candidates aren't in the history
    skipped: frozenset[str] = field(default_factory=frozenset)
    least: float | None = None  # the smallest change to look for, if not --min-change
    deadline: float = math.inf  # on the monotonic clock, for evidence
    # Asked before the first cut, with the costs and the ends' change, for the suspects' weights.
    weigh: Callable[[Costs, float], Sequence[float] | None] | None = None

    def __post_init__(self) -> None:
        self.journal = self.task.journal
        self.evidence = self.most_runs is not None
        self._order = sorted(range(len(self.line)), reverse=self.faster)  # index to position
        line = self.source, self.line, self.variant
        opened = stages.opened(self.journal, self.title, *line, self.faster, self.evidence)
        self.id, self._seed = opened.id, opened.seed
        self._pace = Pace(self.task, is_check=self.evidence)
        about = self.line, self.variant, self._order[0], self.skipped, self.evidence
        self._runs = Runs(self.task, self.source, self.id, *about)

    def run(self) -> Findings:
        *_, found = self.findings()
        return found

    def findings(self) -> Generator[Findings, None, None]:
        """What is known, whenever that grows. It goes on from the runs in the journal."""
        count = f": {len(self.line)} candidates" if len(self.line) > 2 else ""
        about = f", for {name}" if (name := self.journal.later_benchmark) else ""
        self.task.progress.say(f"{self.title}{about}{count}.")
        self._runs.take_back_skips()
        self._begin()
        outcome = yield from self._search()
        # The failures at the edges of a range are what keeps it wide.
        while self._runs.try_again(_edges(self._findings(outcome))):
            outcome = yield from self._search()
        was_killed = any(run.reason == KILLED for run in self._runs.all())
        for caveat in outcome.warnings:
            self.journal.note(_CAVEATS[KILLED if was_killed and caveat == "timed_out" else caveat])
        self._record(outcome)
        yield self._findings(outcome)

    def _begin(self) -> None:
        """From the runs that earlier stages have made of these builds, or else with a first."""
        if not self.journal.reading():  # the first figure settles the metric and its direction
            self._build_ahead(None, 0)
            self._runs.make(self._order[0])
        if choosing.is_open(self.journal):
            ends = self.line[0], self.line[-1]
            is_backwards = self.faster != (self.task.request.find == "fix")
            choosing.choose(Surveyor(self.task, self.source, ends, self.variant, is_backwards))
        stages.reuse(self.journal, self.id)
        if not self._runs.all():
            self._build_ahead(None, 0)
            self._runs.make(self._order[0])

    def glance(self, positions: Sequence[int]) -> list[float | None]:
        """With no search: the figures of one whole run of each of these, in this order."""
        for position in positions[len(self._runs.all()) :]:
            self._runs.make(position)
        return [run.value for run in self._runs.all()]

    def _search(self) -> Generator[Findings, None, Outcome]:
        """By whole runs until it is known whether turns will do, and again if they cease to."""
        in_turns = any(run.pair for run in self._runs.all()) and self.task.measurer.takes_turns()
        try:
            while not (search := (yield from self._loop(in_turns))) or (
                in_turns and self._is_level_only_in_turns(search)
            ):
                in_turns = not in_turns
        finally:
            if self.task.cluster:
                self.task.cluster.cancel(lambda _: True)
        return search.outcome()

    def _is_level_only_in_turns(self, search: Search) -> bool:
        ends = [Arm(self.line[self._order[at]], self.variant) for at in (0, -1)]
        is_level = search.outcome().verdict == "no_regression" and not self.evidence
        return is_level and not self.task.measurer.bears_out(self.source, ends)

    def _loop(self, in_turns: bool) -> Generator[Findings, None, Search | None]:
        """The search at its end; None if runs are to be made in the other way."""
        search = Search(len(self.line), self._settings(), self._groups, self._families())
        built = {
            g for g, at in zip(self._groups, self._order, strict=True) if self._runs.is_built(at)
        }
        is_guided, told = self.weigh is None, self._tell(search, 0, in_turns)
        shown: Outcome | None = None
        while wanted := self._next(search, costs := self._costs(built), in_turns):
            if not self.evidence and _has_news(search, shown):
                yield self._so_far(shown := search.outcome())
            if self._is_spent(costs, wanted[0]):
                break
            if self._wants_turns(search, costs, in_turns) != in_turns:
                return None
            if 0 < wanted[0] < len(self.line) - 1 and not is_guided:
                is_guided = True
                self._guide(search, costs)
                continue
            self._pace.show(search, costs, len(self._runs.all()))
            if arrived := self._build_ahead((search, costs), wanted[0]):
                built |= {self._groups[i] for i in arrived}
                continue
            positions = [self._order[index] for index in wanted]
            with self._pace.timing(len(positions)):
                self._runs.make_pair(positions) if in_turns else self._runs.make(positions[0])
            told = self._tell(search, told, in_turns)
        return search

    def _next(self, search: Search, costs: Costs, in_turns: bool) -> Sequence[int]:
        if in_turns:
            return search.next_pair(costs) or ()
        return () if (index := search.next(costs)) is None else (index,)

    def _is_spent(self, costs: Costs, index: int) -> bool:
        building = 0.0 if self._runs.is_built(self._order[index]) else costs.build_seconds
        is_late = time.monotonic() + building > self.deadline
        return is_late or bool(self.most_runs and len(self._runs.all()) >= self.most_runs)

    def _wants_turns(self, search: Search, costs: Costs, in_turns: bool) -> bool:
        """A search's ends make a whole run each first, which may show that one of each will do."""
        is_quicker = search.is_sprinting(costs) and self.task.request.pairing != "turns"
        if not in_turns and (is_quicker or len(self._runs.all()) < 2):
            return False
        return self.task.measurer.takes_turns()

    def _guide(self, search: Search, costs: Costs) -> None:
        old, new = (self.journal.median(self.id, at) for at in (0, len(self.line) - 1))
        if self.weigh and old and new and (weights := self.weigh(costs, new / old - 1)):
            search.guide([0, *weights[:0:-1]] if self.faster else weights)

    def _tell(self, search: Search, told: int, in_turns: bool) -> int:
        """Whole runs and turns differ in their noise, so a search hears of one kind only."""
        runs = self._runs.all()
        for at, run in enumerate(runs[told:], told):
            if run.status == "skipped" or not (in_turns or run.pair):
                search.tell(self._observation(run))
            elif in_turns and run.pair and at and runs[at - 1].pair == run.pair:
                search.tell_pair(self._observation(runs[at - 1]), self._observation(run))
        return len(runs)

    def _so_far(self, outcome: Outcome) -> Findings:
        """With only those steps that further runs are unlikely to move."""
        found = self._findings(outcome)
        least = _WORTH_TELLING * size(found.ends) if found.ends else math.inf
        steps, mended = (
            [step for step in some if len(step.among) == 1 and size(step.change) > least]
            for some in (found.steps, found.mended)
        )
        if steps:
            self._record(outcome)
        return replace(found, steps=steps, mended=mended, finished=False)

    def _record(self, outcome: Outcome) -> None:
        """With which candidates differ from the good end, by the strategy's drift-free sizes."""
        settings = {**asdict(self._settings()), "timeout": self.task.request.timeout}
        steps = sorted((step.position, len(step.among)) for step in self._findings(outcome).steps)
        halves = [size(Change(step.change, step.interval)) / 2 for step in outcome.culprits]
        limit, drops = min([settings["min_change"], *halves]), outcome.drops
        if self.task.request.find == "fix":
            drops = {index: drops[len(self.line) - 1] - drop for index, drop in drops.items()}
        changed = sorted((self._order[index], drop > limit) for index, drop in drops.items())
        earlier = [done for done in self.journal.of(StageDone) if done.stage == self.id]
        done = StageDone(self.id, settings, steps, changed, at=earlier[-1].at if earlier else 0)
        if [done] != earlier[-1:]:
            self.journal.add(done)

    def _build_ahead(self, asking: tuple[Search, Costs] | None, index: int) -> list[int]:
        """On a cluster, build what tells the most, and give the indices that have come back."""
        cluster, source = self.task.cluster, self.source
        if not cluster or not isinstance(source, Commits):
            return []
        indices = {self.line[at]: i for i, at in enumerate(self._order)}
        fresh = Search(len(self.line), Settings(), self._groups)
        search, costs = asking or (fresh, self._costs(set()))
        cluster.cancel(lambda candidate: not search.matters(indices.get(candidate, 0)))
        needed = self.line[self._order[index]]
        if self._runs.is_built(self._order[index]) or cluster.has_tried(needed):
            return []
        wanted = [self.line[self._order[i]] for i in search.wanted(cluster.size(), costs)]
        wanted = [c for c in wanted if not cluster.has_tried(c) and c.rev not in self.skipped]
        arrived = cluster.build(source, wanted or [needed])
        if not asking:  # the first run comes next, whatever has arrived
            while arrived and not cluster.has_tried(needed):
                arrived = cluster.build(source, [needed])
        return [indices[candidate] for candidate in arrived if candidate in indices]

    def _score(self, value: float | None) -> float | None:
        """The strategy takes higher as better."""
        return value if not value or self.journal.metric.higher_is_better else 1 / value

    def _observation(self, run: Run) -> Observation:
        index = len(self.line) - 1 - run.position if self.faster else run.position
        timed_out = run.status == "timed_out"
        return Observation(index, self._score(run.value), run.at, timed_out)

    def _settings(self) -> Settings:
        request = self.task.request
        threshold = None if self.evidence else self._score(request.threshold)
        smallest = self.least or request.min_change
        if not self.journal.metric.higher_is_better:
            smallest /= 1 + smallest  # a time that grows by 3% is a speed that falls by less
        return Settings(stages.confidence(self.journal, request), smallest, threshold, self._seed)

    @cached_property
    def _groups(self) -> list[int]:
        return _numbered(self.source.group(self.line[position]) for position in self._order)

    def _families(self) -> list[int] | None:
        """Candidates whose builds find most of each other's objects in ccache."""
        line = [self.line[position] for position in self._order]
        if line[0].content is None:
            return None
        return _numbered((c.toolchain, c.content and c.content.common) for c in line)

    @cached_property
    def _end_build(self) -> float | None:
        source, end = self.source, self.line[self._order[0]]
        return source.build_seconds(end) if isinstance(source, Commits) else None

    def _costs(self, built: set[int]) -> Costs:
        runs = [run.seconds for run in self._runs.all() if run.seconds]
        builds = [
            built.seconds for built in self.journal.of(Built) if built.kind == self.source.kind
        ]
        if self._end_build is not None:  # other editions' builds say nothing of this one's
            builds = builds if builds and not self.source.edition else [self._end_build]
        build = statistics.mean(builds) if builds else self.source.expected_seconds
        return Costs(build, statistics.mean(runs or [1.0]), frozenset(built))

    def _change(self, found: Change | None) -> Change | None:
        """From the strategy's terms into the metric's unit and the history's order."""
        if found and not self.journal.metric.higher_is_better:
            found = flipped(found)
        return flipped(found) if found and self.faster else found

    def _cost(self, position: int) -> float:
        """The time for a unit of work, or the bytes; 0 if no run gave a figure."""
        score = self._score(self.journal.median(self.id, position))
        return 1 / score if score else 0.0

    def _step(self, shift: Shift, confidence: float = 0.0) -> Step:
        low, high = sorted(self._order[index] for index in (shift.last_good, shift.candidates[-1]))
        change = self._change(Change(shift.change, shift.interval))
        assert change
        among = tuple(self.line[low + 1 : high + 1])
        where = (self.source, self.id, self.variant, self.line[low], among, self.line[-1], low + 1)
        added = self._cost(self._order[shift.last_good]) * abs(1 / max(1 + shift.change, 1e-12) - 1)
        return Step(*where, change, confidence, added, self._cost(len(self.line) - 1))

    def _findings(self, outcome: Outcome) -> Findings:
        steps = [self._step(culprit, culprit.confidence) for culprit in outcome.culprits]
        rises = {rise.candidates[0]: self._step(rise) for rise in outcome.rises}
        mended = [
            replace(self._step(step, step.confidence), cancelled_by=rises[step.mended_by[0]])
            for step in outcome.mended
        ]
        suspects = sorted(self._order[index] for index in outcome.suspects or ())
        return Findings(
            outcome.verdict,
            sorted(steps, key=lambda step: step.position),
            stage=self.id,
            ends=self._change(outcome.ends),
            suspects=[self.line[position].rev for position in suspects],
            reason=outcome.reason,
            runs_to_settle=outcome.runs_to_settle,
            mended=mended,
            rises=list(rises.values()),
            slides=list(map(self._step, outcome.slides)),
            line=self.line,
            source=self.source,
        )
