"""The interface through which runs are made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from bisector.candidates.source import Candidate, Source
from bisector.core.events import Run
from bisector.runners.base import Execute, Finished, Job


@dataclass(frozen=True)
class Variant:
    """One way to run the workload, on top of the request's own parameters and variables."""

    data: str = "dummy"
    params: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    label: str = ""


class Arm(NamedTuple):
    """A candidate, run in one way."""

    candidate: Candidate
    variant: Variant


@dataclass(frozen=True)
class Trace:
    """A run's figure, and the files that it took from elsewhere though the tree has its own."""

    value: float | None
    borrowed: dict[str, str] = field(default_factory=dict)  # own path to the one used


@dataclass(frozen=True)
class Probed:
    """How a run for evidence ended. `figures` has the judged one first; none if it gave none."""

    done: Finished
    figures: dict[str, float]


class Measurer(Protocol):
    """A candidate's own fault comes back as a skipped Run, and the machine's as an exception."""

    def measure(self, source: Source, candidate: Candidate, variant: Variant) -> Run:
        """One run to be judged, built first if need be. The first one journals a FirstReading."""

    def only(self, names: Sequence[str]) -> "Measurer | None":
        """One that runs just these benchmarks of a suite; None where the tool has no filter.

        Its runs may have others too. Where a filter loses one, a whole run is made instead.
        """

    def takes_turns(self) -> bool:
        """Whether `measure_pair` may be used now. That is known only after a first run."""

    def measure_pair(self, source: Source, arms: Sequence[Arm]) -> list[Run]:
        """Two runs that took turns. On Unpaired, make a whole run of the side that it names."""

    def bears_out(self, source: Source, arms: Sequence[Arm]) -> bool:
        """Whether whole runs too find the second no slower than the first, as turns have.

        If they don't, turns are given up."""

    def probe(
        self,
        source: Source,
        candidate: Candidate,
        variant: Variant,
        around: Callable[[Job, Execute], object],
    ) -> Probed:
        """One whole run for evidence, never judged. `around` executes the workload's job as it sees
        fit, while the build is in place. The first job that it executes is the run."""

    def trace(self, source: Source, candidate: Candidate, variant: Variant) -> Trace:
        """One attempt at a run for a check. It isn't journalled, and may well fail."""

    def forget(self, source: Source, candidate: Candidate) -> None:
        """Try this candidate anew the next time, if it failed."""

    def measure_outside(self, command: Candidate) -> Run:
        """One run of the user's own command, in their own environment."""
