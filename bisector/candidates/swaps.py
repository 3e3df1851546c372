"""One candidate with other packages beside it, as a line of candidates of their own."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from bisector.candidates.source import Broken, Candidate, Install, Source
from bisector.core.cache import digest
from bisector.runners.base import Runner


class Swaps(Source):
    """`pins` has, for each rev, all the packages that `base` then gets."""

    kind = "wheel"
    expected_seconds = 3.0

    def __init__(
        self,
        source: Source,
        base: Candidate,
        pins: Mapping[str, Mapping[str, str]],
        package: str | None = None,
    ) -> None:
        super().__init__(source.context, source.choice)
        self.inner, self.base, self.pins, self.package = source, base, pins, package

    @cached_property
    def runner(self) -> Runner:
        return self.inner.runner

    @property
    def edition(self) -> tuple[str, ...]:
        return (*filter(None, self.inner.edition), self._digest, "")

    @cached_property
    def _digest(self) -> str:
        return digest(self.base.rev, self.pins)

    def candidate(self, rev: str) -> Candidate:
        return Candidate("wheel", rev, blame=rev)

    def line(self, revs: Sequence[str], every: bool = False) -> list[Candidate]:
        later = (replace(self.candidate(new), parent=old) for old, new in pairwise(revs))
        return [self.candidate(revs[0]), *later]

    def releases(self, old: str, new: str) -> list[Candidate]:
        return self.line(list(self.pins))

    def skipped(self) -> frozenset[str]:
        return frozenset()

    def ready(self, candidate: Candidate) -> Install | Broken:
        pins = tuple(sorted(self.pins[candidate.rev].items()))
        made = self.inner.ready(replace(self.base, pins=pins, spoiled_but=candidate.spoiled_but))
        return replace(made, events=())

    def group(self, candidate: Candidate) -> str:
        return digest(self.pins[candidate.rev])

    def is_built(self, candidate: Candidate) -> bool:
        return False

    def is_native(self, candidate: Candidate) -> bool:
        return self.inner.is_native(self.base)

    def placed(self, install: Install) -> AbstractContextManager[object]:
        return self.inner.placed(install)

    def reserved(self) -> AbstractContextManager[object]:
        return self.inner.reserved()

    def describe(self) -> dict[str, str]:
        return self.inner.describe()
