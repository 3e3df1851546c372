"""Lets two candidates take turns where that is sound, and finds out where it isn't."""

import math
import statistics
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from bisector.candidates.source import Candidate, Source
from bisector.core.errors import UserError
from bisector.core.events import Checked, Pairing, Run
from bisector.measure import tally, turns
from bisector.measure.attempts import Attempts, Seen
from bisector.measure.turns import Player, Side, Unpaired
from bisector.projects.built_in import WALL

_STEADY = ("throughput", "latency", "latency_p95", "data_wait", "compute")
_SHORTEST = 0.05  # seconds: a few slices
_AGREES = math.log(1.4)  # between a sliced run and a whole one; a command that waits gains twofold
_FEWEST_WAITS = 3  # slices
_STRIKES = 3
_AGREED = Checked("turns")


@dataclass
class Pairs:
    """Once turns have been given up, the journal says so, and they stay given up."""

    attempts: Attempts
    scratch: Path
    _failures: Counter[Candidate] = field(default_factory=Counter)
    _slices: Counter[Candidate] = field(default_factory=Counter)
    _waits: Counter[Candidate] = field(default_factory=Counter)
    _strikes: int = 0

    def __post_init__(self) -> None:
        self._journal, self._request = self.attempts.journal, self.attempts.context.request
        self._insists = self._request.pairing == "turns"

    def are_sound(self) -> bool:
        if self._request.pairing == "runs" or not self._journal.reading():
            return False
        why = self._why_not()
        if why and self._insists:
            raise UserError(f"--pairing turns can't be used: {why}. Leave it out.")
        return not why and (self._insists or not self._journal.of(Pairing))

    def _why_not(self) -> str | None:
        metric, workload = self._journal.metric, self.attempts.workload
        if self._request.threshold is not None:
            return "--threshold needs the figures of whole runs"
        if workload.steps:
            return None if metric.name in _STEADY else f"{metric.name} isn't measured by steps"
        if metric != WALL:
            return "the workload times itself, and would count the other's turns"
        if self.attempts.context.gpu:
            return "a GPU goes on with its work while a command is stopped"
        longest = max((run.seconds for run in self._journal.of(Run) if run.value), default=math.inf)
        return "it ends within a few slices" if longest < _SHORTEST and not self._insists else None

    def measure(
        self,
        source: Source,
        candidates: Sequence[Candidate],
        sides: Sequence[Side],
        whole: Callable[[int], float | None],
    ) -> list[Run]:
        """`whole(side)` makes a whole run that isn't judged. Raises Unpaired."""
        try:
            runs = self._measure(source, candidates, sides, whole)
        except Unpaired as failure:
            self.attempts.context.check_time()
            if failure.side is not None:
                self._failures[candidates[failure.side]] += 1
            if failure.side is None:
                self._give_up(str(failure))
            elif self._failures[candidates[failure.side]] >= 2:  # a whole run came between
                self._give_up(f"a run fails or hangs beside another ({failure})")
            raise
        for candidate in candidates:
            del self._failures[candidate]
        return runs

    def _measure(
        self,
        source: Source,
        candidates: Sequence[Candidate],
        sides: Sequence[Side],
        whole: Callable[[int], float | None],
    ) -> list[Run]:
        attempts, spoiled = self.attempts, 0
        may_cut = attempts.workload.built_in is not None and not attempts.context.gpu
        while True:
            with source.reserved(), attempts.alone() as gpu:
                if attempts.workload.steps:
                    enough = tally.enough(self._request.min_change, self._ratios())
                    players = turns.by_steps(source.runner, sides, self.scratch, enough, may_cut)
                else:
                    players = turns.by_slices(source.runner, sides, self.scratch)
            if gpu and attempts.is_spoiled(candidates[0], gpu, spoiled := spoiled + 1):
                continue
            name, runs = uuid.uuid4().hex[:12], []
            for candidate, player in zip(candidates, players, strict=True):
                seen = Seen(player.done, player.memory, gpu)
                if not (reading := attempts.reading(seen)):
                    raise Unpaired(player.index, f"exit status {seen.done.status}")
                # Both sides hold their memory on the GPU at once.
                figures = {k: v for k, v in reading.figures.items() if k != "gpu_memory"}
                runs.append(attempts.measured(candidate, seen, replace(reading, figures=figures)))
                runs[-1].pair = name
            if (
                attempts.workload.steps
                or self._insists
                or self._is_fair(candidates, players, whole)
            ):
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

    def _is_fair(
        self,
        candidates: Sequence[Candidate],
        players: Sequence[Player],
        whole: Callable[[int], float | None],
    ) -> bool:
        """False asks for another try. Any commit may begin to wait, so that is always looked
        for."""
        for candidate, player in zip(candidates, players, strict=True):
            self._slices[candidate] += player.turns
            self._waits[candidate] += player.waits
            allowed = self._request.min_change * self._slices[candidate]
            if self._waits[candidate] >= max(_FEWEST_WAITS, allowed):
                raise Unpaired(None, "the command sleeps or waits, which turns would flatter")
        if any(check.name == _AGREED.name for check in self._journal.of(Checked)):
            return True
        ratios = []
        for candidate, player in zip(candidates, players, strict=True):
            earlier = [
                r.seconds for r in self._journal.of(Run) if r.rev == candidate.rev and r.value
            ]
            alone = (
                statistics.median(earlier) if earlier and not self._strikes else whole(player.index)
            )
            ratios.append(math.log(player.seconds / alone) if alone else math.inf)
        if max(map(abs, ratios)) < _AGREES:
            self._journal.add(_AGREED)
            return True
        self._strikes += 1
        if self._strikes >= _STRIKES:
            raise Unpaired(None, "the command takes another time in turns than it does alone")
        return False

    def _give_up(self, why: str) -> None:
        if self._insists:
            raise UserError(f"--pairing turns doesn't work here: {why}. Leave it out.")
        self._journal.add(Pairing(why))
        self._journal.note(f"Builds make whole runs instead of taking turns, since {why}.")
