"""A line of candidates, and the regressions that are found on it. No I/O.

A line runs from the good end's side to the bad end's. Where the good end is on a branch of its
own, the line first goes back along that branch to the merge base, and then forward:

    good <- b <- a <- base -> c -> d -> bad        line: good, b, a, base, c, d, bad

So a fix on the good branch that the bad end lacks is a regression like any other.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from bisector.candidates.source import Candidate, Source
from bisector.core.records import Cause, Change, SlowRuns
from bisector.measure.arms import Arm, Variant
from bisector.measure.rounds import BuildFails
from bisector.projects.base import Project
from bisector.strategy.intervals import Loss
from bisector.strategy.review import Ending

if TYPE_CHECKING:
    from bisector.narrow.task import Task

# On a line of packages, one more is swapped at each candidate. Versions are one package's releases.
LineKind = Literal["packages", "versions", "releases", "commits"]
Weights = Sequence[float] | None  # for each candidate


@dataclass(frozen=True, eq=False)
class Line:
    """Candidates to bisect, and how. A finer line is made by changing the fields of this one."""

    source: Source
    variant: Variant
    kind: LineKind = "commits"
    title: str = "Commits"
    candidates: Sequence[Candidate] = ()
    base: int = 0  # the index of the merge base, up to which the line runs against the history
    route: Sequence[str] = ()  # all the commits that the candidates stand for
    min_loss: float = 0.0  # the smallest loss to look for, if that is more than the usual
    min_ends_loss: float = 0.0  # the same for the two ends
    pinned: tuple[tuple[str, str], ...] = ()  # the benchmark's files, held at one commit's version
    # Shortcuts choose where to look. What is found with one is measured again without it.
    real: Source | None = None  # where `source` only stands in for this one
    releases: "Regression | None" = None  # between the two wheels that such a line lies between
    is_rough: bool = False  # it passes over commits, or installs them by a shortcut
    is_recheck: bool = False  # it measures again what a shortcut has found,
    stand_in: Source | None = None  # on these builds, if that is how it was found
    weigh: "Callable[[Task, Line, int, int, float, float], Weights] | None" = None
    keep: "Callable[[Findings], Findings] | None" = None  # drops what doesn't explain the range
    tip: "tuple[Candidate, float] | None" = None  # the search's own end and its cost, if further
    packages: Mapping[str, str] = field(default_factory=dict)  # by rev: what it changes
    project: Project | None = None  # if that isn't the task's

    @cached_property
    def arms(self) -> list[Arm]:
        return [self.arm(candidate) for candidate in self.candidates]

    @property
    def ends(self) -> tuple[Arm, Arm]:
        return self.arms[0], self.arms[-1]

    def arm(self, candidate: Candidate) -> Arm:
        return Arm(
            self.source, replace(candidate, pinned=self.pinned or candidate.pinned), self.variant
        )

    def of(self, candidates: Sequence[Candidate], **fields: Any) -> "Line":
        """A line of other candidates, which are built and run as these are."""
        fresh = {"base": 0, "route": (), "min_ends_loss": 0.0, "is_rough": False, "keep": None}
        return replace(self, candidates=candidates, **{**fresh, **fields})

    def along(self, route: Sequence[str], base: int, is_exact: bool = False) -> "Line":
        """The same line over these commits, of which the merge base has this index."""
        back = self.source.line(route[base::-1], is_exact)[::-1] if base else []
        forward = self.source.line(route[base:], is_exact) if route[base + 1 :] else []
        plain = [*back, *forward[bool(back) :]]
        inner = plain[1:-1] if is_exact else map(self.source.quick, plain[1:-1])
        line = [plain[0], *inner, plain[-1]]
        is_rough = line != plain or [one.blame for one in plain] != list(route)
        return replace(
            self, candidates=line, base=max(0, len(back) - 1), route=route, is_rough=is_rough
        )

    @property
    def base_in_route(self) -> int:
        return self.route.index(self.candidates[self.base].rev) if self.base else 0

    def edge(self, position: int) -> Candidate:
        """The newer of the candidate at this position and the one before it. Its `blame` is the
        revision by which the two differ."""
        return self.candidates[position - (position <= self.base)]


@dataclass(frozen=True)
class Regression:
    """A loss between two positions on a line. A speed-up is one whose loss is negative."""

    line: Line
    low: int
    high: int
    loss: Loss  # on the way from the good end to the bad
    change: Change  # of the metric's value, from the older side to the newer
    stage: str = ""
    confidence: float = 0.0
    # Costs are what adds up: the time for a unit of work, or bytes.
    added_cost: float = 0.0
    tip_cost: float = 0.0
    cancelled_by: "Regression | None" = None  # a speed-up of its own size
    slow_runs: SlowRuns | None = None

    @property
    def source(self) -> Source:
        return self.line.source

    @property
    def variant(self) -> Variant:
        return self.line.variant

    @property
    def size(self) -> float:
        return abs(self.loss.size)

    @property
    def backwards(self) -> bool:
        """Whether the line passes it from the newer side to the older."""
        return self.high <= self.line.base

    @property
    def arms(self) -> tuple[Arm, Arm]:
        """Its two sides, with the one towards the good end first."""
        return self.line.arms[self.low], self.line.arms[self.high]

    @property
    def before(self) -> Candidate:
        """The older side."""
        return self.arms[self.backwards].candidate

    @property
    def after(self) -> Candidate:
        return self.arms[not self.backwards].candidate

    @property
    def among(self) -> list[Candidate]:
        """The candidates of which one is to blame, oldest first."""
        edges = [self.line.edge(at) for at in range(self.low + 1, self.high + 1)]
        return edges[::-1] if self.backwards else edges

    @property
    def blamed(self) -> list[str]:
        return [candidate.blame for candidate in self.among if candidate.blame]

    @property
    def commit(self) -> str | None:
        """The one commit to blame, if it has come down to one."""
        return self.after.blame if len(self.among) == 1 and self.after.kind == "commit" else None

    @property
    def span(self) -> tuple[str, str]:
        """The revisions just before and after it. A candidate may stand for several commits."""
        if self.after.kind != "commit" or self.low < self.line.base < self.high:
            return self.before.rev, self.after.rev
        return self.among[0].parent or self.before.rev, self.after.blame or self.after.rev

    @property
    def sides(self) -> tuple[str, str]:
        """The same, with the one towards the good end first."""
        return (self.span[1], self.span[0]) if self.backwards else self.span

    @property
    def tip(self) -> Candidate:
        """The end of the search that has this change."""
        return self.line.tip[0] if self.line.tip else self.line.ends[not self.backwards].candidate

    @property
    def package(self) -> str | None:
        return self.line.packages.get(self.after.rev) or self.source.package

    @property
    def cause(self) -> Cause:
        if self.line.kind != "commits":
            return "wheel"
        return "missing_fix" if self.backwards else "commit"

    @property
    def changes_toolchain(self) -> bool:
        return any(candidate.toolchain != self.before.toolchain for candidate in self.among)

    @property
    def size_at_the_tip(self) -> float:
        """How small it may look beside all the cost that has been added by the end of the line."""
        if not 0 < self.added_cost < self.tip_cost:
            return self.size
        return min(self.size, -math.log1p(-self.added_cost / self.tip_cost))

    def inside(self) -> Line:
        """A model for lines inside it, on which only losses of its own order are looked for."""
        return replace(self.line, min_loss=min(0.16, self.size / 4), tip=(self.tip, self.tip_cost))

    def part_shown_by(self, *seen: "Regression") -> float:
        """How much of this one those show, where they were measured beside other commits.

        A commit may multiply the cost or add to it. 40 ms on top of 10 is the whole of 40 ms on
        top of 400, so of the two readings the one that is nearer to the whole counts.
        """
        parts = [sum(one.size for one in seen) / self.size]
        if self.added_cost and all(one.added_cost for one in seen):
            parts.append(sum(one.added_cost for one in seen) / self.added_cost)
        return min(parts, key=lambda part: abs(part - 1))


@dataclass(frozen=True)
class Findings:
    """What a bisection has found on its line. `ending` is None while it has more to do."""

    ending: Ending | None = None
    ends: Loss | None = None
    regressions: Sequence[Regression] = ()
    speed_ups: Sequence[Regression] = ()
    slides: Sequence[Regression] = ()  # losses that are spread over many commits
    suspects: Sequence[str] = ()  # the last revision known to be good, and the first known bad
    runs_to_settle: int | None = None
    failure: BuildFails | None = None  # of an end
    scale: float = 1.0  # turns their losses into parts of the range that the line lies in

    @property
    def lasting(self) -> list[Regression]:
        """The regressions that no speed-up cancels."""
        return [one for one in self.regressions if not one.cancelled_by]

    def emptied(self) -> "Findings":
        return replace(self, regressions=(), speed_ups=(), slides=())
