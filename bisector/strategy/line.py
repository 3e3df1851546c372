"""The user's fixed line: whether it separates the ends, and which gaps cross it."""

import math
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from .ledger import TIMED_OUT, Ledger, Span
from .samples import against_line

FEWEST_RUNS = 5  # of each end: the fewest of which one wild run can be set aside
MOST_RUNS = 16  # of a build so near the line that more runs would hardly tell
DRIFT_RUNS = 3  # in a row on the wrong side, which stalls alone seldom give
NEAR = 2  # standard errors from the line, within which noise may have chosen the side


@dataclass(frozen=True)
class FixedLine:
    """The line, and the level of each end when it was first placed against it."""

    level: float
    good: float
    bad: float
    clear_drop: float  # between the ends, if they are plainly on either side of the line; else 0

    @property
    def separates(self) -> bool:
        return self.good >= self.level > self.bad

    def heights(self, drops: dict[Span, float]) -> dict[int, float]:
        """How far above the line each build is, from the drops of the gaps in history order.

        Drops come from duels, so the heights hold however the machine has drifted since.
        """
        height = sum(drops.values()) * (self.good - self.level) / (self.good - self.bad)
        heights = {0: height}
        for (_, build), drop in drops.items():
            heights[build] = height = height - drop
        return heights

    def drifted(self, ledger: Ledger, suspects: Span) -> bool:
        """Whether builds known to be on one side of the line have run on the other for a while."""
        (low, high), last = suspects, ledger.ends[1]
        fast = [level < self.level for index, level in ledger.timeline if index in (0, low)]
        slow = [level >= self.level for index, level in ledger.timeline if index in (high, last)]
        spells = [list(runs) for side in (fast, slow) for across, runs in groupby(side) if across]
        return any(len(spell) >= DRIFT_RUNS for spell in spells)


def place_line(ledger: Ledger, threshold: float, confidence: float) -> FixedLine | None:
    """Set the ends against the line by their earliest runs; None while it takes more of them."""
    level = math.log(threshold)
    good, bad = (_settled(ledger, end, level, confidence) for end in ledger.ends)
    if good is None or bad is None:
        return None
    (fast, fast_is_clear), (slow, slow_is_clear) = good, bad
    clear = fast_is_clear and slow_is_clear and fast >= level > slow
    by_duels = median(ledger.drops.get(ledger.ends, [0.0])[:FEWEST_RUNS])
    return FixedLine(level, fast, slow, max(fast - slow, by_duels) if clear else 0.0)


def is_near(height: float, runs: int, spread: float) -> bool:
    """Whether more runs of a build might move it across the line."""
    return runs < MOST_RUNS and abs(height) < NEAR * spread / math.sqrt(max(1, runs))


def _settled(ledger: Ledger, end: int, line: float, confidence: float) -> tuple[float, bool] | None:
    """An end's level once its side of the line is known, and whether that was clear."""
    levels = ledger.levels[end][:MOST_RUNS]
    if ledger.timeouts[end] >= FEWEST_RUNS > len(levels):
        return line - TIMED_OUT, True
    values = [math.exp(level - line) for level in levels]
    for count in range(FEWEST_RUNS, len(levels) + 1):
        if against_line(values[:count], 1.0, confidence) is not None:
            return median(levels[:count]), True
    return (median(levels), False) if len(levels) == MOST_RUNS else None
