"""The pairs of runs that a search has been told of, by the indices of their two builds."""

import math
from collections import Counter, defaultdict

from .comparison import Comparison
from .noise import Noise

Span = tuple[int, int]  # the indices of an earlier and a later build


class Observations:
    """Only the two runs of a pair are compared, since a machine's speed drifts between pairs."""

    def __init__(self, n: int) -> None:
        self.ends: Span = (0, n - 1)
        self.runs: Counter[int] = Counter()  # in the order of each build's first run
        self.skips: set[int] = set()
        self.costs: dict[int, list[float]] = defaultdict(list)
        self.pairs: dict[Span, list[tuple[float, float]]] = {}
        self.losses: dict[Span, list[float]] = {}
        self.noise = Noise()
        self._comparisons: dict[tuple[Span, int, float, float], Comparison] = {}

    def add(self, span: Span, costs: tuple[float, float], is_interleaved: bool = False) -> None:
        """Interleaved runs share the machine's speed, so only their loss shows the noise."""
        losses = self.losses.setdefault(span, [])
        losses.append(costs[1] - costs[0])
        self.pairs.setdefault(span, []).append(costs)
        if is_interleaved and losses[1:]:  # two pairs differ by more than one pair varies
            self.noise.add((losses[-1] - losses[-2]) / math.sqrt(2))
        for index, cost in zip(span, costs, strict=True):
            if self.costs[index] and not is_interleaved:
                self.noise.add(cost - self.costs[index][-1])
            self.costs[index].append(cost)
            self.runs[index] += 1

    def count(self, span: Span) -> int:
        return len(self.pairs.get(span, ()))

    def measured(self) -> list[int]:
        """The builds between the ends that can be run, in the order of their first runs."""
        return [i for i in self.runs if i not in self.skips and i not in self.ends]

    def comparison(self, span: Span, min_loss: float, risk: float) -> Comparison:
        key = span, self.count(span), min_loss, risk
        if key not in self._comparisons:
            self._comparisons[key] = Comparison.of(self.pairs.get(span, []), min_loss, risk)
        return self._comparisons[key]
