"""The tree that narrowing grows: a gap is opened into a line, whose steps are gaps. No I/O."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bisector.candidates.source import Candidate, Source
from bisector.candidates.standins import Lean
from bisector.core.records import Cause
from bisector.measure.measurer import Variant
from bisector.narrow.findings import Findings, Step, size
from bisector.narrow.suspects import Suspects
from bisector.projects.base import Project

_PART, _COARSEST = 1 / 4, 0.15  # of a known step, and at most: smaller changes in it aren't sought

# packages: one more is swapped at each candidate. versions: the releases of a swapped package.
# fork: the good end, the merge base and the bad end.
LineKind = Literal["ends", "packages", "versions", "releases", "fork", "commits"]


@dataclass(frozen=True)
class Line:
    """Candidates to search, and how. A finer line inherits all but the first seven fields."""

    kind: LineKind
    title: str
    revs: Sequence[str]  # all that the candidates stand for, from the good end's side on
    candidates: Sequence[Candidate]  # the oldest first
    owns: Callable[[Step], bool] | None = field(default=None, kw_only=True)  # if not every step
    keeps: Callable[[Findings], Findings] | None = field(default=None, kw_only=True)
    # Asked once all inside it is settled, for the findings that hold. None drops the line.
    audit: "Callable[[Line, Findings], Findings | None] | None" = field(default=None, kw_only=True)
    source: Source
    variant: Variant
    backwards: bool = False  # the good end is on its new side
    least: float = 0.0  # the smallest change to look for, if more than --min-change
    cause: Cause = "commit"
    benchmark: tuple[tuple[str, str], ...] = ()  # files to hold at one commit's version
    real: Source | None = None  # where `source` is only a guess at this one
    outer: Step | None = None  # whose tip its steps take, if its own end isn't the bad end
    suspects: Suspects | None = None
    package: str | None = None
    project: Project | None = None

    def finer(
        self,
        kind: LineKind,
        title: str,
        revs: Sequence[str],
        candidates: Sequence[Candidate],
        **others: Any,
    ) -> "Line":
        fresh: dict[str, Any] = {"owns": None, "keeps": None, "audit": None, **others}
        return replace(self, kind=kind, title=title, revs=revs, candidates=candidates, **fresh)

    def inside(self, step: Step) -> "Line":
        """Inside a known step, only changes of its own order are looked for."""
        return replace(self, least=min(_COARSEST, -math.expm1(-_PART * size(step.change))))

    def stamped(self, step: Step) -> Step:
        step = replace(step, backwards=self.backwards, cause=self.cause, project=self.project)
        if self.outer:
            step = replace(step, tip=self.outer.tip, tip_cost=self.outer.tip_cost)
        return replace(step, package=step.package or self.package)


@dataclass(frozen=True)
class Stands:
    """The step is to blame; with another cause or other candidates, if those are given."""

    cause: Cause | None = None
    among: tuple[Candidate, ...] = ()
    back: Step | None = None  # where a part of it is undone


@dataclass(frozen=True)
class Reversed:
    """The step is real, but it is no difference between the ends: `back` cancels it."""

    back: Step
    came_first: bool  # so the step only takes back what the good end never had


@dataclass(frozen=True)
class Doubted:
    """The runs don't mean what they seem to."""

    why: str


@dataclass(frozen=True)
class Unsettled:
    """No line through the gap has shown a step, and the gap itself can't be blamed."""


Ruling = Stands | Reversed | Doubted | Unsettled
# An opener yields lines. It is resumed only if one leads nowhere, with that line's findings; an
# end of the line that fails is raised inside it.
Moves = Generator[Line | Ruling, Findings, None]


@dataclass(eq=False)
class Gap:
    """Two places on a line, with the step between them once that has been measured."""

    on: Line
    sides: tuple[str, str]  # the one towards the good end first
    step: Step | None = None
    parent: "Gap | None" = None
    line: Line | None = None  # into which it has been opened
    found: Findings | None = None  # on that line, so far
    inner: "list[Gap]" = field(default_factory=list)
    ruling: Ruling | None = None

    @property
    def is_open(self) -> bool:
        """Whether there is more to do for it, apart from the gaps inside."""
        if self.ruling or not (self.found and self.found.finished):
            return not self.ruling
        if self.step and self.step.cause == "wheel":  # the releases stand, unless a commit does
            *inside, _ = self.walk()
            return not (self.has_answer or any(gap.has_answer or gap.is_open for gap in inside))
        return not (self.inner or self.found.slides) or bool(self.line and self.line.audit)

    @property
    def is_provisional(self) -> bool:
        """Lean builds have pinned its step to one commit, and nothing has been ruled on it yet."""
        step, on = self.step, self.on
        if not (step and step.commit and on.real and on.kind == "commits"):
            return False
        if self.ruling or any(gap.ruling or gap.on.real or gap.inner for gap in self.inner):
            return False
        return isinstance(step.source, Lean) and bool(self.line or not step.cancelled_by)

    @property
    def has_answer(self) -> bool:
        return isinstance(self.ruling, Stands | Reversed) or bool(self.found and self.found.slides)

    def walk(self) -> "Iterator[Gap]":
        """It and all inside it: the largest first, and each after those that it holds."""
        for gap in sorted(self.inner, key=lambda gap: -size(gap.step.change) if gap.step else 0):
            yield from gap.walk()
        yield self

    def outwards(self) -> "list[Gap]":
        return [self, *(self.parent.outwards() if self.parent else ())]

    def holder(self, revs: Sequence[str]) -> "Gap | None":
        """The nearest gap around this one whose line has all these revisions."""
        around = self.outwards()[1:]
        return next((gap for gap in around if gap.line and set(revs) <= {*gap.line.revs}), None)

    def route(self) -> list[str]:
        """The commits from the good end to the bad end, by way of this gap's own line."""
        revs, parent = list(self.on.revs), self.parent
        if not parent or parent.on.kind not in ("fork", "commits"):
            return revs
        outer = parent.route()
        before = outer[: outer.index(revs[0])] if revs[0] in outer else []
        # A merged branch joins the outer line at the merge.
        after = outer.index(revs[-1]) + 1 if revs[-1] in outer else outer.index(parent.sides[1])
        return [*before, *revs, *outer[after:]]
