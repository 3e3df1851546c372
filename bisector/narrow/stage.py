"""One search along one line of candidates: the loop between the strategy and the runs."""

import math
import statistics
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from bisector.candidates.commits import Commits
from bisector.candidates.source import Candidate, Source
from bisector.core.events import Built, StageDone
from bisector.core.records import KILLED
from bisector.measure.measurer import Arm, Variant
from bisector.narrow import choosing, stages
from bisector.narrow.bearing import Bearing
from bisector.narrow.findings import Findings, size
from bisector.narrow.pacing import Pace
from bisector.narrow.runs import Runs
from bisector.narrow.survey import Surveyor
from bisector.narrow.task import Task
from bisector.strategy import Change, Costs, Outcome, Search, Settings

Weights = Sequence[float] | None  # for each position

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


def _news(search: Search, shown: Outcome | None) -> Outcome | None:
    """None while a step that was shown is tried again, so that it isn't taken back in vain."""
    if shown and any(map(search.is_on_trial, (*shown.culprits, *shown.mended))):
        return None
    outcome = search.outcome()
    return None if shown and _gist(outcome) == _gist(shown) else outcome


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
    # Asked once for the suspects' weights: with two positions, their change, and the costs.
    weigh: Callable[[int, int, float, Costs], Weights] | None = None
    # The same for what wins a step back: with two positions, the step's, and the costs.
    weigh_gain: Callable[[int, int, int, Costs], Weights] | None = None

    def __post_init__(self) -> None:
        self.journal = self.task.journal
        self.evidence = self.most_runs is not None
        line = self.source, self.line, self.variant
        opened = stages.opened(self.journal, self.title, *line, self.faster, self.evidence)
        self.id, self._seed = opened.id, opened.seed
        self._bearing = Bearing(self.journal, self.id, *line, self.faster)
        self._order = list(map(self._bearing.turned, range(len(self.line))))  # index to position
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
        outcome = self._cleared_in_the_survey() or (yield from self._search())
        # The failures at the edges of a range are what keeps it wide.
        while self._runs.try_again(_edges(self._bearing.findings(outcome))):
            outcome = yield from self._search()
        was_killed = any(run.reason == KILLED for run in self._runs.all())
        for caveat in outcome.warnings:
            self.journal.note(_CAVEATS[KILLED if was_killed and caveat == "timed_out" else caveat])
        self._record(outcome)
        yield self._bearing.findings(outcome)

    def _begin(self) -> None:
        """From the runs that earlier stages have made of these builds, or else with a first."""
        if not self.journal.reading():  # the first figure settles the metric and its direction
            self._build_ahead(None, 0)
            self._runs.make(self._order[0])
        if choosing.is_open(self.journal):
            choosing.choose(self._surveyor())
        stages.reuse(self.journal, self.id)
        if not self._runs.all():
            self._build_ahead(None, 0)
            self._runs.make(self._order[0])

    def _surveyor(self) -> Surveyor:
        is_backwards = self.faster != (self.task.request.find == "fix")
        ends = self.line[0], self.line[-1]
        return Surveyor(self.task, self.source, ends, self.variant, is_backwards)

    def _cleared_in_the_survey(self) -> Outcome | None:
        """Its runs may have been of a few benchmarks, and a search would make whole ones."""
        has_a_line = self.task.request.threshold is not None
        if self.evidence or has_a_line or not stages.is_called_the_same(self.journal, self.id):
            return None
        if not (ends := self._surveyor().level()):
            return None
        drops = {0: 0.0, len(self.line) - 1: -math.log1p(ends.change)}
        return Outcome("no_regression", ends=ends, drops=drops)

    def glance(self, positions: Sequence[int]) -> list[float | None]:
        """With no search: the figures of one whole run of each of these, in this order."""
        self.task.progress.say(f"{self.title}.")
        for position in positions[len(self._runs.all()) :]:
            self._runs.make(position)
        return [run.value for run in self._runs.all()]

    def _search(self) -> Generator[Findings, None, Outcome]:
        """By whole runs until it is known whether turns will do, and again if they cease to."""
        in_turns = any(run.pair for run in self._runs.all()) and self.task.measurer.takes_turns()
        try:
            while not (outcome := (yield from self._loop(in_turns))):
                in_turns = not in_turns
        finally:
            if self.task.cluster:
                self.task.cluster.cancel(lambda _: True)
        return outcome

    def _is_level_only_in_turns(self, outcome: Outcome) -> bool:
        ends = [Arm(self.line[self._order[at]], self.variant) for at in (0, -1)]
        is_level = outcome.verdict == "no_regression" and not self.evidence
        return is_level and not self.task.measurer.bears_out(self.source, ends)

    def _loop(self, in_turns: bool) -> Generator[Findings, None, Outcome | None]:
        """None if runs are to be made in the other way."""
        search = Search(len(self.line), self._settings(), self._groups, self._families())
        built = {
            g for g, at in zip(self._groups, self._order, strict=True) if self._runs.is_built(at)
        }
        search.recall(stages.repeats(self.journal, self.id, in_turns))
        guides, told = [self._guide, self._guide_to_a_gain], self._tell(search, 0, in_turns)
        shown: Outcome | None = None
        while wanted := self._next(search, costs := self._costs(built), in_turns):
            if not self.evidence and (news := _news(search, shown)):
                yield self._so_far(shown := news)
            if self._is_spent(costs, wanted[0]):
                break
            if self._wants_turns(search, costs, in_turns) != in_turns:
                return None
            if used := next((guide for guide in guides if guide(search, costs)), None):
                guides.remove(used)
                continue
            self._pace.show(search, costs, len(self._runs.all()))
            if arrived := self._build_ahead((search, costs), wanted[0]):
                built |= {self._groups[i] for i in arrived}
                continue
            positions = [self._order[index] for index in wanted]
            with self._pace.timing(len(positions)):
                self._runs.make_pair(positions) if in_turns else self._runs.make(positions[0])
            told = self._tell(search, told, in_turns)
        outcome = search.outcome()
        return None if in_turns and self._is_level_only_in_turns(outcome) else outcome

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

    def _guide(self, search: Search, costs: Costs) -> bool:
        """False while it isn't time for that."""
        if not (self.weigh and (span := search.to_guide(costs))):
            return False
        low, high = self._bearing.positions(span)
        old, new = (self.journal.median(self.id, at) for at in (low, high))
        if old and new and (weights := self.weigh(low, high, new / old - 1, costs)):
            search.guide(self._bearing.weights(weights))
        return True

    def _guide_to_a_gain(self, search: Search, costs: Costs) -> bool:
        if not (self.weigh_gain and (spans := search.to_guide_a_rise(costs))):
            return False
        (low, high), (_, step) = map(self._bearing.positions, spans)
        if weights := self.weigh_gain(low, high, step, costs):
            search.guide(self._bearing.weights(weights))
        return True

    def _tell(self, search: Search, told: int, in_turns: bool) -> int:
        """Whole runs and turns differ in their noise, so a search hears of one kind only."""
        runs = self._runs.all()
        for at, run in enumerate(runs[told:], told):
            if run.status == "skipped" or not (in_turns or run.pair):
                search.tell(self._bearing.observation(run))
            elif in_turns and run.pair and at and runs[at - 1].pair == run.pair:
                search.tell_pair(*map(self._bearing.observation, (runs[at - 1], run)))
        return len(runs)

    def _so_far(self, outcome: Outcome) -> Findings:
        """With only those steps that further runs are unlikely to move."""
        found = self._bearing.findings(outcome)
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
        steps = sorted(
            (step.position, len(step.among)) for step in self._bearing.findings(outcome).steps
        )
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

    def _settings(self) -> Settings:
        request = self.task.request
        threshold = None if self.evidence else self._bearing.score(request.threshold)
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
