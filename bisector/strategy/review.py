"""What the evidence amounts to: the culprits, the gaps still to work on, and when to stop.

Nothing here depends on costs, so a search ends on the same observations whatever they cost.
"""

import math
from collections.abc import Collection
from itertools import groupby

from bisector.core.records import Verdict

from .ledger import Ledger, Span
from .line import FixedLine, is_near, place_line
from .mending import Mending
from .probes import holes
from .ranks import mostly_below, odds_of_step
from .records import Settings
from .tree import Inference

MOST_RUNS = 2500  # in one search, so that it ends on any machine
MOST_DUELS = 200  # on one bracket: by then, more would hardly narrow its estimate
MOST_MINOR_DUELS = 20  # on a gap with under half the largest culprit's drop, which matters less
MOST_CHECKING_DUELS = 12  # on the ends, once they no longer decide whether to search
DUELS_TO_START = 3  # so that one stall and one cold first run can't start a search
DUELS_TO_DISSOLVE = 12  # on a gap with much of the drop, before that is called gradual
DUELS_TO_CONFIRM = 3  # the fewest with which the betting test can reach 99%

REAL = 0.5  # of the least change: more than builds of equally fast code differ
LARGE = 0.95  # of the least change: a drop of exactly that size must not straddle the limit
RESOLVED = 3  # grid steps: a smaller drop can't be told from none

# Each of these is a chance that a gap holds a step of the least size that matters.
DISMISSED = 0.02  # below this, a build in the gap would nearly always be wasted
DISMISSED_IN_SLIDE = 0.25  # higher among many small steps, where no gap is ever plainly flat
LIKELY = 0.5  # more likely than not
MINOR_BLAMED = 0.9  # a small further step is easily noise, so even odds don't do for it
OVERLOOKED = 0.03  # accepted, for each gap, of missing a further step that exceeds the noise
MAJOR_OVERLOOKED = 0.01  # lower for a step half as large as the largest, which changes the answer
SLIDE_PART = 0.25  # of the whole drop: beside a slide, a smaller gap is only more of the slide
SLIDE_STEP = 0.15  # a drop of this size stands out of any slide
# While the ends are in doubt, a look at the middle may show a far plainer step.
LOOKING = 2  # times the chance of a wrong turn that is accepted for it: it may save many duels
PLAINER = 2  # times the ends' drop and the noise of a duel: such a step is followed at once,
WORTH_A_DUEL = 0.25  # for as long as it has this chance
# Gaps in a row that all fall are a slide too, though each of its steps may reach the least change.
IN_A_ROW = 5  # so many at least,
MANY = 8  # which together fall this many times as far as the smallest does


