"""Whether a step is a difference between the ends, going by its lines as well as by its size."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from bisector.candidates.source import Candidate, like
from bisector.history import copies, derive, undoing
from bisector.narrow.again import checking, compare, glanced
from bisector.narrow.findings import Findings, Step, at_the_tip, margin, part_of, size
from bisector.narrow.gaps import Doubted, Gap, Moves, Reversed, Ruling, Stands
from bisector.narrow.task import EndFails, Task
from bisector.strategy import sprint

_REVERT_RUNS = 60
_UNDONE = 1 / 3  # of a step, that its revert must give back to confirm it


class _Hop(NamedTuple):
    """Two neighbours on the way from the good end to the bad, where a step may be undone."""

    sides: tuple[str, str]
    is_exact: bool  # the lines are put back as they were
    comes_first: bool = False
    is_relanded: bool = False  # so the step stands unless the revert is seen to undo it


def reverted(task: Task, step: Step, undone: str | None = None) -> tuple[Findings, bool] | None:
    """The bad end without the step's commit, and whether that undoes it. None on a conflict.

    `undone` is the bad end without a part of the commit, to be tried instead.
    """
    commit, repo = str(step.commit), task.project.repo
    if not (undone := undone or derive.revert(repo, step.tip.rev, commit, str(step.after.parent))):
        return None
    line = [like(step.after, step.source.candidate(undone)), step.tip]
    title = f"{step.tip.name} without {commit[:10]}"
    stage = checking(task, at_the_tip(step), title, [like(step.tip, c) for c in line], part=_UNDONE)
    stage.most_runs = _REVERT_RUNS
    found = stage.run()
    return found, any(part_of(step, seen) > _UNDONE for seen in found.steps)


def cancelled_by_size(task: Task, gap: Gap, step: Step) -> Moves:
    """A gain of the step's size cancels it. If that gain is unrelated, the step still costs."""
    if (back := step.cancelled_by) and not _is_live(task, gap, step, back):
        yield Reversed(gap.on.stamped(back), (back.position < step.position) != step.backwards)


def _is_live(task: Task, gap: Gap, step: Step, back: Step) -> bool:
    repo = task.project.repo
    if not step.commit:
        return False
    earlier, later = sorted((step, back), key=lambda one: one.position)
    if undoing.loss(repo, *earlier.span, [later.span[1]]):
        # A gain that came first may be the revert of a first landing, and cancels only that.
        is_first = back is earlier and not step.backwards
        return is_first and not undoing.loss(repo, *step.sides[::-1], gap.route()[:1])
    if back is earlier or step.backwards:
        return True
    with suppress(EndFails):
        tried = reverted(task, step)
        return bool(tried and tried[1])
    return False


def undone_by_lines(task: Task, gap: Gap, step: Step) -> Ruling | None:
    """A revert, a backport, or the commit that this one only takes back."""
    if step.after.kind != "commit":
        return None
    doubt = None
    for hop in _hops(task, gap, step):
        found = _measured(task, gap, step, hop)
        if found and found.steps:
            back = found.steps[0]
            left = (1 - part_of(step, back)) * size(step.change)
            noise = min(margin(step.change) + margin(back.change), size(step.change) / 3)
            if left >= max(task.request.min_change, noise):
                return Stands(back=back)
            if step.backwards:
                task.journal.note(
                    f"{step.after.name} made the good branch faster, but {back.after.name} brings "
                    "the ends level in that."
                )
            return Reversed(back, hop.comes_first)
        # Where its lines went and the speed stayed, something else keeps up a slowdown's cost.
        # A fix, though, is not missing from an end that has it.
        is_kept_up = found and found.verdict == "no_regression" and not step.backwards
        if hop.is_exact and not (hop.is_relanded or is_kept_up):
            doubt = Doubted(
                f"The speed changes at {step.after.name}, but both ends are the same in its lines, "
                f"and no change back could be measured at {hop.sides[1][:10]}. So no commit is "
                "blamed for that."
            )
    return doubt


def _hops(task: Task, gap: Gap, step: Step) -> Iterator[_Hop]:
    repo, route, (near, far) = task.project.repo, gap.route(), step.sides
    onward, back = route[route.index(far) :], route[route.index(near) :: -1]
    if loss := undoing.loss(repo, near, far, onward[1:]):
        yield _Hop((onward[loss.index], onward[loss.index + 1]), loss.reverted)
    elif (
        not step.backwards and (at := undoing.interruption(repo, near, far, onward[1:])) is not None
    ):
        yield _Hop((onward[at], onward[at + 1]), True, is_relanded=True)
    if (loss := undoing.loss(repo, far, near, back[1:])) and loss.reverted:
        yield _Hop((back[loss.index + 1], back[loss.index]), True, comes_first=True)
    for twin in copies.twins(repo, step.commit, onward) if step.backwards and step.commit else ():
        yield _Hop((onward[onward.index(twin) - 1], twin), False)


def _measured(task: Task, gap: Gap, step: Step, hop: _Hop) -> Findings | None:
    """On the builds of the line that has the hop. None if its sides can't be run."""
    holder = gap.holder(hop.sides)
    if not (holder and holder.line) or holder.line.source.skipped().intersection(hop.sides):
        return None
    backwards = task.project.repo.is_ancestor(*hop.sides[::-1])
    step = replace(at_the_tip(step), source=holder.line.source)
    revs = hop.sides[:: -1 if backwards else 1]
    old, new = (like(step.after, step.source.candidate(rev)) for rev in revs)
    new, title = replace(new, parent=old.rev), f"Where the lines of {step.after.name} go"
    with suppress(EndFails):
        # Lines are mostly just rewritten, and one build shows that.
        if not (hop.is_exact or step.backwards) and (
            _still_shows(task, step, title, new)
            or not compare(task, step, title, [step.after, new], back=True).steps
        ):
            return Findings("no_regression")
        found = compare(task, step, title, [old, new], back=backwards == step.backwards)
        return replace(found, steps=[replace(one, backwards=backwards) for one in found.steps])
    return None


def _still_shows(task: Task, step: Step, title: str, later: Candidate) -> bool:
    if size(step.change) < sprint.PLAIN:
        return False
    return min(glanced(task, step, title, [step.before, later])) > 1 - sprint.NEAR
