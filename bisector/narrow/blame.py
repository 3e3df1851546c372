"""What must hold before a step is put on a revision. A check gives its cause of doubt, if any."""

from dataclasses import replace

from bisector.candidates.source import Candidate, like
from bisector.core.events import Unpatched
from bisector.narrow import benchmark, configuration
from bisector.narrow.findings import Step, agree, size
from bisector.narrow.stage import compare, remains
from bisector.narrow.task import EndFails, Task

# On a log scale. Two builds of the same code can differ by some percent, for good.
_SMALL = 0.11
_SMALL_BESIDE_ANOTHER = 0.29  # for a lesser step, which what runs leave in a tree can make up
_AGREES = 1.5  # the factor within which a second measurement of a step must fall


def _at(step: Step) -> str:
    return f"The speed changes by {step.change.change:+.0%} at {step.after.name}"


def of_our_making(task: Task, step: Step) -> str | None:
    """A step that comes from how we build or run the two sides."""
    if len({step.before.toolchain, *(candidate.toolchain for candidate in step.among)}) > 1:
        return f"{_at(step)} where the toolchain changes, so no commit is blamed for that."
    if not step.blamed:
        return "The ends differ in speed, yet not in anything that the workload loads."
    if why := configuration.changed_meaning(task, step):
        return f"{_at(step)}, but {why}, so no commit is blamed for that."
    return _uneven_patches(task, step) or _changed_benchmark(task, step)


def _uneven_patches(task: Task, step: Step) -> str | None:
    sides, events = (step.before, step.after), task.journal.of(Unpatched)
    before, after = ({event.patch for event in events if event.rev == side.rev} for side in sides)
    if not (uneven := frozenset(before ^ after)):
        return None
    names = " and ".join(sorted(uneven))
    if remains(task, step, f"Without {names}", [replace(side, without=uneven) for side in sides]):
        return None
    return (
        f"{_at(step)}, but {names} applies on one side of it only and may be the cause, so no "
        "commit is blamed for that."
    )


def _changed_benchmark(task: Task, step: Step) -> str | None:
    """Where the step changes a file that --run names, try one version of it on both sides."""
    if step.after.kind != "commit":
        return None
    old, new = step.before.rev, step.after.rev
    touched = set(task.project.repo.changed_paths(new, old)).difference(dict(step.after.pinned))
    on_both = touched.intersection(benchmark.named(task, old), benchmark.named(task, new))
    if not (files := sorted(on_both)):
        return None
    names, stays = benchmark.listed(files), None
    for rev in (new, old):
        if stays is None and (pinned := benchmark.version_at(task, rev, files)):
            pair = benchmark.pin([step.before, step.after], (*step.after.pinned, *pinned))
            stays = remains(task, step, f"With one version of {names}", pair)
    outcome = {
        True: "The step is there with one version of it on both sides too.",
        False: "With one version on both sides the step is gone, so the cause is in that file.",
        None: "No one version of it runs on both sides, so the cause may be in that file.",
    }[stays]
    said = f"{step.after.name} changes {names}, which --run names. {outcome}"
    own = [path for path in files if path not in task.request.paths]
    if not stays and own and all(map(benchmark.is_benchmark, files)):
        return f"{said} To blame the benchmark's own changes, name it with --paths."
    task.journal.note(said)
    return None


def real_pair(step: Step) -> list[Candidate]:
    """The commits on each side of the step, which ignored ones may have stood in for."""
    revs = step.among[0].parent or step.before.rev, step.after.blame or step.after.rev
    sides = zip((step.before, step.after), revs, strict=True)
    return [
        side if side.rev == rev else like(side, step.source.candidate(rev)) for side, rev in sides
    ]


def is_elsewhere(task: Task, step: Step) -> bool:
    """Whether the step is missing between the blamed commit and its real parent."""
    pair = real_pair(step)
    stood_in = [step.before.content, step.after.content] != [side.content for side in pair]
    if not stood_in or any(side.rev in step.source.skipped() for side in pair):
        return False
    stays = remains(task, step, f"{pair[1].name} against its parent", pair)
    if stays is None:
        task.journal.note(
            f"{pair[1].name} could not be set against its parent, only against {step.before.name}, "
            "which differs from that in ignored paths."
        )
    return stays is False


def of_chance(task: Task, step: Step) -> str | None:
    """A small step may lie in one build, and not in its code. So it must show on a second pair."""
    if size(step.change) >= (_SMALL if step.share > 1 / 2 else _SMALL_BESIDE_ANOTHER):
        return None
    pair = [replace(side, rebuild="again") for side in (step.before, step.after)]
    try:
        again = compare(task, step, f"{step.after.name} and its parent, built afresh", pair)
    except EndFails as error:
        return f"{_at(step)}, which is little enough to need a second build; but {error.cause}"
    if any(agree(found.change, step.change, _AGREES) for found in again.steps):
        return None
    second = f"by {again.ends.change:+.1%}" if again.ends else "by nothing that could be measured"
    return (
        f"{_at(step)}, but {second} when both sides are built afresh. Builds of the same code "
        "differ here, or runs leave something in their checkout, so no commit is blamed for that."
    )