class Review:
    """The state of a search, worked out from its ledger alone.

    `verdict` is None while there is more to do, and then `focus` is the bracket to work on. No step
    is a verdict until `ends_differ`, which holds from the first time that they are seen to.
    """

    def __init__(
        self, ledger: Ledger, inference: Inference, settings: Settings, ends_differ: bool
    ) -> None:
        self.ledger, self.risk = ledger, 1 - settings.confidence
        self.spread = ledger.noise.spread()
        self.least = -math.log1p(-settings.min_change)
        self.line: FixedLine | None = None
        if settings.threshold is not None:
            self.line = place_line(ledger, settings.threshold, settings.confidence)
        self._ready = settings.threshold is None or bool(self.line and self.line.separates)
        if self.line and self.line.clear_drop:
            self.least = min(self.least, self.line.clear_drop / 2)

        self.tree = inference.tree(self.least)
        self.gaps = self.tree.gaps()
        self.mean = self.tree.means()
        self.real = self.tree.chances(REAL * self.least)
        self.large = self.tree.chances(LARGE * self.least)
        self.ends_differ = ends_differ or self._established(ledger.ends)
        self._heights: dict[int, float] = {}
        if self.line and self.line.separates:
            self._heights = self.line.heights({gap: self.mean[gap] for gap in self.gaps})

        # Gaps that can't be cut and have had fresh duels share the risk of a false blame.
        self._on_trial = sum(
            len(ledger.fresh.get(gap, ())) >= DUELS_TO_CONFIRM and not holes(gap, ledger.skips)
            for gap in self.gaps
        )
        suspects = self._suspects()
        confirmed = {gap: sure for gap in suspects if (sure := self._confirmation(gap))}
        self._steep = min(SLIDE_STEP, SLIDE_PART * self.mean[ledger.ends])
        steps = [gap for gap in confirmed if self.mean[gap] >= self._steep]
        self.sliding = [*self._dissolved(), *self._sloping(steps)]
        confirmed = {g: sure for g, sure in confirmed.items() if g in steps or not self.slides(g)}
        largest = max((self.mean[gap] for gap in confirmed), default=-math.inf)
        self._minor = min(largest, self.mean[ledger.ends]) / 2
        self.culprits = {
            gap: sure
            for gap, sure in confirmed.items()
            if self.mean[gap] > self._minor or self.large[gap] >= MINOR_BLAMED
        }
        smallest = max(self.least, RESOLVED * self.tree.grid.step)
        falling = (gap for gap in self.gaps if self.slides(gap) or self._established(gap))
        beside = sum(self.mean[gap] for gap in falling if gap not in self.culprits)
        self.mending = Mending(ledger, self.tree, sorted(self.culprits), beside, smallest)
        self.mended = self.mending.undone()
        rest = [gap for gap in suspects if gap not in (*self.culprits, *self.mending.open)]
        rises = sorted(self.mending.open, key=self.mending.chance.__getitem__, reverse=True)
        drops = self._worth_working_on(rest)
        plain = [gap for gap in drops[:1] if self._established(gap)]  # blame comes first
        self.open = list(dict.fromkeys([*plain, *rises, *drops])) or self._to_check(rest)
        if not self.ends_differ and ledger.ends not in self.gaps:
            self.open = [] if self.culprits else self._plainer_than_the_ends(drops)
        # After a sprint the ends may not have met, and their drop sets the scale for all others.
        is_sized = self.duels(ledger.ends) >= DUELS_TO_START
        self.focus = self.open[0] if self.open and is_sized else ledger.ends
        self.verdict, self.reason = self._obstacle() or self._finding()

    def duels(self, span: Span) -> int:
        return len(self.ledger.drops.get(span, ()))

    def slides(self, gap: Span) -> bool:
        return any(low <= gap[0] and gap[1] <= high for low, high in self.sliding)

    def likely(self) -> list[Span]:
        """The open gaps that more likely than not hold what is sought in them."""
        return [gap for gap in self.open if self._holds(gap) >= LIKELY]

    def _holds(self, gap: Span) -> float:
        return self.mending.chance[gap] if gap in self.mending.open else self.real[gap]

    def can_cut(self, doubt: float) -> bool:
        """Whether to try a new candidate in the focus, accepting this chance that it is flat."""
        gap = self.focus
        if gap not in self.open or not holes(gap, self.ledger.skips) or self._near_line(gap):
            return False
        if gap == self.ledger.ends:
            is_worth_a_look = self.real[gap] >= 1 - LOOKING * doubt and self.large[gap] >= LIKELY
            is_worth_a_look &= not self.line and self.spread > self.least
            return self.duels(gap) >= DUELS_TO_START and (self._established(gap) or is_worth_a_look)
        return self._holds(gap) >= 1 - doubt

    def _established(self, span: Span) -> bool:
        return self.real[span] >= 1 - self.risk / 2 and self.large[span] >= LIKELY

    def _near_line(self, gap: Span) -> bool:
        heights, runs = self._heights, self.ledger.runs
        return bool(heights) and any(is_near(heights[i], runs[i], self.spread) for i in gap)

    def _suspects(self) -> list[Span]:
        """The gaps that may hold a step; with a fixed line, only the last that crosses it."""
        if not self._heights:
            return self.gaps if self._ready else []
        heights, gaps = self._heights, [gap for gap in self.gaps if self.large[gap] >= DISMISSED]
        misses = {gap: max(0.0, -heights[gap[0]], heights[gap[1]]) for gap in gaps}
        near = [gap for gap, miss in misses.items() if miss <= self.spread + self.tree.grid.step]
        return sorted(near, key=misses.__getitem__)[:1]

    def _confirmation(self, gap: Span) -> float:
        """The confidence in a gap that can't be cut and has a step on fresh runs, or else 0."""
        fresh = self.ledger.fresh.get(gap, [])
        if len(fresh) < DUELS_TO_CONFIRM or not self._established(gap):
            return 0.0
        if holes(gap, self.ledger.skips) or self._near_line(gap):
            return 0.0
        half = self.mean[gap] / 2
        odds = odds_of_step(fresh, half, self.ledger.noise.chance_of(half))
        return min(self.real[gap], 1 - 1 / odds) if odds * self.risk >= self._on_trial else 0.0

    def _worth_working_on(self, gaps: list[Span]) -> list[Span]:
        """Likely steps come first, and of those the narrowest, so that one is followed down."""
        if self.culprits or self.sliding:
            floor = self._steep if self.sliding else 0.0
            size = max(LARGE * self.least, RESOLVED * self.tree.grid.step, floor)
            gaps = self._standing_out(gaps, size)
        else:
            gaps = [gap for gap in gaps if self.large[gap] >= DISMISSED]
        return sorted(
            gaps,
            key=lambda gap: (min(self.real[gap], LIKELY), self.mean[gap] / (gap[1] - gap[0]) ** 2),
            reverse=True,
        )

    def _plainer_than_the_ends(self, gaps: list[Span]) -> list[Span]:
        """One duel that shows such a step, or such a rise, may be a stall, so it gets another."""
        size = PLAINER * max(self.mean[self.ledger.ends], self.spread, self.least)
        chances, drops = self.tree.chances(size), self.ledger.drops
        seen = [gap for gap in self.gaps if self.duels(gap) == 1 and abs(drops[gap][0]) > size]
        return [gap for gap in gaps if chances[gap] >= WORTH_A_DUEL] or seen

    def _standing_out(self, gaps: list[Span], size: float) -> list[Span]:
        """The gaps that may hold a part, of at least this size, of what is still unexplained."""
        known = [*self.culprits, *self.mending.found]
        left = self.mean[self.ledger.ends] - sum(self.mean[gap] for gap in known)
        chances = self.tree.chances
        faint, plain = chances(size), chances(max(size, self.spread))
        major = chances(max(2 * size, self._minor))
        return [
            gap
            for gap in gaps
            if (faint[gap] >= LIKELY and left >= size / 2)
            or (left > 0 and (plain[gap] >= OVERLOOKED or major[gap] >= MAJOR_OVERLOOKED))
            if self.duels(gap) < (MOST_DUELS if self.mean[gap] > self._minor else MOST_MINOR_DUELS)
        ]

    def _to_check(self, gaps: list[Span]) -> list[Span]:
        """The steepest of a would-be slide: an error can last some duels, and shrink a step."""
        ends = self.ledger.ends
        if self.culprits or not gaps or not self._established(ends):
            return []
        gap = max(gaps, key=self.mean.__getitem__)
        is_steep = self.mean[gap] >= SLIDE_PART * self.mean[ends]
        return [gap] if is_steep and self.duels(gap) < DUELS_TO_DISSOLVE else []

    def _dissolved(self) -> list[Span]:
        """The brackets with a drop that matters, made of steps that don't."""
        largest = dict(self.large)
        for span, (left, right) in reversed(self.tree.halves.items()):
            largest[span] = max(largest[left], largest[right])
        doubt = DISMISSED_IN_SLIDE if self.tree.scattered else DISMISSED
        return [s for s in self.tree.halves if largest[s] < doubt and self._established(s)]

    def _sloping(self, steps: Collection[Span]) -> list[Span]:
        """The stretches between these steps in which no cut has found level ground."""
        rows = groupby(self.gaps, lambda gap: self.real[gap] >= LIKELY and gap not in steps)
        found = []
        for gaps in (list(row) for falls, row in rows if falls):
            drops = [self.mean[gap] for gap in gaps]
            if len(gaps) >= IN_A_ROW and sum(drops) >= MANY * min(drops):
                found.append((gaps[0][0], gaps[-1][1]))
        return found

    def _obstacle(self) -> tuple[Verdict, str] | None:
        """The verdict and its reason, if the ends give nothing to search."""
        ledger = self.ledger
        if ledger.skips & set(ledger.ends):
            return "inconclusive", "ends_unmeasurable"
        if ledger.timeouts[0] >= max(2, ledger.runs[0] / 3):
            return "inconclusive", "good_end_times_out"
        if self.line and not self.line.separates:
            if self._cleared():
                return "no_regression", "threshold_outside_ends"
            if self._established(ledger.ends) or self.duels(ledger.ends) >= MOST_CHECKING_DUELS:
                return "inconclusive", "threshold_outside_ends"
        return None

    def _finding(self) -> tuple[Verdict | None, str]:
        """The verdict and its reason, or no verdict while there is more to do."""
        ends = self.ledger.ends
        spent = self.ledger.count >= MOST_RUNS or self.duels(self.focus) >= MOST_DUELS
        if self.culprits and self.ends_differ:
            # What is unexplained is the ends less the steps, so they deserve as many duels.
            due = min(MOST_CHECKING_DUELS, max(len(self.ledger.fresh[g]) for g in self.culprits))
            is_explained = len(self.culprits) == len(self.gaps) or self.duels(ends) >= due
            if spent or (not self.open and is_explained):
                if not (live := self.culprits.keys() - self.mended):
                    return ("inconclusive", "too_noisy") if spent else ("gradual", "")
                pinned = all(high - low == 1 for low, high in live)
                return "culprit" if pinned else "range", ""
        elif self._ready and self._cleared() and self.likely() in ([], [ends]):
            return "no_regression", ""
        elif self._ready and not self.open and self._established(ends):
            return "gradual", ""
        return ("inconclusive", "too_noisy") if spent else (None, "")

    def _cleared(self) -> bool:
        """Whether a drop of the least size that matters is ruled out between the ends."""
        drops = self.ledger.drops.get(self.ledger.ends, [])
        by_model = self.tree.odds_against(self.least) >= 2 / self.risk
        return by_model and mostly_below(drops, self.least, self.risk)
