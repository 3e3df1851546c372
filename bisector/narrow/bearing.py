"""Between a stage's terms and the strategy's, in which the faster end is first and high is good."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisector.candidates.source import Candidate, Source
from bisector.core.events import Run
from bisector.core.journal import Events
from bisector.measure.measurer import Variant
from bisector.narrow.findings import Findings, Step, flipped
from bisector.strategy import Change, Observation, Outcome, Shift


@dataclass(frozen=True)
class Bearing:
    """A position is in the order of the history, and an index in that of the search."""

    journal: Events
    stage: str
    source: Source
    line: Sequence[Candidate]
    variant: Variant
    faster: bool

    def turned(self, at: int) -> int:
        """The position of an index, or the index of a position."""
        return len(self.line) - 1 - at if self.faster else at

    def positions(self, indices: Sequence[int]) -> list[int]:
        return sorted(map(self.turned, indices))

    def weights(self, by_position: Sequence[float]) -> Sequence[float]:
        """Each is that of the step up to its candidate."""
        return [0, *by_position[:0:-1]] if self.faster else by_position

    def score(self, value: float | None) -> float | None:
        return value if not value or self.journal.metric.higher_is_better else 1 / value

    def observation(self, run: Run) -> Observation:
        timed_out = run.status == "timed_out"
        return Observation(self.turned(run.position), self.score(run.value), run.at, timed_out)

    def findings(self, outcome: Outcome) -> Findings:
        steps = [self._step(culprit, culprit.confidence) for culprit in outcome.culprits]
        rises = {rise.candidates[0]: self._step(rise) for rise in outcome.rises}
        mended = [
            replace(self._step(step, step.confidence), cancelled_by=rises[step.mended_by[0]])
            for step in outcome.mended
        ]
        return Findings(
            outcome.verdict,
            sorted(steps, key=lambda step: step.position),
            stage=self.stage,
            ends=self._change(outcome.ends),
            suspects=[self.line[at].rev for at in self.positions(outcome.suspects or ())],
            reason=outcome.reason,
            runs_to_settle=outcome.runs_to_settle,
            mended=mended,
            rises=list(rises.values()),
            slides=list(map(self._step, outcome.slides)),
            line=self.line,
            source=self.source,
        )

    def _change(self, found: Change | None) -> Change | None:
        """Into the metric's unit and the history's order."""
        if found and not self.journal.metric.higher_is_better:
            found = flipped(found)
        return flipped(found) if found and self.faster else found

    def _cost(self, position: int) -> float:
        """The time for a unit of work, or the bytes; 0 if no run gave a figure."""
        score = self.score(self.journal.median(self.stage, position))
        return 1 / score if score else 0.0

    def _step(self, shift: Shift, confidence: float = 0.0) -> Step:
        line, change = self.line, self._change(Change(shift.change, shift.interval))
        assert change
        low, high = self.positions((shift.last_good, shift.candidates[-1]))
        among = tuple(line[low + 1 : high + 1])
        where = (self.source, self.stage, self.variant, line[low], among, line[-1], low + 1)
        added = self._cost(self.turned(shift.last_good)) * abs(1 / max(1 + shift.change, 1e-12) - 1)
        return Step(*where, change, confidence, added, self._cost(len(line) - 1))
