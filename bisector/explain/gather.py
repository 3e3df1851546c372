"""Runs the steps of evidence. One that fails is reported as such, and the verdict stands."""

from collections.abc import Callable
from typing import NamedTuple

from bisector.core.errors import Cancelled
from bisector.core.events import Explained
from bisector.core.evidence import Gathered, evidence
from bisector.explain import experiments, imports, lines, reproducer, scaling, switches, where
from bisector.narrow import profiling
from bisector.narrow.findings import Step
from bisector.narrow.lean_first import on_lean_builds
from bisector.narrow.profiling import BothSides
from bisector.narrow.suite import Blamed
from bisector.narrow.task import EndFails, Task

_MOST_CULPRITS = 3
_BUILDING = ("submodule", "lines", "revert")  # these make commits of their own


class Inquiry(NamedTuple):
    """A step of evidence. If it applies, its purpose is said before it is begun."""

    name: str
    applies: Callable[[Task, Step], object]
    work: Callable[[Task, Step], Gathered]
    purpose: str = ""


def _is_memory(task: Task, step: Step) -> bool:
    return BothSides.of(task, step).is_memory


def _is_time(task: Task, step: Step) -> bool:
    return not _is_memory(task, step)


def _is_native(task: Task, step: Step) -> bool:
    return _is_time(task, step) and step.source.is_native(step.after)


def _uses_gpu(task: Task, step: Step) -> bool:
    return _is_time(task, step) and profiling.gpu_driver(task) is not None


def _is_one_commit(_: Task, step: Step) -> bool:
    return bool(step.commit)


# fmt: off
_FOR_EACH = (
    Inquiry("profile", _is_time, where.profile,
            "profiling both sides, to see where the time went"),
    Inquiry("native", _is_native, where.native,
            "sampling the compiled code, to name the function"),
    Inquiry("kernels", _uses_gpu, where.kernels,
            "tracing the GPU, to see which kernels changed and how long it is idle"),
    Inquiry("imports", imports.applies, imports.imports,
            "timing the imports, to see whether the time went there"),
    Inquiry("allocations", _is_memory, where.allocations,
            "tracing allocations, to see what holds the memory"),
    Inquiry("features", where.is_of_wheels, where.features,
            "comparing how the two wheels were built"),
    Inquiry("submodule", _is_one_commit, experiments.inside_submodule),
    Inquiry("lines", lines.applies, lines.lines,
            "looking for the lines of the commit that cause it"),
    Inquiry("revert", _is_one_commit, experiments.revert,
            "reverting it on the bad end, to see whether that undoes it"),
    Inquiry("scaling", scaling.applies, scaling.scaling,
            "comparing both sides at several sizes, to see how the cost grows"),
    Inquiry("reproducer", reproducer.applies, reproducer.reproducer,
            "cutting the workload down to the least that shows it"),
)
_FOR_THE_LARGEST = Inquiry("switches", switches.applies, switches.try_all,
                           "trying the usual switches on the bad end, in case one is a workaround")
# fmt: on


def explain(task: Task, culprits: list[Blamed]) -> None:
    """Each culprit's evidence is about the benchmark for which it was found."""
    largest = sorted(culprits, key=lambda one: -one.step.share)[:_MOST_CULPRITS]
    asked = [(one, inquiry, len(culprits) > 1) for one in largest for inquiry in _FOR_EACH]
    for one, inquiry, named in [*asked, (largest[0], _FOR_THE_LARGEST, False)]:
        with task.journal.judging(task.journal.chosen and one.metric.name):
            _gather(task.about(one.step.project), one.step, inquiry, named)


def _gather(task: Task, step: Step, inquiry: Inquiry, named: bool) -> None:
    culprit, name = step.blamed[-1], inquiry.name
    done = [(event.culprit, event.step) for event in task.journal.of(Explained) if not event.failed]
    if name not in task.request.evidence or (culprit, name) in done:
        return
    failed = False
    try:
        if not inquiry.applies(task, step):
            return
        if inquiry.purpose:
            task.progress.say(f"Evidence: {inquiry.purpose}.")
        result = inquiry.work(task, on_lean_builds(step) if name in _BUILDING else step)
    except Cancelled:
        raise
    except Exception as error:  # whatever went wrong here, hours of search must not be lost to it
        cause = error.cause if isinstance(error, EndFails) else str(error).partition("\n")[0]
        result, failed = Gathered([evidence(name, cause or repr(error), "failed")]), True
    for item in result.items if named else ():
        item["title"] += f" ({step.after.name})"
    task.journal.add(
        Explained(culprit, name, result.items, result.facts, failed or result.unfinished)
    )
