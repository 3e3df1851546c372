"""What searches find, and how the findings of a finer search replace a coarser one's. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bisector.candidates.source import Candidate, Source
from bisector.core.records import Cause, Change, Verdict
from bisector.measure.measurer import Variant
from bisector.projects.base import Project

_CLEARLY = 0.2  # of the steps' sum: sizes from different stages agree no better than this


@dataclass(frozen=True)
class Step:
    """A confirmed change of speed between `before` and the last of `among`."""

    source: Source
    stage: str
    variant: Variant
    before: Candidate
    among: tuple[Candidate, ...]
    tip: Candidate  # the new end of the line
    position: int  # of the first of `among`
    change: Change
    share: float
    confidence: float
    cause: Cause = "commit"
    won_back: float = 0.0  # the part of it that gains elsewhere make up for
    mended_by: tuple[Candidate, ...] = ()  # where a change of its own size cancels it
    takes_back: bool = False  # that change came first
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


@dataclass(frozen=True)
class Findings:
    """The verdict on one line of candidates, in the metric's unit and the history's order."""

    verdict: Verdict
    steps: list[Step] = field(default_factory=list)
    stage: str = ""
    ends: Change | None = None
    unexplained: Change | None = None
    suspects: list[str] = field(default_factory=list)
    reason: str = ""
    runs_to_settle: int | None = None
    mended: list[Step] = field(default_factory=list)  # steps that are gone by the new end
    line: Sequence[Candidate] = ()
    source: Source | None = None  # of that line
    doubt: str = ""  # why the runs don't mean what they seem to


def flipped(change: Change) -> Change:
    """The same change, read the other way round."""
    low, high = (1 / max(1 + bound, 1e-12) - 1 for bound in reversed(change.interval))
    return Change(1 / max(1 + change.change, 1e-12) - 1, (low, high))


def size(change: Change) -> float:
    return abs(math.log(max(1 + change.change, 1e-12)))


def agree(one: Change, other: Change, factor: float) -> bool:
    """Whether two measurements are within this factor of each other, or their intervals meet."""
    (low, high), (least, most) = one.interval, other.interval
    return 1 / factor < size(one) / size(other) < factor or (low <= most and least <= high)


def kept(step: Step) -> Findings:
    """A step that can't be narrowed further, as the whole of its own findings."""
    return Findings("culprit" if step.commit else "range", [replace(step, share=1.0, won_back=0.0)])


def doubted(step: Step, why: str) -> Findings:
    """A step that is real, but that no revision can be blamed for."""
    suspects = [step.before.rev, step.after.rev]
    return Findings("inconclusive", suspects=suspects, reason="no_commit", doubt=why)


def _within(outer: Step, inner: Step) -> Step:
    won_back = 1 - (1 - outer.won_back) * (1 - inner.won_back)
    return replace(inner, share=outer.share * inner.share, won_back=won_back)


def rebalanced(found: Findings, steps: list[Step], mended: list[Step], least: float) -> Findings:
    """With these steps instead, and the difference between the ends shared among them."""
    assert found.ends
    if not steps:
        why = "The only step that was found is gone by the bad end, and no other stands out."
        return Findings(
            "inconclusive",
            [],
            found.stage,
            found.ends,
            reason="no_commit",
            mended=mended,
            doubt=why,
        )
    explained, whole = sum(size(step.change) for step in steps), size(found.ends)
    won_back = 1 - whole / explained if explained - whole > max(least, _CLEARLY * explained) else 0
    steps = [
        replace(s, share=size(s.change) / max(whole, explained), won_back=won_back) for s in steps
    ]
    left = _product([found.ends, *(flipped(step.change) for step in steps)])
    verdict: Verdict = "culprit" if all(step.commit for step in steps) else "range"
    return replace(found, verdict=verdict, steps=steps, mended=mended, unexplained=left)


def refine(coarse: Findings, finer: Sequence[Findings]) -> Findings:
    """Put what was found inside each step of `coarse` in that step's place."""
    if not coarse.steps:
        return coarse
    steps = [
        _within(outer, inner)
        for outer, found in zip(coarse.steps, finer, strict=True)
        for inner in found.steps
    ]
    mended = [step for found in (coarse, *finer) for step in found.mended]
    coarse = replace(coarse, mended=mended)
    if not steps:
        first = next((found for found in finer if found.verdict == "gradual"), finer[0])
        verdict: Verdict = "gradual" if first.verdict == "gradual" else "inconclusive"
        return replace(first, verdict=verdict, stage=coarse.stage, ends=coarse.ends, mended=mended)
    left = [coarse.unexplained]
    for outer, found in zip(coarse.steps, finer, strict=True):
        left.append(found.unexplained if found.steps else outer.change)
    verdict = "culprit" if all(step.commit for step in steps) else "range"
    return replace(coarse, verdict=verdict, steps=steps, unexplained=_product(left))


def _product(changes: Sequence[Change | None]) -> Change | None:
    parts = [(part.change, *part.interval) for part in changes if part]
    if not parts:
        return None
    middle, low, high = (
        math.prod(1 + x for x in column) - 1 for column in zip(*parts, strict=True)
    )
    return Change(middle, (low, high))
