"""The contract of a source that can make its candidates more cheaply, as a guess at the real."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from bisector.candidates.source import Candidate, Source


class StandIns(ABC):
    """Each is None where it can't be had, or would save nothing."""

    @abstractmethod
    def mixed(
        self, lender: Source, library: Candidate, spares: Sequence[Candidate] = ()
    ) -> Source | None:
        """Its candidates' Python, all on the compiled half of that one, or else of a spare."""

    @abstractmethod
    def lean(self, operators: Collection[str], data: str = "") -> "Lean | None":
        """Its candidates with only what the workload needs, beginning with these operators.

        With none, it begins with those that the workload names. `data` is its iterator.
        """

    @abstractmethod
    def share_a_library(self, stand_in: Source, pair: Sequence[Candidate]) -> bool:
        """Whether that source is a mixed one, in which these two ran on the same library."""


class Lean(Source):
    """Builds of only what the workload needs, made in further quick ways that can be given up."""

    @abstractmethod
    def plainer(self) -> "Lean | None":
        """With fewer guesses; None if it only leaves files out."""

    @property
    @abstractmethod
    def awaits_samples(self) -> bool:
        """Whether it leaves code unoptimised that hasn't yet been seen to be idle."""

    @abstractmethod
    def cold_functions(self, candidate: Candidate) -> dict[str, str]:
        """Of one that has been made ready: the part of each unoptimised one, by mangled name."""

    @abstractmethod
    def optimising(self, parts: Collection[str] | None) -> "Lean":
        """As it is, but for the parts that samples show to be busy; with no samples, for all."""
