"""Lets two candidates take turns where that is sound, and finds out where it isn't."""

import math
import random
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import psutil

from bisector.candidates.source import Candidate, Source
from bisector.core.errors import UserError
from bisector.core.events import Checked, Pairing, Run
from bisector.measure import holding, tally, turns
from bisector.measure.attempts import Attempts, Seen
from bisector.measure.holding import TwoWays
from bisector.measure.measurer import Arm
from bisector.measure.sharing import Contacts
from bisector.measure.turns import Player, Side, Terms, Unpaired
from bisector.projects.built_in import WALL

_STEADY = ("throughput", "latency", "latency_p95", "data_wait", "compute")
_SHORTEST = 0.05  # seconds: a few slices
_FEWEST_WAITS = 3  # slices
_ROOM = 0.8  # of the memory that one copy leaves free. A library that finds less may choose slowly
_QUEUES_ON = "a GPU goes on with its work while a command is stopped"
_EARNED, _APART = "turns", "turns share nothing"  # names of checks


@dataclass(frozen=True)
class _Contest:
    """Two arms that are ready to run."""

    source: Source
    arms: Sequence[Arm]
    sides: Sequence[Side]

    @property
    def check(self) -> str:
        names = sorted(f"{arm.candidate.rev} {arm.variant.label}" for arm in self.arms)
        return f"turns of {' and '.join(names)}"


