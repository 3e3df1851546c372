"""Which of a suite's benchmarks differ between two builds, all judged at once from the same duels.

A loss is the logarithm of the ratio by which a benchmark is worse in one duel; NaN where a run
lacks it. As in a search, a verdict needs both an interval and a test of signs, which uses no model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from .noise import Floats
from .review import LARGE, REAL
from .samples import WIDEST, trimmed
from .student import t_quantile

Flags = NDArray[np.bool_]

LOOKS = 8  # times by which an interval's risk is cut, since it is looked at after every duel
NEEDLESS = 0.05  # the chance, in a suite, of searching for a rest that is only noise


@dataclass(frozen=True)
class Losses:
    """For each benchmark: its typical loss, the standard error, and the duels that they rest on."""

    typical: Floats
    error: Floats
    degrees: NDArray[np.int64]
    duels: NDArray[np.int64]

    @classmethod
    def of(cls, duels: Floats) -> "Losses":
        """`duels` has a row for each duel, and a column for each benchmark."""
        counts, ordered = np.isfinite(duels).sum(axis=0), np.sort(duels, axis=0)
        typical, error = np.full((2, len(counts)), [[np.nan], [WIDEST]])
        degrees = np.ones_like(counts)
        for count in np.unique(counts[counts > 0]):
            these = counts == count
            typical[these] = np.median(ordered[:count, these], axis=0)
            if count > 1:
                typical[these], error[these], degrees[these] = trimmed(ordered[:count, these])
        return cls(typical, error, degrees, counts)

    def margin(self, risk: float) -> Floats:
        """By which the true loss may lie to one side of the typical one, with this risk."""
        degrees, places = np.unique(self.degrees, return_inverse=True)
        quantiles = np.array([t_quantile(1 - risk, int(one)) for one in degrees])
        margin: Floats = np.minimum(quantiles[places] * self.error, WIDEST)
        return margin


class Survey:
    """`least` is, for each benchmark, the smallest loss that matters. A finding stays for as long
    as later duels don't speak against it."""

    def __init__(self, least: Sequence[float] | Floats, confidence: float) -> None:
        self.least, self.risk = np.array(least, dtype=float), 1 - confidence
        self._duels = np.empty((0, len(least)))
        self.losses = Losses.of(self._duels)
        self.worse, self.better, self.cleared = np.zeros((3, len(least)), dtype=bool)

    def tell(self, duel: Sequence[float] | Floats) -> None:
        self._duels = np.vstack([self._duels, duel])
        self.losses = Losses.of(self._duels)
        typical, least = self.losses.typical, self.least
        for sign, found in ((1, self.worse), (-1, self.better)):
            found |= self._have_moved(sign, (sign * typical >= LARGE * least) & ~found)
            found &= sign * typical >= (LARGE + REAL) / 2 * least
        # Only one that is barely worse is ever cleared wrongly, so those that look it share this.
        is_small = (typical < least) & ~self.worse
        shared = self.risk / (1 + np.count_nonzero((typical >= least) & ~self.worse))
        self.cleared |= self._exceeds(-1, -least, shared, is_small & ~self.cleared)
        self.cleared &= is_small

    @property
    def margin(self) -> Floats:
        """Half of each interval. All of them hold together, with the confidence."""
        return self.losses.margin(self.risk / (2 * len(self.least)))

    @property
    def open(self) -> Flags:
        """Those that more duels should be spent on. One that looks better gets a few."""
        duels, needed = self.losses.duels, np.log2(len(self.least) / self.risk)
        may_be_better = (-self.losses.typical >= self.least) & ~self.better & (duels < 1.5 * needed)
        unsettled: Flags = ~(self.worse | self.cleared) | may_be_better
        return unsettled

    def duels_needed(self) -> Floats:
        """Roughly, in all, to settle each at the noise seen so far."""
        typical = self.losses.typical
        room = np.maximum(self.least - typical, typical - REAL * self.least)
        needed: Floats = self.losses.duels * (self.losses.margin(self.risk / LOOKS) / room) ** 2
        return needed

    def _have_moved(self, sign: int, among: Flags) -> Flags:
        """Any benchmark may seem to by luck, so all share the risk. Their signs alone then take
        many duels, and a change that stands out from all others' noise is let off some."""
        limit, shared = REAL * self.least, self.risk / len(self.least)
        sure = self._exceeds(sign, limit, shared, among)
        # Each further duel is a further look with half the chance, so all come to twice the first.
        if among.any() and len(self._duels) >= math.log2(2 / self.risk):
            plain = _stands_out(sign * self._duels, self.least)
            sure |= among & plain & self._exceeds_by_interval(sign, limit, shared)
        return sure

    def _exceeds_by_interval(self, sign: int, limit: Floats, risk: float) -> Flags:
        return sign * self.losses.typical - self.losses.margin(risk / LOOKS) > limit

    def _exceeds(self, sign: int, limit: Floats, risk: float, among: Flags) -> Flags:
        """Whether `sign` times the loss is surely above the limit. Where noise is wild, the signs
        alone may show that before any interval does."""
        chance = np.ones(len(limit))
        chance[among] = _chance_of_signs(sign * self._duels[:, among] - limit[among])
        by_interval = self._exceeds_by_interval(sign, limit, risk)
        sure: Flags = chance <= np.where(by_interval, risk, risk / (4 * LOOKS))
        return sure

    def attributed(self, steps: Sequence[Floats]) -> tuple[list[Flags], Floats, Flags]:
        """Lays the losses on places along the history, each with the duels of its own two sides.

        Gives for each place the benchmarks that it made worse, and every loss there; and those
        benchmarks of whose loss the places leave nothing worth a search.
        """
        ends, count = self.losses, max(1, int(self.worse.sum()))
        spread = ends.error * np.sqrt(ends.duels)  # of one duel; a place may have had only a few
        rest, variance = ends.typical.copy(), ends.error**2
        places, hits = [Losses.of(duels) for duels in steps], []
        for place in places:
            error = spread / np.sqrt(np.maximum(place.duels, 1))
            error = np.where(place.duels > 2, np.maximum(error, place.error), error)
            margin = Losses(place.typical, error, ends.degrees, place.duels).margin
            is_clear = abs(place.typical) > np.maximum(margin(self.risk / count), REAL * self.least)
            is_clear &= place.duels > 1
            hits.append(self.worse & is_clear & (place.typical > 0))
            rest -= np.where(is_clear, place.typical, 0)
            variance += np.where(is_clear, error**2, 0)
        noise = Losses(rest, np.sqrt(variance), ends.degrees, ends.duels).margin(NEEDLESS / count)
        is_small = (rest < np.maximum(self.least, noise)) & (rest < ends.typical / 2)
        return hits, np.array([place.typical for place in places]), self.worse & is_small


def _chance_of_signs(leads: Floats) -> Floats:
    """Of each column: the chance of so few leads below 0, if each is as likely as not to be."""
    counts, against = np.isfinite(leads).sum(axis=0), (leads <= 0).sum(axis=0)
    return np.array(list(map(_at_most, against.tolist(), counts.tolist())))


def _stands_out(losses: Floats, by: Floats) -> Flags:
    """The columns that lose in every duel, by more than any that doesn't differs in all of its.

    Of the level columns, take the one whose closest duel is the widest. It stops all the others,
    unless its every duel fell one way, which has the chance of so many heads in a row.
    """
    losses = np.nan_to_num(losses)
    closest, always = abs(losses).min(axis=0), (losses > 0).all(axis=0)
    plain: Flags = always & (closest > by + closest.max(where=~always, initial=0.0))
    return plain


@cache
def _at_most(heads: int, tosses: int) -> float:
    return float(sum(math.comb(tosses, k) for k in range(heads + 1)) / 2**tosses)
