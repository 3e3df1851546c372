"""The runs of one stage: making them, and what follows when one fails."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bisector.candidates.source import Candidate, Source
from bisector.core.errors import MachineFault, UserError
from bisector.core.events import Run, Withdrawn
from bisector.core.records import KILLED
from bisector.measure.measurer import Arm, Variant
from bisector.measure.turns import Unpaired
from bisector.narrow import choosing, faults
from bisector.narrow.task import EndFails, Task

_LEFT_OUT = "left out with --skip"
_EASILY = 1.5  # a time limit must be this many times what the fast end needs


@dataclass
class Runs:
    """Candidates are known by their position on the line. `fast` is that of the fast end."""

    task: Task
    source: Source
    stage: str
    line: Sequence[Candidate]
    variant: Variant
    fast: int
    skipped: frozenset[str]
    is_check: bool  # an end that fails only ends the check

    def __post_init__(self) -> None:
        self._journal, self._measurer = self.task.journal, self.task.measurer

    def all(self) -> list[Run]:
        """Less those that timed out, if the user has since allowed more time."""
        limit, runs = self.task.request.timeout or 0, self._journal.runs(self.stage)
        return [
            run for run in runs if run.status != "timed_out" or run.reason or run.seconds >= limit
        ]

    def is_built(self, position: int) -> bool:
        candidate = self.line[position]
        return candidate.rev in self.skipped or self.source.is_built(candidate)

    def _skips(self) -> dict[int, Run]:
        return {run.position: run for run in self.all() if run.status == "skipped"}

    def _retried(self) -> set[int]:
        withdrawn = self._journal.of(Withdrawn)
        return {w.position for w in withdrawn if (w.stage, w.why) == (self.stage, "failed once")}

    def take_back_skips(self) -> None:
        """Those of a --skip that is no longer given, and with --retry all that failed."""
        for position, run in self._skips().items():
            if run.rev not in self.skipped and (run.reason == _LEFT_OUT or self.task.request.retry):
                self._journal.add(Withdrawn(self.stage, position, "asked"))

    def try_again(self, positions: set[int]) -> bool:
        """Gives each of these that failed one more try. False if none was due one."""
        failed = {at for at, run in self._skips().items() if run.reason != _LEFT_OUT}
        wanted = sorted(positions & failed - self._retried())
        for position in wanted:
            self._measurer.forget(self.source, self.line[position])
            self._journal.add(Withdrawn(self.stage, position, "failed once"))
            self.make(position)
        return bool(wanted)

    def make_pair(self, positions: Sequence[int]) -> None:
        """Where that fails, a whole run shows whose fault it is."""
        if left_out := [at for at in positions if self._without_running(at)]:
            self.make(left_out[0])
            return
        try:
            arms = [Arm(self.line[at], self.variant) for at in positions]
            runs = self._measurer.measure_pair(self.source, arms)
        except Unpaired as failure:
            if failure.side is not None:
                self.make(positions[failure.side])
            return
        for position, run in zip(positions, runs, strict=True):
            self.task.record(self.stage, position, self.line[position], run)

    def make(self, position: int) -> None:
        candidate = self.line[position]
        run = self._without_running(position) or self._measure(position)
        if run.value and choosing.is_open(self._journal):
            return  # it has shown that there are several figures, of which none is judged yet
        if run.status == "timed_out" and not self._journal.reading():
            late = f"it timed out after {run.seconds:.0f} s. Raise --timeout."
            raise EndFails(self.task, candidate, replace(run, reason="did not finish", error=late))
        if run.reason == KILLED and position == self.fast and self.is_check:
            raise EndFails(self.task, candidate, run)
        if run.reason == KILLED and position == self.fast:
            raise MachineFault(f"The better end, {candidate.name}, {KILLED} too; free some.")
        if run.reason in (KILLED, "did not run"):
            # If the fast end no longer runs either, the machine is at fault, and this raises.
            self.make(self.fast)
        elif run.status == "timed_out":
            self._check_limit(candidate, run)
        self.task.record(self.stage, position, candidate, run)

    def _is_end(self, position: int) -> bool:
        return position in (0, len(self.line) - 1)

    def _measure(self, position: int) -> Run:
        candidate = self.line[position]
        run = self._measurer.measure(self.source, candidate, self.variant)
        if run.reason == "did not build" and self._is_end(position):  # perhaps by chance
            self._measurer.forget(self.source, candidate)
            run = self._measurer.measure(self.source, candidate, self.variant)
        if run.status == "skipped" and self._is_end(position):
            self._measurer.forget(self.source, candidate)
            raise EndFails(self.task, candidate, run)
        return run

    def _without_running(self, position: int) -> Run | None:
        """A skip that the user asked for; or one where a build would only fail as another has."""
        candidate, runs = self.line[position], self.all()
        if self._is_end(position):
            return None
        if candidate.rev in self.skipped:
            return Run(candidate.rev, candidate.kind, "skipped", reason=_LEFT_OUT)
        failed = [run for run in runs if run.reason == "did not run" and run.kind == "commit"]
        if not (failed and self.task.request.shortcuts):
            return None
        if position in self._retried() or self.is_built(position):
            return None
        nearest = min(failed, key=lambda run: abs(run.position - position))
        texts = faults.marks(nearest, self._journal.text(nearest.log))
        working = list(dict.fromkeys(run.rev for run in runs if run.value))
        if not faults.shares_fault(
            self.task.project.repo, candidate.rev, nearest.rev, texts, working
        ):
            return None
        error = f"It has the lines at which {nearest.rev[:10]} fails: {nearest.error}"
        return replace(nearest, rev=candidate.rev, reason=faults.FORESEEN, error=error)

    def _check_limit(self, candidate: Candidate, run: Run) -> None:
        """A timeout says "slow" only if the fast end finishes easily."""
        fast = [one.seconds for one in self._journal.runs(self.stage, self.fast) if one.value]
        usual = statistics.median(fast) if fast else run.seconds
        if run.seconds < _EASILY * usual and self.is_check:
            raise EndFails(self.task, candidate, replace(run, reason="did not finish"))
        if run.seconds < _EASILY * usual:
            raise UserError(
                f"{candidate.name} timed out after {run.seconds:.3g} s, but the fast end needs "
                f"{usual:.3g} s itself, so that says little. Resume with a longer --timeout."
            )