@dataclass
class Pairs:
    """Once turns have been given up, the journal says so, and they stay given up."""

    attempts: Attempts
    scratch: Path
    _failures: Counter[Candidate] = field(default_factory=Counter)
    _slices: Counter[Candidate] = field(default_factory=Counter)
    _waits: Counter[Candidate] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._journal, self._request = self.attempts.journal, self.attempts.context.request
        self._insists, self._steps = self._request.pairing == "turns", self.attempts.workload.steps

    def are_sound(self) -> bool:
        if self._request.pairing == "runs" or not self._journal.reading():
            return False
        why = self._why_not()
        if why and self._insists:
            raise UserError(f"--pairing turns can't be used: {why}. Leave it out.")
        return not why and (self._insists or not self._journal.of(Pairing))

    def _why_not(self) -> str | None:
        metric = self._journal.metric
        if self._request.threshold is not None:
            return "--threshold needs the figures of whole runs"
        if self._steps:
            return None if metric.name in _STEADY else f"{metric.name} isn't measured by steps"
        if metric != WALL:
            return "the workload times itself, and would count the other's turns"
        if self.attempts.uses_gpu:
            return _QUEUES_ON
        is_short = self._longest() < _SHORTEST and not self._insists
        return "it ends within a few slices" if is_short else None

    def instead(self) -> dict[str, str]:
        """Variables for the whole runs that stand in for turns, once those are given up."""
        return self._briefly() if self._journal.of(Pairing) else {}

    def _briefly(self) -> dict[str, str]:
        """Like a pair, the run of a `step()` that starts quickly may be short, since more
        processes tell more than longer ones."""
        first = next((run.figures for run in self._journal.of(Run) if "init" in run.figures), None)
        if not (first and self._steps):
            return {}
        return {"MXBISECT_SECONDS": str(tally.brief(first["init"] + first["first_batch"]))}

    def _longest(self) -> float:
        return max((run.seconds for run in self._journal.of(Run) if run.value), default=math.inf)

    def measure(self, source: Source, arms: Sequence[Arm], sides: Sequence[Side]) -> list[Run]:
        """Raises Unpaired."""
        contest = _Contest(source, arms, sides)
        try:
            if not self._insists:
                self._check_room()
            runs = self._play(contest)
            runs = runs if self._insists else self._held(contest, runs)
        except Unpaired as failure:
            self.attempts.context.check_time()
            if failure.side is None:
                self._give_up(str(failure))
                raise
            self._failures[arms[failure.side].candidate] += 1
            if self._failures[arms[failure.side].candidate] >= 2:  # a whole run came between
                self._give_up(f"a run fails or hangs beside another ({failure})")
            raise
        for arm in arms:
            del self._failures[arm.candidate]
        return runs

    def bear_out(self, source: Source, arms: Sequence[Arm], sides: Sequence[Side]) -> bool:
        """Two copies that share something unseen look alike in turns, however they differ alone."""
        contest, request = _Contest(source, arms, sides), self._request
        name, passed = f"level {contest.check} {request.min_change}", self._passed()
        if self._insists or self.attempts.workload.built_in or passed & {_EARNED, name}:
            return True
        sign, losses = -1 if self._journal.metric.higher_is_better else 1, list[float]()
        risk = 1 - request.confidence
        try:
            while (is_level := holding.are_level(losses, request.min_change, risk)) is None:
                fast, slow = self._alone(contest)
                losses.append(sign * math.log(slow / fast))
        except Unpaired:  # as the runs that now follow will show
            is_level = False
        if is_level:
            self._journal.add(Checked(name))
        else:
            self._give_up("whole runs don't bear out that the two ends are alike")
        return is_level

    def _passed(self) -> set[str]:
        return {check.name for check in self._journal.of(Checked)}

    def _check_room(self) -> None:
        """A copy that is stopped keeps its memory."""
        whole = [run for run in self._journal.of(Run) if not run.pair]
        for gpu in (run.gpu for run in whole):
            if gpu and (gpu.peak_memory or 0) > _ROOM * (gpu.least_free or math.inf):
                raise Unpaired(None, "the GPU's memory has no room for two copies")
        most = max((run.figures.get("peak_memory", 0.0) for run in whole), default=0.0) * 2**20
        if most > _ROOM * (psutil.virtual_memory().available - most):
            raise Unpaired(None, "the machine's memory has no room for two copies")

    def _play(self, contest: _Contest) -> list[Run]:
        attempts, runner, spoiled = self.attempts, contest.source.runner, 0
        may_cut = attempts.workload.built_in is not None and not attempts.uses_gpu
        while True:
            with contest.source.reserved(), attempts.alone() as gpu:
                terms = Terms(self.scratch, self._longest(), gpu.families.append)
                if self._steps:
                    enough = tally.enough(self._request.min_change, self._ratios())
                    players = turns.by_steps(runner, contest.sides, terms, enough, may_cut)
                else:
                    players = turns.by_slices(runner, contest.sides, terms)
            if not attempts.is_spoiled(contest.arms[0].candidate, gpu, spoiled := spoiled + 1):
                break
        if gpu.seen and not self._steps:  # any commit may begin to use one
            raise Unpaired(None, _QUEUES_ON)
        if not self._insists:
            self._check_apart([self._changing(contest, p.index, p.contacts) for p in players])
            self._check_waits(contest, players)
        name, runs = uuid.uuid4().hex[:12], []
        for arm, player in zip(contest.arms, players, strict=True):
            seen = Seen(player.done, player.memory, gpu)
            if not (reading := attempts.reading(seen)):
                raise Unpaired(player.index, f"exit status {seen.done.status}")
            # Both sides hold their memory on the GPU at once.
            figures = {k: v for k, v in reading.figures.items() if k != "gpu_memory"}
            figures = tally.retimed(figures, player.step_seconds)
            runs.append(attempts.measured(arm.candidate, seen, replace(reading, figures=figures)))
            runs[-1].pair = name
        return runs

    def _ratios(self) -> list[list[float]]:
        series = defaultdict(list)
        for runs in pairwise(self._journal.of(Run)):
            old, new = sorted(runs, key=lambda run: run.position)
            if old.pair and old.pair == new.pair and old.value and new.value:
                series[old.stage, old.position, new.position].append(
                    math.log(new.value / old.value)
                )
        return list(series.values())

    def _check_waits(self, contest: _Contest, players: Sequence[Player]) -> None:
        """Any commit may begin to wait, so that is always looked for."""
        for (candidate, _), player in zip(contest.arms, players, strict=True):
            self._slices[candidate] += player.turns
            self._waits[candidate] += player.waits
            allowed = self._request.min_change * self._slices[candidate]
            if self._waits[candidate] >= max(_FEWEST_WAITS, allowed):
                raise Unpaired(None, "the command sleeps or waits, which turns would flatter")

    def _changing(self, contest: _Contest, index: int, contacts: Contacts) -> set[str]:
        side, is_contained = contest.sides[index], contest.source.runner.name == "docker"
        with side.placed() as place:
            own = [self.scratch, *([place] if isinstance(place, Path) else [])]
        within = side.job.writes if is_contained else [Path("/")]
        return contacts.changing([p.resolve() for p in own], [p.resolve() for p in within])

    def _check_apart(self, used: Sequence[set[str]]) -> None:
        if shared := used[0] & used[1]:
            raise Unpaired(None, f"two copies would share {min(shared)}")

    def _held(self, contest: _Contest, runs: list[Run]) -> list[Run]:
        """A pair's runs, once turns have been held against whole runs of the same two builds.

        That is done for the first two, and for any two that have had whole runs anyway.
        """
        passed = self._passed()
        earlier = [self._latest_whole(arm) for arm in contest.arms]
        if contest.check in passed or (
            not all(earlier) and not passed.isdisjoint((_EARNED, _APART))
        ):
            return runs
        trial, fresh = TwoWays(_values(runs), earlier), list[TwoWays]()
        # A build's first run may be cold, so it can speak for turns, and not against them.
        is_agreed = all(earlier) and self._agree([trial], _EARNED in passed)
        while not is_agreed:
            if not fresh and not passed & {_EARNED, _APART}:
                passed.add(self._look_for_sharing(contest))
            runs = self._play(contest) if fresh else runs
            fresh.append(trial := TwoWays(_values(runs), self._alone(contest)))
            is_agreed = self._agree(fresh, _EARNED in passed)
        if holding.earns_trust(trial):
            self._journal.add_once(Checked(_EARNED))
        elif not passed & {_EARNED, _APART}:
            self._look_for_sharing(contest)
        self._journal.add(Checked(contest.check))
        return runs

    def _agree(self, trials: Sequence[TwoWays], has_earned: bool) -> bool:
        """False asks for another trial."""
        is_as_long = self._steps or has_earned or holding.take_as_long(trials)
        if is_as_long is False:
            raise Unpaired(None, "the command takes another time in turns than it does alone")
        is_alike = holding.agree(trials, self._request.min_change, has_earned)
        if is_alike is False:
            raise Unpaired(None, "two builds compare otherwise in turns than they do alone")
        return bool(is_as_long and is_alike)

    def _latest_whole(self, arm: Arm) -> float:
        """0 if there is none."""
        runs = (run for run in reversed(self._journal.of(Run)) if run.rev == arm.candidate.rev)
        alike = (run for run in runs if not run.pair and run.variant in ("", arm.variant.label))
        figures = (run.figures.get(self._journal.metric.name) for run in alike)
        return next(filter(None, figures), 0.0)

    def _alone(self, contest: _Contest) -> tuple[float, float]:
        """A whole run of each, in shuffled order."""
        figures = {index: self._whole(contest, index) for index in random.sample(range(2), 2)}
        return figures[0], figures[1]

    def _whole(self, contest: _Contest, index: int, **variables: str) -> float:
        """A run that isn't judged."""
        side = contest.sides[index]
        job = replace(side.job, env={**side.job.env, **self._briefly(), **variables})
        with side.placed():
            seen = self.attempts.execute(contest.source.runner, job)
        if not (figure := self.attempts.figure(seen)):
            raise Unpaired(index, f"exit status {seen.done.status}")
        return figure

    def _look_for_sharing(self, contest: _Contest) -> str:
        """Also in files that are closed again at once. Most workloads need one run for that."""
        record, used = self.scratch / "contacts", [set[str](), set[str]()]
        for index in () if self.attempts.workload.built_in else (1, 0):
            record.write_bytes(b"")
            contacts = Contacts()
            self._whole(contest, index, MXBISECT_CONTACTS=str(record))
            contacts.take(record.read_bytes())
            used[index] = self._changing(contest, index, contacts)
            if not used[index]:
                break
        self._check_apart(used)
        self._journal.add(Checked(_APART))
        return _APART

    def _give_up(self, why: str) -> None:
        if self._insists:
            raise UserError(f"--pairing turns doesn't work here: {why}. Leave it out.")
        self._journal.add(Pairing(why))
        self._journal.note(f"Builds make whole runs instead of taking turns, since {why}.")


def _values(runs: Sequence[Run]) -> list[float]:
    return [run.value for run in runs if run.value]
