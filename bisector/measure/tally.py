"""When two processes have taken turns enough, or one has been waited for enough. No I/O."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

_FEWEST_ROUNDS = 5  # from which their scatter says something
_LEAST_PART = 0.25  # of the usual time, so that a cost which comes every so many steps is met
_PLAIN = 4  # standard errors: a difference so clear that its exact size doesn't matter
_OF_LEAST = 1 / 4  # of the least change: an error that can't matter
_OF_SCATTER = 1 / 2  # of the scatter between pairs: an error that adds only an eighth to that
_FEWEST_REPEATS = 3
_POWERS = {"throughput": -1, "data_wait": 1, "compute": 1}  # of the time, in each figure
_GRACE = 2.0  # seconds
_BUSY_COUNTS = 3  # times as much as idle: one that polls for a lock is still idle


def enough(min_change: float, series: Iterable[Sequence[float]]) -> float:
    """The error at which more turns would tell little, and a new pair of processes more.

    Each of `series` has the logarithms of the ratios that the same two builds have shown so far.
    """
    repeats = [abs(new - old) for ratios in series for old, new in pairwise(ratios)]
    # The median of such differences is 0.95 of the standard deviation of one ratio.
    scatter = statistics.median(repeats) if len(repeats) >= _FEWEST_REPEATS else 0.0
    return max(_OF_LEAST * min_change, _OF_SCATTER * scatter)


def brief(starting: float) -> float:
    """The part of its usual second for which a run steps, if it took this long to get ready."""
    return min(1.0, max(_LEAST_PART, 2 * starting))


def retimed(figures: dict[str, float], step_seconds: float | None) -> dict[str, float]:
    """A stepping workload's figures, with its means as if each step had taken this long."""
    if step_seconds is None:
        return figures
    share = step_seconds / (figures["compute"] + figures.get("data_wait", 0.0))
    return {name: value * share ** _POWERS.get(name, 0) for name, value in figures.items()}


class Turn(NamedTuple):
    """`computed` is its time on a core, if it did nothing but compute on one thread; else 0."""

    seconds: float
    steps: float
    computed: float = 0.0


@dataclass
class Tally:
    """The workload would have run for `seconds` and `fewest` steps alone.

    Each process has a speed of its own, which no number of turns averages out. So the pair ends
    once its ratio is known to within `enough`. It took `starting` seconds to get ready: until its
    turns have cost as much, it is worth keeping warm. After that, a new pair tells more for the
    time, and a larger error will do.
    """

    seconds: float
    fewest: int
    enough: float
    starting: float
    turns: tuple[list[Turn], ...] = field(default_factory=lambda: ([], []))

    def add(self, side: int, turn: Turn) -> None:
        self.turns[side].append(turn)

    def is_complete(self) -> bool:
        if min(sum(turn.steps for turn in side) for side in self.turns) < self.fewest:
            return False
        spent = sum(map(_seconds, self.turns)) / 2
        if len(self.turns[0]) < _FEWEST_ROUNDS or spent < _LEAST_PART * self.seconds:
            return spent >= self.seconds
        if spent >= max(self.seconds, self.starting / 2):
            return True
        mean, error = _log_ratio(self._rounds())
        outlived = max(1.0, 2 * spent / self.starting)
        return error < max(self.enough * math.sqrt(outlived), abs(mean) / _PLAIN)

    def step_seconds(self, side: int) -> float | None:
        """Had other programs delayed both sides alike; None if that can't be told.

        The delay is shared and not left out, so that figures stay like those of whole runs.
        """
        counted = list(zip(*self._rounds(), strict=True))
        if list(counted[side]) == self.turns[side]:
            return None
        delay = sum(map(_seconds, self.turns)) / sum(map(_seconds, counted))
        return delay * _seconds(counted[side]) / sum(turn.steps for turn in counted[side])

    def _rounds(self) -> list[tuple[Turn, ...]]:
        """Two turns that only computed are timed by the processor, unless that is less steady,
        as it is for one that spins until a GPU or a clock is ready."""
        by_clock = list(zip(*self.turns, strict=True))
        by_processor = [
            tuple(turn._replace(seconds=turn.computed) for turn in both)
            if all(turn.computed for turn in both)
            else both
            for both in by_clock
        ]
        return min(by_clock, by_processor, key=lambda rounds: _log_ratio(rounds)[1])


def _seconds(turns: Iterable[Turn]) -> float:
    return sum(turn.seconds for turn in turns)


def _log_ratio(rounds: Sequence[tuple[Turn, ...]]) -> tuple[float, float]:
    """Of the two sides' times for a step, and its standard error."""
    ratios = [math.log(a.seconds / b.seconds * b.steps / a.steps) for a, b in rounds]
    mean = statistics.fmean(ratios)
    return mean, math.dist(ratios, [mean] * len(ratios)) / max(1, len(ratios) - 1)


@dataclass
class Patience:
    """Has no end until `limit` is called, and until then learns how long the workload idles."""

    most: float = math.inf  # seconds of one wait, which ends that for a side that spins
    _most_idle: float = math.inf
    _idlest: float = 0.0
    _waited: float = 0.0
    _idle: float = 0.0

    def limit(self, longest_run: float) -> None:
        self.most, self._most_idle = _GRACE + 3 * longest_run, _GRACE + 2 * self._idlest

    def begin(self) -> None:
        self._waited = self._idle = 0.0

    def runs_out(self, seconds: float, is_idle: bool) -> bool:
        """After this much more of the present wait."""
        self._waited += seconds
        self._idle = max(0.0, self._idle + (seconds if is_idle else -_BUSY_COUNTS * seconds))
        self._idlest = max(self._idlest, self._idle)
        return self._waited > self.most or self._idle > self._most_idle
