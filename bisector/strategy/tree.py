"""Where the loss lies: exact Bayesian inference on the tree of ranges.

Each build cuts the range that it falls in into two, and a range's loss is the sum of its
halves' losses. Pairs are between the two ends of a range, so each bears on one node, and one
pass up the tree and one down give every range's loss, as a distribution over a grid.
"""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import median_low

import numpy as np

from .intervals import Floats
from .noise import TINY, densities
from .observations import Observations, Span

ZERO = 128  # the grid has this many points on each side of no change
FINEST = 8  # grid points to the smallest change that matters
BOTH_HALVES = 0.1  # prior chance that both halves of a range hold a part of its change
BOTH_HALVES_AGAIN = 0.6  # the same in a history that is known to have many steps,
PARTINGS = 2  # which is one where this many ranges have a loss in both halves,
PARTED = 0.9  # each with this chance
CANCELLING = 0.005  # prior chance that a range with no change has two halves that cancel
SPEED_UPS = 0.2  # prior odds of a gain against a loss of the same size
ENDS_EQUAL = 0.3  # prior chance: people search because they saw a slowdown, but not always here
HEADROOM, NOISE_ROOM = 1.2, 3  # the grid reaches this far past the largest loss, and in spreads
BLUR = 0.7  # grid steps: a narrower likelihood could fall between two points


@dataclass(frozen=True)
class Grid:
    """The sizes that a loss may have, and the priors over them."""

    step: float
    losses: Floats
    sizes: Floats  # the prior for a change, given that there is one
    whole: Floats  # the chance that one half holds all of this loss
    parted: Floats  # the chance that it doesn't, over the prior of two changes with this sum

    def above(self, loss: float) -> Floats:
        """The part of each grid cell that lies above `loss`. No change is never a loss."""
        return np.where(self.losses > 0, np.clip((self.losses - loss) / self.step + 0.5, 0, 1), 0.0)


@dataclass(frozen=True)
class Tree:
    """The ranges, each before its halves, and what is believed of their losses."""

    grid: Grid
    halves: dict[Span, tuple[Span, Span]]
    outside: dict[Span, Floats]  # for each range, the belief without the pairs within it
    beliefs: Floats  # a row for each range, in the same order
    is_scattered: bool = False  # the loss comes in several parts

    def gaps(self) -> list[Span]:
        """The ranges with no measured build inside, in history order."""
        return sorted(span for span in self.outside if span not in self.halves)

    def chances(self, loss: float) -> dict[Span, float]:
        """For each range, the chance that it holds at least this loss."""
        return self._expect(self.grid.above(loss))

    def chances_of_gain(self, gain: float) -> dict[Span, float]:
        """For each range, the chance that it gains at least this much."""
        return self._expect(self.grid.above(gain)[::-1])

    def variances(self) -> dict[Span, float]:
        means, squares = self.means(), self._expect(self.grid.losses**2)
        return {span: max(0.0, squares[span] - means[span] ** 2) for span in means}

    def means(self) -> dict[Span, float]:
        """For each range, the expected loss."""
        return self._expect(self.grid.losses)

    def _expect(self, values: Floats) -> dict[Span, float]:
        return dict(zip(self.outside, (self.beliefs @ values).tolist(), strict=True))


