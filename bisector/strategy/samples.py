"""Statistics on plain lists of runs, for comparisons that need no search."""

import math
import random
from collections.abc import Sequence

import numpy as np

from bisector.core.records import Change

from .noise import Floats
from .student import t_quantile

TRIMMED = 0.25  # share of the runs set aside at each extreme, so that stalls don't count
SLACK = 2  # a trimmed mean's interval is approximate, and too narrow this far into its tails
WIDEST = math.log(1e6)  # of a margin, so that two wild runs can't make it overflow


def shuffled(arms: int, round: int, seed: int) -> list[int]:
    """The order in which to run `arms` builds in one round."""
    return random.Random(f"{seed}/{round}").sample(range(arms), arms)


def ratio(before: Sequence[float], after: Sequence[float], confidence: float) -> Change:
    """The change between runs that are paired by round, so that drift cancels."""
    if len(before) != len(after) or len(before) < 2:
        raise ValueError("a ratio needs two lists of equal length, with at least two runs each")
    centre, margin = _trimmed_mean(np.log(np.divide(after, before)).tolist(), confidence)
    return Change(math.expm1(centre), (math.expm1(centre - margin), math.expm1(centre + margin)))


def median_interval(values: Sequence[float], confidence: float) -> tuple[float, float]:
    """An interval that holds the median of `values`, and the typical run with `confidence`."""
    if len(values) == 0:
        raise ValueError("a median needs at least one run")
    centre, margin = _trimmed_mean(np.log(values).tolist(), confidence)
    median = float(np.median(values))
    return min(median, math.exp(centre - margin)), max(median, math.exp(centre + margin))


def against_line(values: Sequence[float], line: float, confidence: float) -> bool | None:
    """Whether the typical run is above `line`; None if it takes more runs to say."""
    if len(values) < 3:
        return None
    # The caller looks again after every run, so the looks share the risk: a half for the first,
    # a sixth for the second, a twelfth for the third, and so on, which adds up to 1.
    look = len(values) - 2
    low, high = median_interval(values, 1 - (1 - confidence) / (SLACK * look * (look + 1)))
    if min(values) == max(values) or not low <= line <= high:
        return bool(np.median(values) >= line)
    return None


def trimmed(ordered: Floats) -> tuple[Floats, Floats, int]:
    """Of each column, which is sorted and has two rows or more: the trimmed mean, its standard
    error by Tukey and McLaughlin's winsorised variance, and the degrees of freedom."""
    count = len(ordered)
    cut = int(TRIMMED * (count - 1))
    kept = ordered[cut : count - cut]
    spread = np.clip(ordered, kept[0], kept[-1]).var(axis=0) * count
    # With too few runs to trim, the median is what a stall leaves alone.
    centre = kept.mean(axis=0) if cut else np.median(kept, axis=0)
    return centre, np.sqrt(spread / (len(kept) * (len(kept) - 1))), len(kept) - 1


def _trimmed_mean(logs: list[float], confidence: float) -> tuple[float, float]:
    """With its margin."""
    if len(logs) < 2:
        return logs[0], 0.0
    centre, error, degrees = trimmed(np.sort(logs))
    skew = abs(centre - np.mean(logs)) if degrees == len(logs) - 1 else 0.0
    margin = t_quantile((1 + confidence) / 2, degrees) * error + skew
    return float(centre), min(float(margin), WIDEST)
