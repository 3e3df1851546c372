"""Steps that are larger than the whole: where the speed came back, and which of them that undid."""

import math

from .ledger import Ledger, Span
from .probes import holes
from .tree import Tree

MUCH_LARGER = 0.2  # of the largest step: a smaller excess over the ends can't have undone it
MAIN_PART = 0.4  # of the excess: under a half, so that a mend made in two commits is followed
SUSPECTED = 0.1  # the chance of such a rise at which a gap is looked into; blame rests on it
LOCATED = 0.99  # the chance at which a rise is taken as found
DUELS_TO_SIZE = 3  # so that one stall can't be taken for a rise
MOST_DUELS = 20  # on one gap, since a rise blames nobody
ALIKE = 4.0  # standard errors: generous, since to miss a mend is to blame an innocent commit


class Mending:
    """The rises that make up for these confirmed drops, if those exceed the drop between the ends.

    `found` can't be cut further, and `open` needs more work. `least` is the smallest that matters,
    and `beside` is what other gaps plainly fall by.
    """

    def __init__(
        self, ledger: Ledger, tree: Tree, drops: list[Span], beside: float, least: float
    ) -> None:
        self._mean, self._tree, self._drops, self._least = tree.means(), tree, drops, least
        self._whole = self._mean[ledger.ends]
        self.found: list[Span] = []
        self.open: list[Span] = []
        self.chance: dict[Span, float] = {}
        sizes = [self._mean[gap] for gap in drops]
        excess = sum(sizes) + beside - self._whole
        while drops and not self.open and excess >= max(least, MUCH_LARGER * max(sizes)):
            known = len(self.found)
            self._look_for(ledger, max(least, MAIN_PART * excess))
            if len(self.found) == known:
                break
            excess += sum(self._mean[gap] for gap in self.found[known:])

    def _look_for(self, ledger: Ledger, rise: float) -> None:
        self.chance = self._tree.chances_of_rise(rise)
        for gap in self._tree.gaps():
            if self.chance[gap] < SUSPECTED or gap in self.found:
                continue
            duels = len(ledger.drops.get(gap, ()))
            pinned = not holes(gap, ledger.skips) and self.chance[gap] >= LOCATED
            if pinned and duels >= (DUELS_TO_SIZE if self._may_undo(gap) else 0):
                self.found.append(gap)
            elif duels < MOST_DUELS:
                self.open.append(gap)

    def _may_undo(self, rise: Span) -> bool:
        return any(1 / 2 < -self._mean[rise] / self._mean[drop] < 2 for drop in self._drops)

    def undone(self) -> dict[Span, Span]:
        """Each drop that a rise of its own size cancels, with that rise.

        A rise goes with the last such drop before it, or else with the first one after it.
        """
        pairs: dict[Span, Span] = {}
        variance = self._tree.variances()
        for rise in sorted(self.found):
            earlier = [drop for drop in reversed(self._drops) if drop < rise]
            for drop in [*earlier, *(drop for drop in self._drops if drop > rise)]:
                left = self._mean[drop] + self._mean[rise]
                margin = max(self._least, ALIKE * math.sqrt(variance[drop] + variance[rise]))
                # What is left of it may be small and still be why the bad end is slow.
                others = sum(self._mean[gap] for gap in self._drops if gap not in (drop, *pairs))
                needed = others < self._whole / 2 <= left
                if drop not in pairs and abs(left) <= margin and not needed:
                    pairs[drop] = rise
                    break
        return pairs
