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
    def lean(self, operators: Collection[str]) -> Source | None:
        """Its candidates with only what the workload needs, beginning with these operators."""

    @abstractmethod
    def differ_in_python_alone(self, stand_in: Source, pair: Sequence[Candidate]) -> bool:
        """Whether these two share a library, and ran on one library in that stand-in too."""
