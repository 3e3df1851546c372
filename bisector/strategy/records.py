"""What goes into a search and what comes out of it."""

from dataclasses import dataclass, field
from typing import Literal

from bisector.core.records import Change, Verdict

Caveat = Literal["drifted", "timed_out"]
Question = Literal["ends", "where", "whether", "rise", "more"]  # what the next run is for


@dataclass(frozen=True)
class Settings:
    """How sure a verdict must be, the smallest drop worth chasing, and the user's fixed line."""

    confidence: float = 0.99
    min_change: float = 0.03
    threshold: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence < 1:
            raise ValueError(f"confidence must be from 0.5 to below 1, not {self.confidence}")
        if not 0 < self.min_change < 1:
            raise ValueError(f"min_change must be between 0 and 1, not {self.min_change}")
        if self.threshold is not None and not 0 < self.threshold < float("inf"):
            raise ValueError(f"threshold must be a positive number, not {self.threshold}")


@dataclass(frozen=True)
class Observation:
    """One run. Higher values are better; None is a skip, unless the run timed out."""

    index: int
    value: float | None
    at: float  # seconds on a clock that includes builds and pauses
    timed_out: bool = False


@dataclass(frozen=True)
class Costs:
    """What a build and a run take, and the groups that are in the cache already."""

    build_seconds: float
    run_seconds: float
    built: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Shift:
    """A change of speed from `last_good` to the last of `candidates`."""

    last_good: int
    candidates: list[int]
    change: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Culprit(Shift):
    """A confirmed step down, somewhere in `candidates`: one commit, or ones that can't be split."""

    confidence: float


@dataclass(frozen=True)
class Mended(Culprit):
    """A step down that is no reason for the bad end to be slow: a rise of its own size cancels it.

    The rise is somewhere in `mended_by`, which may come before the step or after it.
    """

    mended_by: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    """The verdict of a finished search, or what an unfinished one knows so far."""

    verdict: Verdict
    culprits: list[Culprit] = field(default_factory=list)
    ends: Change | None = None
    suspects: tuple[int, int] | None = None  # last known good, first known bad
    reason: str = ""
    runs_to_settle: int | None = None
    warnings: list[Caveat] = field(default_factory=list)
    mended: list[Mended] = field(default_factory=list)
    rises: list[Shift] = field(default_factory=list)  # which win back some of the culprits' drop
    slides: list[Shift] = field(default_factory=list)  # drops of many small steps
    drops: dict[int, float] = field(default_factory=dict)  # each build's from the first, as a log
