"""What the journal has of one culprit."""

from bisector.core.events import Concluded, Explained, Run
from bisector.core.evidence import Evidence
from bisector.narrow import profiling
from bisector.narrow.findings import Step
from bisector.narrow.task import Task
from bisector.profiles.rows import standing_out


def runs_beside(task: Task, step: Step) -> list[list[Run]]:
    """The search's own, just before it and just after."""
    positions = (step.position - 1, step.position + len(step.among) - 1)
    return [[run for run in task.journal.runs(step.stage, at) if run.value] for at in positions]


def found_by(task: Task, step: Step, name: str) -> Evidence | None:
    events = [event for event in task.journal.of(Explained) if event.culprit == step.blamed[-1]]
    return next((i for e in reversed(events) for i in e.items if i["step"] == name), None)


def slower_operator(task: Task, step: Step) -> str | None:
    """The one that stands out in the profile, which is made now if it wasn't asked for."""
    items = [found_by(task, step, name) for name in ("operators", "functions")]
    if task.project.wait and not any(items):
        items = [*profiling.python(profiling.BothSides.of(task, step))]
    rows = {item["step"]: item["rows"] for item in items if item}
    moved = standing_out(rows.get("operators", []), rows.get("functions", []))
    return moved[0]["name"] if moved else None


def number_of(task: Task, step: Step) -> int:
    """Its place in the report, from 1."""
    blamed = [culprit.first_bad for culprit in task.journal.of(Concluded)[-1].culprits]
    return blamed.index(step.blamed[-1]) + 1
