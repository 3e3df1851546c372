"""The search: observations in, the next run or the outcome out."""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from numbers import Real

from .ledger import Ledger, Span
from .probes import Probes
from .records import Costs, Observation, Outcome, Question, Settings, Shift
from .review import DISMISSED, PLAINER, Review
from .samples import shuffled
from .sprint import Sprint
from .summary import known_bracket, runs_to_settle, summarise
from .tree import Inference

RUNS_TO_JUDGE = 4  # what a new build typically takes
WRONG_TURN = 1.5  # builds that it typically wastes
CHEAP_RUNS, CHEAP_SECONDS = 3, 1.0  # a build that costs no more than either is hardly worth saving
LEAST_DOUBT = 0.001  # of a turn, however dear builds are: confirming catches the rest
MOST_DOUBT = 0.1  # however cheap they are: each wrong turn adds brackets to rule out


class Search:
    """A search for what made the last of `n` candidates slower than the first.

    Candidates with the same id in `groups` share one build, and those with the same in `families`
    most of its work. `weights` are guesses at each one's chance of being the culprit: they choose
    where to cut, and have no say in the verdict. The state depends on the observations alone, so a
    new Search that is told a journal carries on where that stopped.
    """

    def __init__(
        self,
        n: int,
        settings: Settings,
        groups: Sequence[int] | None = None,
        families: Sequence[int] | None = None,
        weights: Sequence[float] | None = None,
    ) -> None:
        if n < 2 or not hasattr(n, "__index__"):
            raise ValueError(f"a search needs a whole number of candidates, 2 or more, not {n!r}")
        if groups is not None and len(groups) != n:
            raise ValueError(f"there are {n} candidates but {len(groups)} group ids")
        self.n, self.settings = n, settings
        self._probes = Probes(range(n) if groups is None else groups, families)
        self._unguided = copy(self._probes)
        if weights is not None:
            self.guide(weights)
        self._sprint = Sprint(n, settings)
        self._ledger = Ledger(n)
        self._inference = Inference(self._ledger)
        self._tried: set[int] = set()
        self._latest: Review | None = None
        self._ends_differ = False

    def guide(self, weights: Sequence[float]) -> None:
        """Take weights, which needn't be known at the start."""
        if len(weights) != self.n or not all(0 <= weight < math.inf for weight in weights):
            raise ValueError(f"weights must be {self.n} numbers, none of them negative")
        self._probes.guide(weights)

    def to_guide(self, costs: Costs) -> Span | None:
        """Once weights could choose the next cut: the two candidates that show the drop best."""
        ends = self._ledger.ends
        if self.is_sprinting(costs):
            return ends
        review = self._review()
        if review.verdict or not review.can_cut(_doubt(costs)) or self._is_a_look(review.focus):
            return None
        half = max(review.tree.halves.get(ends, [ends]), key=review.mean.__getitem__)
        return half if review.mean[half] > PLAINER * review.mean[ends] else ends

    def to_guide_a_rise(self, costs: Costs) -> tuple[Span, Span] | None:
        """Once the next cut looks for a rise: its gap, and the largest step that it wins back."""
        review = self._review()
        if self.is_sprinting(costs) or review.focus not in review.mending.open:
            return None
        step = max(review.culprits, key=review.mean.__getitem__)
        return (review.focus, step) if review.can_cut(_doubt(costs)) else None

    def recall(self, repeats: Iterable[float]) -> None:
        """Take in what other searches have just seen of this machine's noise: the logarithms of
        the ratios between runs of one build."""
        for repeat in repeats:
            self._ledger.noise.add(repeat)

    def tell(self, observation: Observation) -> None:
        """Take in one run or skip, whether or not it was asked for."""
        self._admit(observation)
        self._sprint.add(observation)
        if self._ledger.add(observation):
            self._learn()

    def tell_pair(self, one: Observation, other: Observation) -> None:
        """Take in the runs of two builds that took turns, and so shared the machine's speed."""
        self._admit(one)
        self._admit(other)
        self._sprint.is_over = True
        self._ledger.add_pair(one, other)
        self._learn()

    def _learn(self) -> None:
        self._latest = None
        if not self._ends_differ and self._ledger.ends in self._ledger.drops:
            self._ends_differ = self._review().ends_differ

    def _admit(self, observation: Observation) -> None:
        index, value = observation.index, observation.value
        if not 0 <= index < self.n:
            raise ValueError(f"there is no candidate {index} among {self.n}")
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise ValueError(f"candidate {index} gave {value!r}, which is not a positive number")
        self._tried.add(index)

    def is_sprinting(self, costs: Costs) -> bool:
        """Whether single runs will do. A wrong start wastes builds, so those must be cheap."""
        is_cheap = costs.build_seconds <= max(CHEAP_SECONDS, CHEAP_RUNS * costs.run_seconds)
        return self._sprint.is_on and (is_cheap or not self._probes.builds_in(self._sprint.bracket))

    def next_pair(self, costs: Costs) -> Span | None:
        """The two candidates to take turns now, or None when the search is over."""
        review = self._review()
        if review.verdict:
            return None
        if not review.can_cut(_doubt(costs)):
            return review.focus
        index = self._cut(review.focus, costs)
        return index, self._reference(index)

    def next(self, costs: Costs) -> int | None:
        """The candidate to run once now, or None when the search is over."""
        if self._sprint.outcome:
            return None
        if self.is_sprinting(costs):
            due = self._sprint.due
            return self._probe(self._sprint.bracket, costs) if due is None else due
        review, ledger = self._review(), self._ledger
        if review.verdict:
            return None
        for end in ledger.ends:
            if end not in self._tried:
                return end
        if ledger.waiting:
            index = ledger.waiting.index
            if index in review.focus:
                return sum(review.focus) - index
            if index not in ledger.runs and index not in ledger.ends:
                return self._reference(index)
        if review.can_cut(_doubt(costs)):
            return self._cut(review.focus, costs)
        return review.focus[shuffled(2, ledger.count, self.settings.seed)[0]]

    def outcome(self) -> Outcome:
        """The verdict; before the end, "inconclusive" with what is known so far."""
        return self._sprint.outcome or summarise(self._review())

    def is_on_trial(self, step: Shift) -> bool:
        """A confirmed step is so again, for a duel or two, when another comes to share its risk."""
        return (step.last_good, step.candidates[-1]) in self._review().likely()

    def question(self, costs: Costs) -> Question:
        """What the next run is for."""
        if self.is_sprinting(costs):
            return "where" if self._sprint.due is None else "whether"
        review = self._review()
        if review.focus in review.mending.open:
            return "rise"
        if review.culprits:
            return "more"
        if review.focus == self._ledger.ends and not review.can_cut(_doubt(costs)):
            return "ends"
        return "where" if review.focus[1] - review.focus[0] > 1 else "whether"

    def remaining(self, costs: Costs) -> tuple[int, float]:
        """How many candidates are still suspected, and roughly the seconds left."""
        if self.is_sprinting(costs):
            width = self._sprint.bracket[1] - self._sprint.bracket[0]
            return width, math.log2(2 * width) * (costs.build_seconds + 2 * costs.run_seconds)
        review = self._review()
        if review.verdict or (review.culprits and not review.open):
            checking = 0.0 if review.verdict else 2 * costs.run_seconds  # only the ends are left
            return sum(high - low for low, high in review.culprits), checking
        low, high = review.focus if review.culprits else known_bracket(review)
        others = [gap for gap in review.likely() if not low <= gap[0] < high]
        gaps = [review.focus, *others]
        built = self._built(costs)
        unbuilt = (set(self._probes.groups[low + 1 : high].tolist()) - built for low, high in gaps)
        builds = sum(math.log2(1 + len(groups)) for groups in unbuilt)
        builds += len(self._unbuilt_ends(costs))
        # One stall can make the noise seem endless, so no more is foreseen than has been spent.
        settling = min(runs_to_settle(review), 2 * self._ledger.count)
        runs = max(settling, RUNS_TO_JUDGE * math.log2(high - low)) * len(gaps)
        suspected = high - low + sum(stop - start for start, stop in others)
        return suspected, builds * costs.build_seconds + runs * costs.run_seconds

    def wanted(self, k: int, costs: Costs) -> list[int]:
        """Up to `k` unbuilt candidates that tell the most when built together, best first."""
        review = self._review()
        if review.verdict or k < 1:
            return []
        chosen = self._unbuilt_ends(costs)[:k]
        gaps = review.likely() or [review.focus]
        for place, gap in enumerate(gaps):
            share = math.ceil((k - len(chosen)) / (len(gaps) - place))
            built = self._built(costs) | {self._group(index) for index in chosen}
            chosen += self._probes.spread(gap, self._ledger.skips, built, share)
        return chosen

    def matters(self, index: int) -> bool:
        """False if a build of this candidate is no longer likely to be asked for."""
        review, group = self._review(), self._group(index)
        if review.verdict:
            return False
        spans = [gap for gap in review.gaps if review.large[gap] >= DISMISSED] + review.open
        spans += [(end, end) for end in self._ledger.ends]
        return any(group in self._probes.groups[low : high + 1] for low, high in spans)

    def _review(self) -> Review:
        if self._latest is None:
            self._latest = Review(self._ledger, self._inference, self.settings, self._ends_differ)
        return self._latest

    def _reference(self, index: int) -> int:
        """The rival for a new build: of its two neighbours, the one that has run less."""
        gap = next(gap for gap in self._review().gaps if gap[0] < index < gap[1])
        return min(gap, key=lambda end: self._ledger.runs[end])

    def _is_a_look(self, gap: Span) -> bool:
        return gap == self._ledger.ends and not self._ends_differ

    def _cut(self, gap: Span, costs: Costs) -> int:
        """A step that was won back shows anywhere before that, so a look for one is unguided."""
        return self._probe(gap, costs, self._unguided if self._is_a_look(gap) else None)

    def _probe(self, gap: Span, costs: Costs, probes: Probes | None = None) -> int:
        build_cost = costs.build_seconds / (RUNS_TO_JUDGE * max(costs.run_seconds, 1e-9))
        probes = probes or self._probes
        return probes.best(gap, self._ledger.skips, self._built(costs), build_cost)

    def _group(self, index: int) -> int:
        return int(self._probes.groups[index])

    def _built(self, costs: Costs) -> set[int]:
        return {*costs.built, *map(self._group, self._tried)}

    def _unbuilt_ends(self, costs: Costs) -> list[int]:
        ends = {self._group(end): end for end in reversed(self._ledger.ends)}
        return sorted(end for group, end in ends.items() if group not in self._built(costs))


