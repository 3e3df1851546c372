"""What a run did, apart from how fast it did it."""

from typing import Literal

from msgspec import Struct

FaultKind = Literal["traceback", "signal", "status", "error"]
FEW_ERRORS = 10  # two sides that both have errors may differ by this many


class Work(Struct, omit_defaults=True):
    """As its output shows it. The names of its benchmarks are those of the run's figures."""

    # By kind: the exception, the signal, the exit status of a part of the command, or the line.
    faults: dict[FaultKind, str] = {}
    errors: dict[str, float] | None = None  # the counts that it printed; None in older journals
    repeats: dict[str, int] = {}  # by figure: how often it was printed, if more than once
    # These two are by the words of their line, in which # stands for the value.
    counts: dict[str, list[str]] = {}
    checksums: dict[str, list[str]] = {}
    # By figure: what its last digit is worth, if that is more of it than the least change.
    coarse: dict[str, float] = {}

    @property
    def hidden_crash(self) -> str | None:
        """The exception or signal, if a part of the command died of one and the rest went on."""
        cause = self.faults.get("traceback") or self.faults.get("signal")
        return cause if "status" in self.faults else None
