"""Checks on a step that is about to be blamed: does it come from the revision, or from us?"""

from dataclasses import replace
from itertools import pairwise

from bisector.candidates.source import like
from bisector.core.events import Unpatched
from bisector.narrow import benchmark
from bisector.narrow.again import compare, remains
from bisector.narrow.findings import Step, agree, size
from bisector.narrow.gaps import Doubted, Gap, Line, Stands
from bisector.narrow.task import EndFails, Task

# On a log scale. Two builds of the same code can differ by some percent, for good.
_SMALL = 0.11
_SMALL_BESIDE_ANOTHER = 0.29  # for a lesser step, which what runs leave in a tree can make up
_AGREES = 1.5  # the factor within which a second measurement of a step must fall


def doubted(task: Task, step: Step, but: str) -> Doubted:
    return Doubted(
        f"It gets {task.amount(step.change)} at {step.after.name}, but {but}, so no commit is "
        "blamed for that."
    )


def of_our_making(task: Task, gap: Gap, step: Step) -> Doubted | None:
    if any(candidate.toolchain != step.before.toolchain for candidate in step.among):
        return doubted(task, step, "that is where the toolchain changes")
    if not step.blamed:
        return Doubted("The ends differ in speed, yet not in anything that the workload loads.")
    return None


def of_packaging(task: Task, gap: Gap, step: Step) -> Stands | None:
    """Two releases differ, and a search of their commits found nothing."""
    if step.cause != "wheel" or not (gap.found and gap.line and gap.line.source.kind == "commit"):
        return None
    between = f"{step.before.name} and {step.after.name}"
    if gap.found.verdict != "no_regression" or gap.found.reason:
        task.journal.note(f"Source builds of the commits between {between} settled nothing more.")
    elif lacking := task.project.lacking_in_source(step.before.rev):
        task.journal.note(f"Source builds of {between} don't differ, but {lacking}")
    else:
        task.journal.note(f"Source builds of {between} don't differ: packaging is the cause.")
        return Stands(cause="packaging")
    return None


def of_a_patch(task: Task, gap: Gap, step: Step) -> Doubted | None:
    sides, events = (step.before, step.after), task.journal.of(Unpatched)
    before, after = ({event.patch for event in events if event.rev == side.rev} for side in sides)
    if not (uneven := frozenset(before ^ after)):
        return None
    names, pair = " and ".join(sorted(uneven)), [replace(side, without=uneven) for side in sides]
    if remains(task, step, f"Without {names}", pair) == "there":
        return None
    return doubted(task, step, f"{names} applies on one side of it only and may be the cause")


def of_the_benchmark(task: Task, gap: Gap, step: Step) -> None:
    """Where the step changes a file that --run names, say what one version of it shows."""
    if not (files := benchmark.changed_by(task, step)):
        return
    names, stays = benchmark.listed(files), "unrun"
    for rev in (step.after.rev, step.before.rev):
        if stays == "unrun" and (held := benchmark.version_at(task, rev, files)):
            pair = benchmark.pin([step.before, step.after], (*step.after.pinned, *held))
            stays = remains(task, step, f"With one version of {names}", pair)
    outcome = {
        "there": "The step is there with one version of it on both sides too.",
        "gone": "With one version on both sides the step is gone, so the cause is in that file.",
        "unsettled": "Runs with one version on both sides settled nothing, so it may be the cause.",
        "unrun": "No one version of it runs on both sides, so the cause may be in that file.",
    }[stays]
    task.journal.note(f"{step.after.name} changes {names}, which --run names. {outcome}")


def of_an_ignored_commit(task: Task, gap: Gap, step: Step) -> Doubted | Line | None:
    """Commits that were taken not to matter stood in for the two sides, so try the real ones."""
    if step.after.kind != "commit":
        return None
    source, sides = step.source, (step.before, step.after)
    pair = [
        side if side.rev == rev else like(side, source.candidate(rev))
        for side, rev in zip(sides, step.span, strict=True)
    ]
    stood_in = [side.content for side in sides] != [side.content for side in pair]
    if not stood_in or source.skipped().intersection(step.span):
        return None
    stays = remains(task, step, f"{pair[1].name} against its parent", pair)
    if stays == "unsettled":
        return doubted(task, step, "runs against its own parent neither show that nor rule it out")
    if stays == "unrun":
        task.journal.note(
            f"{pair[1].name} could not be set against its parent, only against {step.before.name}, "
            "which differs from that in ignored paths."
        )
    if stays != "gone":
        return None
    task.journal.note(
        f"{pair[1].name} is as fast as its parent, so a path that was taken not to matter does. "
        "The commits around it were searched with none left out."
    )
    start, stop = sorted(gap.on.revs.index(side.rev) for side in sides)
    revs = gap.on.revs[start : stop + 1]
    line = [like(step.after, source.candidate(rev)) for rev in revs[:: -1 if step.backwards else 1]]
    line[1:] = [replace(new, parent=old.rev) for old, new in pairwise(line)]
    return gap.on.finer("commits", "Commits that were ignored", revs, line, outer=step)


def of_chance(task: Task, gap: Gap, step: Step) -> Doubted | None:
    """A small step may lie in one build, and not in its code. So it must show on a second pair."""
    whole = gap.outwards()[-1].found
    is_main = not (whole and whole.ends) or size(step.change) > size(whole.ends) / 2
    if step.after.kind != "commit" or size(step.change) >= (
        _SMALL if is_main else _SMALL_BESIDE_ANOTHER
    ):
        return None
    pair = [replace(side, rebuild="again") for side in (step.before, step.after)]
    try:
        again = compare(task, step, f"{step.after.name} and its parent, built afresh", pair)
    except EndFails as error:
        return doubted(task, step, f"so small a step needs a second build, and {error.cause}")
    if any(agree(found.change, step.change, _AGREES) for found in again.steps):
        return None
    second = task.amount(again.ends) if again.ends else "no different"
    return doubted(
        task,
        step,
        f"{second} when both sides are built afresh. Builds of the same code differ here, or runs "
        "leave something in their checkout",
    )