def _doubt(costs: Costs) -> float:
    """The chance of a wrong turn at which one more duel costs what it saves in builds."""
    duel = 2 * max(costs.run_seconds, 1e-9)
    return min(MOST_DOUBT, max(LEAST_DOUBT, duel / (WRONG_TURN * (costs.build_seconds + duel))))


def search(
    n: int,
    measure: Callable[[int], float | None],
    *,
    build_seconds: float = 600,
    run_seconds: float = 30,
    confidence: float = 0.99,
    min_change: float = 0.03,
    seed: int = 0,
    weights: Sequence[float] | None = None,
) -> Outcome:
    """Find what made candidate `n - 1` slower than candidate 0.

    `measure(i)` makes one run and returns its throughput, or None if `i` can't be built.
    `weights[i]` is a guess at how likely `i` is to be the first slow one, on any scale.
    """
    if not 0 <= build_seconds < math.inf:
        raise ValueError(f"build_seconds must be zero or more, not {build_seconds}")
    if not 0 < run_seconds < math.inf:
        raise ValueError(f"run_seconds must be more than zero, not {run_seconds}")
    engine = Search(n, Settings(confidence, min_change, seed=seed), weights=weights)
    costs = Costs(build_seconds, run_seconds)
    built: set[int] = set()
    clock = 0.0
    while (index := engine.next(costs)) is not None:
        value = measure(index)
        clock += 0 if index in built else build_seconds
        clock += 0 if value is None else run_seconds
        built.add(index)
        engine.tell(Observation(index, value, clock))
    return engine.outcome()
