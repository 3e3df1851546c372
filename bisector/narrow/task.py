"""What the stages and the steps of evidence work with."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from bisector.builds.environments import Pins
from bisector.candidates.source import Candidate, Source
from bisector.core.errors import UserError
from bisector.core.events import Described, Run, SetUp
from bisector.core.journal import Journal
from bisector.core.progress import Progress
from bisector.core.records import Change
from bisector.core.request import Request
from bisector.measure.measurer import Measurer
from bisector.projects.base import Project
from bisector.report.figures import amount, scaled

if TYPE_CHECKING:
    from bisector.cluster.client import Cluster


@dataclass(frozen=True)
class Task:
    """One command under way. It keeps no state but the journal's."""

    request: Request
    project: Project
    measurer: Measurer
    journal: Journal
    progress: Progress
    cluster: "Cluster | None" = None
    project_of: Callable[[str, Pins], Project] | None = None  # a package, beside these others

    def about(self, project: Project | None) -> "Task":
        return dataclasses.replace(self, project=project or self.project)

    def amount(self, change: Change) -> str:
        """31% slower"""
        return amount(msgspec.to_builtins(self.journal.metric), change.change)

    def record(
        self,
        stage: str,
        position: int,
        candidate: Candidate,
        run: Run,
        variant: str = "",
        quietly: bool = False,
    ) -> None:
        self.journal.add(replace(run, stage=stage, position=position, variant=variant))
        self.introduce([candidate.rev])
        if quietly:
            return self.progress.doing(f"Running {candidate.name}")
        if run.value and self.journal.reading():
            result = scaled(run.value, self.journal.metric.unit)
        elif run.status == "timed_out":
            result = run.reason or "timed out"
        else:
            result = f"skip, {run.reason}. {run.error}"
        self.progress.say(f"  {' '.join(filter(None, [candidate.name, variant]))}: {result}")

    def introduce(self, revs: Sequence[str]) -> None:
        """Journal the subjects and authors of those that are commits."""
        known = {rev for event in self.journal.of(Described) for rev in event.revisions}
        if new := [rev for rev in revs if rev not in known and re.fullmatch("[0-9a-f]{40,}", rev)]:
            repo = self.project.repo
            self.journal.add(Described(repo.describe(new, repo.url)))

    def describe(self, source: Source) -> None:
        facts = {name: value for name, value in source.describe().items() if value}
        self.journal.add_once(SetUp(toolchain=facts))
        for note in source.notes:
            self.journal.note(note)


class EndFails(UserError):
    """An end of the line can't be measured, so nothing on the line can be judged."""

    def __init__(self, task: Task, candidate: Candidate, run: Run) -> None:
        self.rev, self.reason = candidate.rev, run.reason
        self.cause = f"{candidate.name} {run.reason}: {run.error}"
        log = task.journal.out / run.log
        tail = "\n".join(task.journal.text(run.log).splitlines()[-15:])[-3000:]
        advice = ""
        if "No module named" in run.error:
            advice = "If the workload needs another package, list it in a file for --requirements. "
        super().__init__(f"The end {self.cause}\n\n{tail}\n\n{advice}The whole log is {log}")
