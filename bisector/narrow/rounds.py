"""Several arms measured against one another in rounds, with no search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bisector.candidates.source import Source
from bisector.core.events import Run
from bisector.measure.measurer import Arm
from bisector.measure.turns import Unpaired
from bisector.narrow import choosing
from bisector.narrow.survey import Surveyor
from bisector.narrow.task import EndFails, Task
from bisector.strategy import Change, ratio, shuffled


@dataclass
class Rounds:
    """Arms are known by their positions, and their runs are journalled under `stage`."""

    task: Task
    source: Source
    stage: str
    arms: Sequence[Arm]
    dropped: set[int] = field(default_factory=set)  # that get no more runs

    def runs(self, position: int) -> list[Run]:
        return self.task.journal.runs(self.stage, position)

    def works(self, position: int) -> bool:
        return any(run.value for run in self.runs(position))

    def play(self, number: int, rivals: Mapping[int, int]) -> None:
        """Round 0 is a whole run of each arm. Later, those in `rivals` may take turns with
        theirs."""
        positions = [at for at in range(len(self.arms)) if at not in self.dropped]
        # In order at first, so that the first arm settles how output is read.
        order = (
            [positions[at] for at in shuffled(len(positions), number, 0)] if number else positions
        )
        are_ours = all(arm.candidate.kind != "command" for arm in self.arms)
        for position in order:
            if any(run.status == "skipped" for run in self.runs(position)):
                continue
            may_pair = number and rivals and are_ours
            while (
                may_pair
                and position in rivals
                and self._owes_a_pair(position, rivals[position], number)
            ):
                self._pair((rivals[position], position))
            if (
                may_pair
                and position in (*rivals, *rivals.values())
                and self.task.measurer.takes_turns()
            ):
                continue
            if sum(not run.pair for run in self.runs(position)) <= number:
                self.whole(position)

    def _owes_a_pair(self, position: int, rival: int, number: int) -> bool:
        is_open = all(run.status != "skipped" for at in (position, rival) for run in self.runs(at))
        is_short = len(self._in_turns(position, rival)) < max(number, 2)  # as an interval needs
        return is_open and is_short and self.task.measurer.takes_turns()

    def _pair(self, positions: Sequence[int]) -> None:
        try:
            runs = self.task.measurer.measure_pair(self.source, [self.arms[at] for at in positions])
        except Unpaired as failure:
            if failure.side is not None:
                self.whole(positions[failure.side])
            return
        for position, run in zip(positions, runs, strict=True):
            self._record(position, run)

    def whole(self, position: int) -> None:
        task, (candidate, variant) = self.task, self.arms[position]
        if candidate.kind == "command":
            run = task.measurer.measure_outside(candidate)
        else:
            run = task.measurer.measure(self.source, candidate, variant)
        if run.value and choosing.is_open(task.journal):
            choosing.choose(
                Surveyor(task, self.source, (candidate, self.arms[-1].candidate), variant)
            )
            run = task.measurer.measure(self.source, candidate, variant)
        is_last = position == len(self.arms) - 1
        if run.status == "skipped" and is_last and not any(r.value for r in task.journal.of(Run)):
            raise EndFails(task, candidate, run)
        self._record(position, run)

    def _record(self, position: int, run: Run) -> None:
        candidate, variant = self.arms[position]
        self.task.record(self.stage, position, candidate, run, variant.label)

    def _in_turns(self, position: int, rival: int) -> list[tuple[Run, Run]]:
        theirs = {run.pair: run for run in self.runs(rival) if run.pair}
        return [(theirs[run.pair], run) for run in self.runs(position) if run.pair in theirs]

    def duels(self, position: int, rival: int) -> list[tuple[Run, Run]]:
        """The rival's and its own, side by side: from turns if it has had them, else by round."""
        whole = ([run for run in self.runs(at) if not run.pair] for at in (rival, position))
        both = self._in_turns(position, rival) if self.task.measurer.takes_turns() else []
        return both or list(zip(*whole, strict=False))

    def is_level_only_in_turns(self, rivals: Mapping[int, int]) -> bool:
        """If turns told no two arms apart, the last two are held against whole runs."""
        paired = [pair for pair in rivals.items() if self._in_turns(*pair)]
        changes = filter(None, (self.change(*pair) for pair in paired))
        if any(abs(change.change) >= self.task.request.min_change for change in changes):
            return False
        if not (paired and self.task.measurer.takes_turns()):
            return False
        return not self.task.measurer.bears_out(
            self.source, [self.arms[at] for at in paired[-1][::-1]]
        )

    def figures(self, position: int, rival: int) -> list[tuple[float, float]]:
        both = self.duels(position, rival)
        return [(old.value, new.value) for old, new in both if old.value and new.value]

    def change(self, position: int, rival: int) -> Change | None:
        if len(both := self.figures(position, rival)) < 2:
            return None
        before, after = zip(*both, strict=True)
        return ratio(before, after, self.task.request.confidence)
