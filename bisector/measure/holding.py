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
