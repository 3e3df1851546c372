"""Released wheels as candidates."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from packaging.version import Version

from bisector.builds import listings
from bisector.builds.environments import PYTHON
from bisector.builds.index.dating import PYTHONS
from bisector.builds.toolchain import Toolchain
from bisector.candidates import wheels
from bisector.candidates.source import Candidate, Source, bridge
from bisector.core.context import Context
from bisector.core.errors import UserError
from bisector.runners.choice import RunnerChoice


class Releases(Source):
    """Those of one package, around the ones in `revs`. A project says how they are installed."""

    kind = "wheel"
    expected_seconds = 8.0
    package: str

    def __init__(
        self, context: Context, choice: RunnerChoice, package: str, versions: list[Version]
    ) -> None:
        super().__init__(context, choice)
        self.package = package
        self.revs = list(map(str, versions))
        self._span = str(min(versions)), str(max(versions))

    @abstractmethod
    def _toolchain(self, version: Version) -> Toolchain: ...

    @abstractmethod
    def listed(self) -> list[Version]:
        """All that may be searched, oldest first."""

    def candidate(self, rev: str) -> Candidate:
        return Candidate("wheel", rev, self._toolchain(Version(rev)), blame=rev)

    def line(self, revs: Sequence[str], every: bool = False) -> list[Candidate]:
        line = [self.candidate(rev) for rev in revs]
        line[1:] = [replace(c, parent=p.rev) for p, c in pairwise(line)]
        changes = [i for i, c in enumerate(line) if c.toolchain != line[0].toolchain]
        return bridge(line, changes[0], line[-1].toolchain) if changes else line

    def releases(self, old: str, new: str) -> list[Candidate]:
        return self.line(
            [str(v) for v in wheels.between(Version(old), Version(new), self.listed())]
        )

    def earlier(self, rev: str) -> list[str]:
        local = Version(rev).local
        line = wheels.between(Version(f"0+{local}" if local else "0"), Version(rev), self.listed())
        return [str(version) for version in line[-2:0:-1]]

    def skipped(self) -> frozenset[str]:
        request, revs = self.context.request, set[str]()
        for name in request.skip:
            old, dots, new = name.rpartition("..")
            line = [Version(candidate.rev) for candidate in self.releases(*self._span)]
            low, high = wheels.find(old, line), wheels.find(new, line)
            if high and (low or not dots):
                revs.update(str(v) for v in line if v == high or (low and low < v < high))
            elif request.builds == "wheels":
                raise UserError(f"--skip {name} isn't among the releases in this range.")
        return frozenset(revs)


def line_of(context: Context, name: str, first: Version, last: Version) -> list[Version]:
    """A package's releases from the one to the other, which may be the older."""
    if name == PYTHON:
        listed = [Version(python) for python in PYTHONS]
    else:
        listed = listings.index_of(context.request).versions(name)
    line = wheels.between(min(first, last), max(first, last), listed)
    return line if first < last else line[::-1]
