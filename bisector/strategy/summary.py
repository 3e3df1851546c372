"""A review put as an Outcome: sizes with their intervals, suspects and warnings."""

import math
from itertools import accumulate, groupby
from typing import NamedTuple

from bisector.core.records import Change

from .ledger import Span
from .records import Caveat, Culprit, Mended, Outcome, Shift
from .review import REAL, Review

KNOWN = 0.95  # the chance at which a bracket is said to hold the drop; it blames nobody
SLIDE_TAIL = 0.1  # the part of a slide that may lie outside its suspects, on each side
LEVEL = 0.2  # of the least change: a gap with less is no part of a slide
SETTLED = 3  # standard errors, which is about what 99% takes


class _Size(NamedTuple):
    """A drop on a log scale, between the limits of its interval."""

    least: float
    drop: float
    most: float

    def as_change(self) -> Change:
        least, drop, most = (math.expm1(0.0 - round(size, 14)) for size in self)
        return Change(drop, (most, least))


def summarise(review: Review) -> Outcome:
    """The outcome of a finished search, or what an unfinished one knows."""
    root = review.ledger.ends
    verdict = review.verdict or "inconclusive"
    reason = review.reason if review.verdict else "unfinished"
    if not review.duels(root):
        return Outcome(verdict, suspects=root, reason=reason)
    blamed = review.culprits if reason in ("", "unfinished") and verdict != "no_regression" else {}
    culprits, mended = [], []
    for gap, sure in blamed.items():
        step = _shift(gap, _size(review, gap))
        if gap in review.mended:
            mended.append(Mended(*step, sure, _inside(review.mended[gap])))
        else:
            culprits.append(Culprit(*step, sure))
    suspects = None
    if verdict in ("gradual", "inconclusive"):
        suspects = _slide(review) if verdict == "gradual" else known_bracket(review)
    fallen = accumulate((review.mean[gap] for gap in review.gaps), initial=0.0)
    return Outcome(
        verdict,
        culprits,
        _size(review, root).as_change(),
        suspects,
        reason,
        runs_to_settle(review) if reason in ("too_noisy", "unfinished") else None,
        _warnings(review),
        mended,
        [Shift(*_shift(gap, _total(review, [gap]))) for gap in review.mending.found if blamed],
        _slides(review) if not reason and verdict != "no_regression" else [],
        dict(zip([0, *(high for _, high in review.gaps)], fallen, strict=True)),
    )


def _shift(span: Span, size: _Size) -> tuple[int, list[int], float, tuple[float, float]]:
    return span[0], _inside(span), size.as_change().change, size.as_change().interval


def _total(review: Review, gaps: list[Span]) -> _Size:
    """By all the duels around these gaps, which may have had none of their own."""
    variances = review.tree.variances()
    drop = sum(review.mean[gap] for gap in gaps)
    margin = SETTLED * math.sqrt(sum(variances[gap] for gap in gaps))
    return _Size(drop - margin, drop, drop + margin)


def _slides(review: Review) -> list[Shift]:
    """Each stretch between the steps that slopes down, less the level gaps at its edges."""
    steps, slides = {*review.culprits, *review.mending.found}, []
    for is_step, group in groupby(review.gaps, steps.__contains__):
        gaps = list(group)
        if is_step or not (review.verdict == "gradual" or any(map(review.slides, gaps))):
            continue
        for edge in (0, -1):
            while gaps[1:] and review.mean[gaps[edge]] < LEVEL * review.least:
                del gaps[edge]
        if (size := _total(review, gaps)).drop >= REAL * review.least:
            slides.append(Shift(*_shift((gaps[0][0], gaps[-1][1]), size)))
    return slides


def _inside(gap: Span) -> list[int]:
    return list(range(gap[0] + 1, gap[1] + 1))


def known_bracket(review: Review) -> Span:
    """The narrowest bracket around the focus that is known to hold a drop."""
    low, high = review.focus
    known = (span for span, chance in review.real.items() if chance >= KNOWN)
    around = [span for span in known if span[0] <= low and high <= span[1]]
    return min(around, key=lambda span: span[1] - span[0], default=review.ledger.ends)


def runs_to_settle(review: Review) -> int:
    """Roughly the further runs that it takes to judge the focus and follow a drop in it."""
    gap, least = review.focus, review.least
    drop = review.mean[gap]
    # The nearer of two findings will do: less than `least`, or more than half of it.
    room = max(least - drop, drop - least / 2)
    duels = max(1.0, (SETTLED * review.spread / room) ** 2)
    cuts = math.log2(gap[1] - gap[0]) if gap in review.likely() else 0.0
    return 2 * math.ceil(max(3.0, duels - review.duels(gap), review.duels(gap) / 2) + cuts * duels)


def _size(review: Review, span: Span) -> _Size:
    """The ends are sized by their own duels; a step also by those of the brackets around it."""
    ledger, tree = review.ledger, review.tree
    alone = span == ledger.ends or review.spread < tree.grid.step
    prior = None if alone else (tree.grid.drops, tree.outside[span])
    return _Size(*ledger.noise.estimate(ledger.drops[span], 1 - review.risk, prior))


def _slide(review: Review) -> Span:
    """The builds between which nearly all of a gradual drop lies."""
    cancelled = {*review.mended, *review.mended.values()}
    gaps = [gap for gap in review.gaps if gap not in cancelled]
    fallen = list(accumulate(review.mean[gap] for gap in gaps))
    if not fallen or (total := fallen[-1]) <= 0:
        return review.ledger.ends
    first = next(i for i, drop in enumerate(fallen) if drop > SLIDE_TAIL * total)
    last = next(i for i, drop in enumerate(fallen) if drop >= (1 - SLIDE_TAIL) * total)
    return gaps[first][0], gaps[last][1]


def _warnings(review: Review) -> list[Caveat]:
    ledger, line, warnings = review.ledger, review.line, list[Caveat]()
    bracket = next(iter(review.culprits), ledger.ends)
    if line and line.separates and line.drifted(ledger, bracket):
        warnings.append("drifted")
    if any(ledger.timeouts[high] for _, high in (ledger.ends, *review.culprits)):
        warnings.append("timed_out")
    return warnings