class Inference:
    """Makes a Tree from the observations, and keeps the work on each pair for the next time."""

    def __init__(self, seen: Observations) -> None:
        self._seen = seen
        self._fits: dict[Span, tuple[float, int, Floats]] = {}  # grid step, pairs, fit by model

    def tree(self, min_loss: float) -> Tree:
        """The present beliefs, on a grid that resolves a loss of `min_loss` if it can."""
        step = self._step(min_loss)
        tree = self._propagate(_make_grid(step, BOTH_HALVES))
        real = tree.chances(min_loss / 2)
        partings = sum(
            min(real[left], real[right]) > PARTED for left, right in tree.halves.values()
        )
        if partings >= PARTINGS:
            return replace(self._propagate(_make_grid(step, BOTH_HALVES_AGAIN)), is_scattered=True)
        return tree

    def _propagate(self, grid: Grid) -> Tree:
        root = self._seen.ends
        halves = _halves(root, self._seen.measured())
        spans = [root, *(half for both in halves.values() for half in both)]
        weights = self._seen.noise.weights()
        own = {span: self._likelihood(span, grid, weights) for span in spans}
        inside = dict(own)
        for span, both in reversed(halves.items()):
            inside[span] = _scaled(own[span] * _upward(grid, both, inside))
        prior = (1 - ENDS_EQUAL) * grid.sizes
        prior[ZERO] = ENDS_EQUAL
        outside = {root: prior}
        for span, (left, right) in halves.items():
            parent = _scaled(outside[span] * own[span])
            outside[left] = _downward(grid, parent, _share(left, right), inside[right])
            outside[right] = _downward(grid, parent, _share(right, left), inside[left])
        joint = np.array([outside[span] * inside[span] for span in spans])
        beliefs = joint / joint.sum(axis=1, keepdims=True)
        return Tree(grid, halves, outside, beliefs)

    def _step(self, min_loss: float) -> float:
        # A loss must be seen twice to stretch the grid, so that no stall coarsens it.
        seen = [median_low(map(abs, d)) for d in self._seen.losses.values() if len(d) > 1]
        reach = HEADROOM * max(seen, default=0.0) + NOISE_ROOM * self._seen.noise.spread()
        finest = min_loss / FINEST
        return finest * math.sqrt(2) ** math.ceil(2 * math.log2(max(1, reach / (ZERO * finest))))

    def _likelihood(self, span: Span, grid: Grid, weights: Floats) -> Floats:
        losses = self._seen.losses.get(span)
        if not losses:
            return np.ones_like(grid.losses)
        step, done, fit = self._fits.get(span, (0.0, 0, np.ones(1)))
        if step != grid.step:
            done, fit = 0, np.ones(1)
        for loss in losses[done:]:
            fit = _scaled(fit * densities(loss - grid.losses, blur=BLUR * grid.step))
        self._fits[span] = grid.step, len(losses), fit
        return weights @ fit


@lru_cache(maxsize=64)
def _make_grid(step: float, both_halves: float) -> Grid:
    points = np.arange(-ZERO, ZERO + 1.0)
    sizes = np.where(points > 0, 1, SPEED_UPS) * (points != 0) / (np.abs(points) + FINEST)
    sizes /= sizes.sum()
    parted = np.where(points == 0, CANCELLING, both_halves)
    return Grid(step, step * points, sizes, 1 - parted, parted / np.convolve(sizes, sizes, "same"))


def _halves(root: Span, builds: list[int]) -> dict[Span, tuple[Span, Span]]:
    edges, halves = list(root), {}
    for build in builds:
        at = bisect(edges, build)
        low, high = edges[at - 1], edges[at]
        halves[low, high] = (low, build), (build, high)
        edges.insert(at, build)
    return halves


def _share(half: Span, other: Span) -> float:
    return (half[1] - half[0]) / (half[1] - half[0] + other[1] - other[0])


def _upward(grid: Grid, both: tuple[Span, Span], inside: dict[Span, Floats]) -> Floats:
    """The likelihood of the pairs in two halves, for each loss of the whole."""
    share, left, right = _share(*both), inside[both[0]], inside[both[1]]
    one = (share * right[ZERO]) * left + ((1 - share) * left[ZERO]) * right
    two = np.convolve(grid.sizes * left, grid.sizes * right, "same")
    message: Floats = grid.whole * one + grid.parted * two
    return message


def _downward(grid: Grid, parent: Floats, share: float, sibling: Floats) -> Floats:
    """The weight of each loss of a half, from all the pairs outside it."""
    whole = grid.whole * parent
    message: Floats = (share * sibling[ZERO]) * whole
    message[ZERO] += (1 - share) * (whole @ sibling)
    message += grid.sizes * np.correlate(grid.parted * parent, grid.sizes * sibling, "same")
    return message


def _scaled(weights: Floats) -> Floats:
    scaled: Floats = weights / weights.max() + TINY
    return scaled
