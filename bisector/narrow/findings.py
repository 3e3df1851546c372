"""What a search along one line finds, and how two measurements of a change compare. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bisector.candidates.commits import Commits
from bisector.candidates.source import Candidate, Source
from bisector.core.records import Cause, Change, Verdict
from bisector.measure.measurer import Variant
from bisector.projects.base import Project


@dataclass(frozen=True)
class Step:
    """A change of speed between `before` and the last of `among`, in the history's order."""

    source: Source
    stage: str
    variant: Variant
    before: Candidate
    among: tuple[Candidate, ...]
    tip: Candidate  # the new end of the line
    position: int  # of the first of `among`
    change: Change
    confidence: float = 0.0
    # Costs are what adds up: the time for a unit of work, or bytes.
    added: float = 0.0  # the difference in cost between the two sides
    tip_cost: float = 0.0
    cancelled_by: "Step | None" = None  # a change of its own size the other way
    backwards: bool = False  # the way from the good end to the bad passes it from new to old
    share: float = 1.0  # of all that was lost, once the account has blamed it
    is_provisional: bool = False  # it is shown, though only lean builds have confirmed it
    cause: Cause = "commit"
    package: str | None = None  # where it isn't the source's
    project: Project | None = None  # where it isn't the task's

    @property
    def after(self) -> Candidate:
        return self.among[-1]

    @property
    def blamed(self) -> list[str]:
        return [candidate.blame for candidate in self.among if candidate.blame]

    @property
    def commit(self) -> str | None:
        """The one commit to blame, if it has come down to one."""
        return self.after.blame if len(self.among) == 1 and self.after.kind == "commit" else None

    @property
    def commits(self) -> Commits:
        """The source, for a step between commits."""
        assert isinstance(self.source, Commits)
        return self.source

    @property
    def span(self) -> tuple[str, str]:
        """The older and the newer side. A candidate may stand for several commits; these don't."""
        if self.after.kind != "commit":
            return self.before.rev, self.after.rev
        return self.among[0].parent or self.before.rev, self.after.blame or self.after.rev

    @property
    def sides(self) -> tuple[str, str]:
        """The same, with the one towards the good end first."""
        old, new = self.span
        return (new, old) if self.backwards else (old, new)

    @property
    def is_ours(self) -> bool:
        """Whether the sides differ in how we make them, or in nothing that the workload loads."""
        return not self.blamed or any(c.toolchain != self.before.toolchain for c in self.among)


@dataclass(frozen=True)
class Findings:
    """The verdict on one line of candidates, in the metric's unit and the history's order."""

    verdict: Verdict
    steps: list[Step] = field(default_factory=list)
    stage: str = ""
    ends: Change | None = None
    suspects: list[str] = field(default_factory=list)
    project: Project | None = field(default=None, kw_only=True)  # theirs, if it isn't the task's
    reason: str = ""
    runs_to_settle: int | None = None
    mended: list[Step] = field(default_factory=list)  # steps that another cancels
    rises: list[Step] = field(default_factory=list)  # changes against the direction that is sought
    slides: list[Step] = field(default_factory=list)  # many small steps each
    line: Sequence[Candidate] = ()
    source: Source | None = None  # of that line
    doubt: str = ""  # why the runs don't mean what they seem to
    finished: bool = True
    scale: float = 1.0  # what the steps come to in the gap that the line opens, for each of theirs

    def without_steps(self) -> "Findings":
        return replace(self, steps=[], mended=[], rises=[], slides=[])


def flipped(change: Change) -> Change:
    """The same change, read the other way round."""
    low, high = (1 / max(1 + bound, 1e-12) - 1 for bound in reversed(change.interval))
    return Change(1 / max(1 + change.change, 1e-12) - 1, (low, high))


def logarithm(change: float) -> float:
    return math.log(max(1 + change, 1e-12))


def size(change: Change) -> float:
    return abs(logarithm(change.change))


def margin(change: Change) -> float:
    """Half the interval, on the scale of `size`."""
    low, high = map(logarithm, change.interval)
    return (high - low) / 2


def agree(one: Change, other: Change, factor: float) -> bool:
    """Whether two measurements are within this factor of each other, or their intervals meet."""
    (low, high), (least, most) = one.interval, other.interval
    return 1 / factor < size(one) / size(other) < factor or (low <= most and least <= high)


def part_of(step: Step, *seen: Step) -> float:
    """How much of `step` these show, where they were measured beside other commits.

    A commit may multiply the cost or add to it. 40 ms on top of 10 is the whole of 40 ms on top
    of 400, so of the two readings the one that is nearer to the whole counts.
    """
    parts = [sum(size(one.change) for one in seen) / size(step.change)]
    if step.added and all(one.added for one in seen):
        parts.append(sum(one.added for one in seen) / step.added)
    return min(parts, key=lambda part: abs(part - 1))


def at_the_tip(step: Step) -> Step:
    """The step as small as it may look beside all that has been added by the end of its line."""
    if step.tip_cost <= step.added or not step.added:
        return step
    part = min(1.0, -math.log1p(-step.added / step.tip_cost) / size(step.change))
    middle, low, high = (
        math.expm1(part * logarithm(x)) for x in (step.change.change, *step.change.interval)
    )
    return replace(step, change=Change(middle, (low, high)))
