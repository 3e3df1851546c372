"""Where the time or the memory went, from runs that are never judged, and how builds differ."""

from dataclasses import replace
from pathlib import Path

from bisector.builds import environments
from bisector.candidates.source import Candidate, Install
from bisector.candidates.swaps import Swaps
from bisector.core.errors import Failure
from bisector.core.evidence import Gathered
from bisector.explain.sides import found_by, runs_beside, slower_operator
from bisector.narrow import profiling
from bisector.narrow.findings import Step
from bisector.narrow.profiling import BothSides
from bisector.narrow.task import Task
from bisector.profiles.allocations import course_of
from bisector.profiles.binaries import Binary, binaries, compare_binaries
from bisector.profiles.native import NAMELESS, file_of
from bisector.profiles.phases import compare_phases
from bisector.profiles.python import pointed_at
from bisector.profiles.rows import standing_out
from bisector.runners.base import Execute, Job

_MOST_HINTS = 20


def profile(task: Task, step: Step) -> Gathered:
    before, after = ([run.figures for run in runs] for runs in runs_beside(task, step))
    items = compare_phases(before, after, task.journal.metric.name)
    items += profiling.python(BothSides.of(task, step))
    hints = _hints(task, step, pointed_at(items, task.project.terms))
    task.introduce(hints)
    return Gathered(items, {"hints": hints})


def native(task: Task, step: Step) -> Gathered:
    """A stripped library has no names for its functions, but still has them for its operators."""
    items = profiling.native(BothSides.of(task, step))
    for item in items:
        is_nameless = any(row["name"].startswith(NAMELESS) for row in item["rows"][:2])
        if is_nameless and (operator := slower_operator(task, step)):
            item["summary"] += f" By the operators' own times, the change is in {operator}."
    return Gathered(items)


def kernels(task: Task, step: Step) -> Gathered:
    return Gathered(profiling.kernels(BothSides.of(task, step)))


def allocations(task: Task, step: Step) -> Gathered:
    less, more = runs_beside(task, step)[:: 1 if step.change.change > 0 else -1]
    curves = [run.memory for run in more if run.memory]
    base = max((run.value or 0 for run in less), default=0)
    course = course_of(curves[-1], base) if curves else ""
    return Gathered(profiling.allocations(BothSides.of(task, step), course))


def _hints(task: Task, step: Step, words: list[str]) -> list[str]:
    """A range's commits that touch what the profile points at, the best matches first."""
    project, revs = task.project, step.blamed
    is_swapped = isinstance(step.source, Swaps)
    if (
        is_swapped
        or not words
        or step.commit
        or step.cause == "packaging"
        or not project.origin.is_at_hand
    ):
        return []
    if step.after.kind == "wheel":
        try:
            revs = project.repo.line(
                *(project.commit_of(c.rev) for c in (step.before, step.after))
            )[1:]
        except Failure:  # the clone doesn't reach these releases
            return []
    scores = {}
    for rev in revs:
        paths = "\n".join(project.repo.changed_paths(rev)).lower()
        scores[rev] = [word in paths for word in words]
    touching = [rev for rev in scores if any(scores[rev])]
    return sorted(touching, key=scores.__getitem__, reverse=True)[:_MOST_HINTS]


def is_of_wheels(_: Task, step: Step) -> bool:
    return step.after.kind == "wheel" and step.source.is_native(step.after)


def features(task: Task, step: Step) -> Gathered:
    """As the project describes its builds; or else by what their compiled files say."""

    def describe(job: Job, execute: Execute, _: Path) -> str:
        return execute(replace(job, argv=["python", "-B", str(task.project.describer)])).output

    if task.project.describer:
        outputs = BothSides.of(task, step).each("features", describe)
        return Gathered(task.project.compare_builds(*outputs))
    before, after = (_binaries(step, side) for side in (step.before, step.after))
    samples = found_by(task, step, "native")
    moved = standing_out(samples["rows"], []) if samples else []
    slower = [file_of(row["name"]) for row in moved]
    return compare_binaries(before, after, slower) if before or after else Gathered()


def _binaries(step: Step, candidate: Candidate) -> dict[str, Binary]:
    install, package = step.source.ready(candidate), step.package or step.source.package
    if not (isinstance(install, Install) and package and "VIRTUAL_ENV" in install.env):
        return {}
    with step.source.placed(install):
        return binaries(environments.files_of(Path(install.env["VIRTUAL_ENV"]), [package]))
