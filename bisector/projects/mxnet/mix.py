"""The shortcut `mix`: each commit's Python on a library that is ready."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisector.builds.recipe import Recipe
from bisector.builds.toolchain import Toolchain
from bisector.candidates.compiled import BuildOrder, BuildRecord
from bisector.candidates.source import Broken, Candidate, Elsewhere, Install, Source
from bisector.candidates.standins import StandIns
from bisector.core.cache import digest
from bisector.history.paths import Rules
from bisector.projects.mxnet.commits import Guess, MxnetCommits
from bisector.projects.mxnet.facts import FACTS
from bisector.projects.mxnet.recipe import LibraryRecipe


class Mixable(MxnetCommits, StandIns):
    """Real builds that offer the shortcut."""

    def mixed(self, lender: Source, library: Candidate) -> Source | None:
        request = self.context.request
        # A command or a program may use the tree's headers and scripts, and a patch may touch both.
        if request.build or request.run or request.patch or self.context.needs_compiler:
            return None
        pythons = {self.repo.git.maybe("rev-parse", f"{rev}:python") for rev in self._tips}
        return MixedCommits(self, lender, library) if len(pythons) > 1 else None

    def differ_in_python_alone(self, stand_in: Source, pair: Sequence[Candidate]) -> bool:
        if not isinstance(stand_in, MixedCommits):
            return False
        revs = pair[1].parent or pair[0].rev, pair[1].blame or pair[1].rev
        libraries = {self.group(self.candidate(rev)) for rev in revs}
        return len(libraries) == len({side.rev in stand_in.unmixed for side in pair}) == 1


class MixedCommits(Guess):
    """Each commit's Python on one ready library. One that won't run on it gets its own build."""

    def __init__(self, full: MxnetCommits, lender: Source, library: Candidate) -> None:
        super().__init__(full)
        self._lender, self._borrowed = lender, library
        self.unmixed: set[str] = set()
        python = tuple(FACTS["paths"]["python"])
        tops = {
            entry.path.partition("/")[0] for rev in self._tips for entry in self.repo.entries(rev)
        }
        others = tuple(f"{top}/*" for top in sorted(tops.difference(python)))
        pins = {
            e.path.rpartition("/")[2]
            for rev in self._tips
            for e in self.repo.entries(rev)
            if e.is_submodule
        }
        self.rules = Rules(
            python, self.rules.ignore, omitted=others, unneeded_submodules=frozenset(pins)
        )
        self.expected_seconds = 1.0

    @property
    def edition(self) -> tuple[str, ...]:
        return (*super().edition, f"on the library of {self._borrowed.name}")

    def settings(self) -> dict[tuple[str, ...], str]:
        return {}

    def is_built(self, candidate: Candidate) -> bool:
        return True

    def build_seconds(self, candidate: Candidate) -> float | None:
        return 0.0

    def group(self, candidate: Candidate) -> str:
        return digest(self.edition)

    def ready(self, candidate: Candidate) -> Install | Broken:
        if candidate.rev in self.unmixed:
            return self._full.ready(self._full.candidate(candidate.rev))
        lent = self._lender.ready(self._borrowed)
        if isinstance(lent, Broken):
            return lent
        self._lent = lent
        return super().ready(candidate)

    def adapt(self, candidate: Candidate, output: str) -> bool:
        if candidate.rev in self.unmixed:
            return self._full.adapt(candidate, output)
        if super().adapt(candidate, output):
            return True
        # The ends are the shortcut's own test, which must fail if they don't mix.
        if candidate.rev not in self._tips:
            self.unmixed.add(candidate.rev)
        return candidate.rev in self.unmixed

    def recipe(self, toolchain: Toolchain) -> Recipe:
        return LibraryRecipe()

    def prebuild(self, candidate: Candidate, elsewhere: Elsewhere) -> None:
        """There is nothing to build."""

    def _library(self, order: BuildOrder, tree: Path, key: str) -> tuple[Path, BuildRecord]:
        return Path(self._lent.env["MXBISECT_LIB"]), BuildRecord()

    def _linked(self, candidate: Candidate) -> list[Path]:
        return self._lent.prepend["LD_LIBRARY_PATH"][1:]

    def _install(self, candidate: Candidate, tree: Path, folder: Path) -> Install:
        own = super()._install(candidate, tree, folder)
        return replace(own, reads=[*own.reads, *self._lent.reads])
