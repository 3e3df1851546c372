"""The short way to a drop so large that every run shows which side of it a build is on.

Each end and each midpoint runs once, as in plain bisecting, which proves nothing. The proof comes
last: the two neighbours run in an order drawn at random, and every run must land on its own build's
side. If the two were equal, the speeds could not depend on that order, whatever the machine did
meanwhile. So a match has the chance of one order among all that could have been drawn.
"""

import math
import random
from statistics import fmean

from bisector.core.records import Change

from .ledger import Span
from .records import Culprit, Observation, Outcome, Settings
from .student import t_quantile

PLAIN = math.log(2.5)  # so that a threefold drop still qualifies when the ends' runs are noisy
NEAR = 1 / 3  # of the drop: a run that is further than this from both ends may hide a second step
EACH = 2  # runs of each neighbour at least, so that both have a spread
LEFT_OVER = 2  # times the range of one build's runs: a larger remainder calls for the full search


def _orders(runs: int) -> int:
    return sum(math.comb(runs, older) for older in range(EACH, runs - EACH + 1))


class Sprint:
    """Follows the observations for as long as they fit its course, and else is over for good."""

    def __init__(self, n: int, settings: Settings) -> None:
        self._settings = settings
        self._ends: dict[int, float] = {}  # the level of each side
        self._sides: tuple[list[float], list[float]] = ([], [])  # those of the bracket's two builds
        self._tried: set[int] = set()
        self.bracket: Span = (0, n - 1)
        self.is_over = settings.threshold is not None
        self.outcome: Outcome | None = None
        runs = next(k for k in range(2 * EACH, 99) if _orders(k) * (1 - settings.confidence) >= 1)
        chance, self._order = random.Random(f"{settings.seed}/{n}"), [0]
        while not EACH <= sum(self._order) <= runs - EACH:
            self._order = [chance.randrange(2) for _ in range(runs)]
        self._confirmed = 0

    @property
    def is_on(self) -> bool:
        return len(self._ends) == 2 and not self.is_over

    @property
    def due(self) -> int | None:
        """The next run of the proof; None while the bracket can be cut."""
        low, high = self.bracket
        return self.bracket[self._order[self._confirmed]] if high - low == 1 else None

    def add(self, run: Observation) -> None:
        if self.is_over:
            return
        self._tried.add(run.index)
        if run.value is None or not self._fits(run.index, math.log(run.value)):
            self.is_over = True
        elif self._confirmed == len(self._order):
            self.is_over, self.outcome = True, self._finish()

    def _fits(self, index: int, level: float) -> bool:
        low, high = self.bracket
        if len(self._ends) < 2:
            side = int(index == high)
            self._ends[side], self._sides[side][:] = level, [level]
            is_plain = len(self._ends) < 2 or self._ends[0] - self._ends[1] >= PLAIN
            return index in self.bracket and is_plain
        fast, slow = self._ends[0], self._ends[1]
        side = int(abs(level - slow) < abs(level - fast))
        if abs(level - self._ends[side]) > NEAR * (fast - slow):
            return False
        if (due := self.due) is not None:
            self._sides[side].append(level)
            self._confirmed += 1
            return index == due == self.bracket[side]
        if len(self._tried) == 2:  # the ends again, in runs that another search has made
            return index == self.bracket[side]
        self._sides[side][:] = [level]
        self.bracket = (low, index) if side else (index, high)
        return low < index < high

    def _finish(self) -> Outcome | None:
        settings, (low, high) = self._settings, self.bracket
        old, new = self._sides
        step, whole = fmean(old) - fmean(new), self._ends[0] - self._ends[1]
        least = -math.log1p(-settings.min_change)
        scatter = max(max(side) - min(side) for side in self._sides)
        if step < least or abs(whole - step) > max(least, LEFT_OVER * scatter):
            return None
        degrees = len(old) + len(new) - 2
        squares = sum((level - fmean(side)) ** 2 for side in self._sides for level in side)
        unit = t_quantile((1 + settings.confidence) / 2, degrees) * math.sqrt(squares / degrees)
        found = _change(step, unit * math.sqrt(1 / len(old) + 1 / len(new)))
        sure = 1 - 1 / _orders(len(self._order))
        culprit = Culprit(low, [high], found.change, found.interval, sure)
        drops = {index: step * (index >= high) for index in self._tried}
        ends = found if len(self._tried) == 2 else _change(whole, unit * math.sqrt(2))
        return Outcome("culprit", [culprit], ends, drops=drops)


def _change(drop: float, margin: float) -> Change:
    return Change(math.expm1(-drop), (math.expm1(-drop - margin), math.expm1(margin - drop)))
