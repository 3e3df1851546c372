"""Whether two builds compare in turns as they do in whole runs. No I/O."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from bisector.strategy import ratio

_CLOSE, _ROUGHLY = 0.05, 0.25  # between the two ratios, before and after turns have earned trust
_PLAIN = 0.1  # a change that turns can't have made up from noise
_SAME_TIME = math.log(1.4)  # between a sliced run and a whole one; one that waits gains twofold
_FEWEST, _MOST = 3, 8  # trials on which turns are given up
_MOST_PAIRS = 60  # of whole runs that bear out an all-clear


class TwoWays(NamedTuple):
    """The figures of the same two builds, measured in both ways."""

    in_turns: Sequence[float]
    alone: Sequence[float]


def _change(figures: Sequence[float]) -> float:
    return math.log(figures[1] / figures[0])


def agree(trials: Sequence[TwoWays], min_change: float, has_earned: bool) -> bool | None:
    """None asks for another trial. The less turns see, the more closely whole runs must agree,
    since two copies that measure the same thing look alike."""
    seen = statistics.fmean(_change(trial.in_turns) for trial in trials)
    gaps = [_change(trial.alone) - _change(trial.in_turns) for trial in trials]
    gap = abs(statistics.fmean(gaps))
    is_noise = min(gaps) < 0 < max(gaps)  # the two ways don't even differ in one direction
    if gap < max(min_change, _ROUGHLY if has_earned or is_noise else _CLOSE) + abs(seen) / 2:
        return True
    if len(trials) < _FEWEST:
        return None
    is_last = len(trials) >= _MOST
    ratios = ([math.exp(_change(figures)) for figures in way] for way in zip(*trials, strict=True))
    low, high = ratio(next(ratios), next(ratios), 0.95 if is_last else 0.99).interval
    if low > 0 or high < 0:
        return False
    return is_last or None


def take_as_long(trials: Sequence[TwoWays]) -> bool | None:
    """Whether sliced commands take the time that they do alone. None asks for another trial."""
    for trial in trials:
        if all(abs(_change(side)) < _SAME_TIME for side in zip(*trial, strict=True)):
            return True
    return None if len(trials) < _FEWEST else False


def earns_trust(trial: TwoWays) -> bool:
    """Turns have shown that they can tell two builds apart."""
    changes = sorted(map(_change, trial))
    return changes[0] > _PLAIN or changes[-1] < -_PLAIN


def are_level(losses: Sequence[float], min_change: float, risk: float) -> bool | None:
    """Whether pairs of whole runs bear out turns that saw no loss. None asks for another pair.

    They must rule out the least change. Where noise would make that slow, which is what turns are
    for, they must rule out a plain loss, and typically show less than half of the least change.
    """
    if len(losses) < _FEWEST:
        return None
    least, needed = math.log1p(min_change), 2 / risk
    odds = [_odds_against(size, losses) for size in (least, max(least, math.log1p(_PLAIN)))]
    is_last = len(losses) >= _MOST_PAIRS
    is_small = statistics.median(losses) < (least if is_last else least / 2)
    if odds[0] > needed or (odds[1] > needed and is_small):
        return True
    return False if is_last or min(odds) < 1 / (10 * needed) else None


def _odds_against(size: float, losses: Sequence[float]) -> float:
    """How much better no loss explains these than one of this size, whatever the noise.

    With the noise fitted to each, a normal likelihood is the sum of squares to the power -n/2. A
    stall counts as no further from the nearer of the two than they are from each other.
    """
    near = [min(max(loss, -size), 2 * size) for loss in losses]
    without, with_it = (sum((loss - mean) ** 2 for loss in near) + 1e-9 for mean in (0, size))
    return float((with_it / without) ** (len(near) / 2))
