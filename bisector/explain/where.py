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
from bisector.narrow.lines import Regression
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


def profile(task: Task, culprit: Regression) -> Gathered:
    before, after = ([run.figures for run in runs] for runs in runs_beside(task, culprit))
    items = compare_phases(before, after, task.metric.name)
    items += profiling.python(BothSides.of(task, culprit))
    hints = _hints(task, culprit, pointed_at(items, task.project.terms))
    task.introduce(hints)
    return Gathered(items, {"hints": hints})


def native(task: Task, culprit: Regression) -> Gathered:
    """A stripped library has no names for its functions, but still has them for its operators."""
    items = profiling.native(BothSides.of(task, culprit))
    for item in items:
        is_nameless = any(row["name"].startswith(NAMELESS) for row in item["rows"][:2])
        if is_nameless and (operator := slower_operator(task, culprit)):
            item["summary"] += f" By the operators' own times, the change is in {operator}."
    return Gathered(items)


def kernels(task: Task, culprit: Regression) -> Gathered:
    return Gathered(profiling.kernels(BothSides.of(task, culprit)))


def allocations(task: Task, culprit: Regression) -> Gathered:
    less, more = runs_beside(task, culprit)[:: 1 if culprit.change.change > 0 else -1]
    curves = [run.memory for run in more if run.memory]
    base = max((run.value or 0 for run in less), default=0)
    course = course_of(curves[-1], base) if curves else ""
    return Gathered(profiling.allocations(BothSides.of(task, culprit), course))


def _hints(task: Task, culprit: Regression, words: list[str]) -> list[str]:
    """A range's commits that touch what the profile points at, the best matches first."""
    project, revs = task.project, culprit.blamed
    is_swapped = isinstance(culprit.source, Swaps)
    if (
        is_swapped
        or not words
        or culprit.commit
        or culprit.cause == "packaging"
        or not project.origin.is_at_hand
    ):
        return []
    if culprit.after.kind == "wheel":
        try:
            revs = project.repo.line(
                *(project.commit_of(c.rev) for c in (culprit.before, culprit.after))
            )[1:]
        except Failure:  # the clone doesn't reach these releases
            return []
    scores = {}
    for rev in revs:
        paths = "\n".join(project.repo.changed_paths(rev)).lower()
        scores[rev] = [word in paths for word in words]
    touching = [rev for rev in scores if any(scores[rev])]
    return sorted(touching, key=scores.__getitem__, reverse=True)[:_MOST_HINTS]


def is_of_wheels(_: Task, culprit: Regression) -> bool:
    return culprit.after.kind == "wheel" and culprit.source.is_native(culprit.after)


def features(task: Task, culprit: Regression) -> Gathered:
    """As the project describes its builds; or else by what their compiled files say."""

    def describe(job: Job, execute: Execute, _: Path) -> str:
        return execute(replace(job, argv=["python", "-B", str(task.project.describer)])).output

    if task.project.describer:
        outputs = BothSides.of(task, culprit).each("features", describe)
        return Gathered(task.project.compare_builds(*outputs))
    before, after = (_binaries(culprit, side) for side in (culprit.before, culprit.after))
    samples = found_by(task, culprit, "native")
    moved = standing_out(samples["rows"], []) if samples else []
    slower = [file_of(row["name"]) for row in moved]
    return compare_binaries(before, after, slower) if before or after else Gathered()


def _binaries(culprit: Regression, candidate: Candidate) -> dict[str, Binary]:
    install, package = culprit.source.ready(candidate), culprit.package or culprit.source.package
    if not (isinstance(install, Install) and package and "VIRTUAL_ENV" in install.env):
        return {}
    with culprit.source.placed(install):
        return binaries(environments.files_of(Path(install.env["VIRTUAL_ENV"]), [package]))
