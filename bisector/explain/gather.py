"""Runs the steps of evidence. One that fails is reported as such, and the verdict stands."""

from collections.abc import Callable

from bisector.core.errors import Cancelled
from bisector.core.events import Explained
from bisector.core.evidence import Gathered, evidence
from bisector.explain import experiments, lines, switches, where
from bisector.narrow.findings import Step
from bisector.narrow.task import EndFails, Task
from bisector.reading.speed_units import SIZE

_FOR_EACH: dict[str, Callable[[Task, Step], Gathered]] = {
    "profile": where.profile,
    "native": where.native,
    "submodule": experiments.inside_submodule,
    "lines": lines.lines,
    "revert": experiments.revert,
    "features": where.features,
}
_MOST_CULPRITS = 3


def explain(task: Task, steps: list[Step]) -> None:
    largest = sorted(steps, key=lambda step: -step.share)[:_MOST_CULPRITS]
    for step in largest:
        for name, work in _FOR_EACH.items():
            _gather(task.about(step.project), step, name, work, named=len(steps) > 1)
    _gather(task.about(largest[0].project), largest[0], "switches", switches.try_all, named=False)


def _gather(
    task: Task, step: Step, name: str, work: Callable[[Task, Step], Gathered], named: bool
) -> None:
    culprit = step.blamed[-1]
    done = [(event.culprit, event.step) for event in task.journal.of(Explained) if not event.failed]
    is_about_time = name in ("profile", "native", "switches")
    if is_about_time and task.journal.metric.unit == SIZE.name:
        return
    if name not in task.request.evidence or (culprit, name) in done:
        return
    failed = False
    try:
        result = work(task, step)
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
