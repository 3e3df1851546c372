"""MXNet's commits made more cheaply than by a full build. Each is a guess at the real thing."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bisector.builds.recipe import Recipe
from bisector.builds.toolchain import Toolchain
from bisector.candidates.compiled import BuildOrder, BuildRecord
from bisector.candidates.source import Broken, Candidate, Elsewhere, Install, Source
from bisector.candidates.standins import StandIns
from bisector.core.cache import digest
from bisector.history.paths import Rules
from bisector.projects.mxnet.commits import MxnetCommits
from bisector.projects.mxnet.facts import FACTS
from bisector.projects.mxnet.operators import Operators
from bisector.projects.mxnet.recipe import LibraryRecipe
from bisector.runners.base import Runner

_WORTH_DROPPING = 0.25  # of the source files


class FullCommits(MxnetCommits, StandIns):
    """The real thing, which offers the shortcuts unless the user builds it in their own way."""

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

    def lean(self, operators: Collection[str]) -> Source | None:
        if self.context.request.build:
            return None
        files = [entry.path for entry in self.repo.entries(self._tips[-1])]
        sources = [path for path in files if path.startswith("src/") and path.endswith(".cc")]
        optional = [path for path in sources if path.startswith(tuple(FACTS["lean"]["folders"]))]
        is_worth_it = len(optional) - len(operators) > _WORTH_DROPPING * len(sources)
        return LeanCommits(self, operators) if is_worth_it else None


class Guess(MxnetCommits):
    """Another way to make the commits of `full`, which runs them at the same path."""

    def __init__(self, full: MxnetCommits) -> None:
        super().__init__(full.era)
        self._full, self._place = full, full._place

    @cached_property
    def runner(self) -> Runner:
        return self._full.runner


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


class LeanCommits(Guess):
    """Builds without the operator files that the workload hasn't been seen to need."""

    def __init__(self, full: MxnetCommits, operators: Collection[str]) -> None:
        super().__init__(full)
        request = self.context.request
        self._workload = digest(request.workload, request.run, request.param, request.args)
        self._names = {*operators, *(self.context.cache.remembered(f"lean-{self._workload}") or ())}
        self._trees: dict[str, tuple[Operators, str]] = {}  # by group, with the name of its set

    @property
    def edition(self) -> tuple[str, ...]:
        return (*super().edition, "lean")

    def is_built(self, candidate: Candidate) -> bool:
        return self.build_seconds(candidate) is not None

    def build_seconds(self, candidate: Candidate) -> float | None:
        key = self.group(candidate)
        kept = self.context.cache.remembered(f"lean-{digest(self._workload, key)}")
        record = self._record(digest(key, kept))
        return record.seconds if record else None

    def _library(self, order: BuildOrder, tree: Path, key: str) -> tuple[Path, BuildRecord]:
        """Each commit keeps the set with which it first worked, so that it stays in the cache."""
        candidate, recipe = order.candidate, order.recipe
        assert isinstance(recipe, LibraryRecipe)
        cache, operators = self.context.cache, Operators(tree)
        name = f"lean-{digest(self._workload, key)}"
        self._trees[self.group(candidate)] = operators, name
        if cache.remembered(name) is None:
            cache.remember(name, sorted(operators.files_for(self._names | operators.built_in())))
        while True:
            kept = cache.remembered(name) or []
            lean = replace(recipe, dropped=operators.dropped(kept))
            made = super()._library(order._replace(recipe=lean), tree, digest(key, kept))
            log = (made[0] / "build.log").read_text("utf-8")
            if not self._widen(
                candidate, "\n".join(line for line in log.splitlines() if "undefined" in line)
            ):
                return made

    def adapt(self, candidate: Candidate, output: str) -> bool:
        return self._widen(candidate, output) or super().adapt(candidate, output)

    def _widen(self, candidate: Candidate, output: str) -> bool:
        cache, (operators, name) = self.context.cache, self._trees[self.group(candidate)]
        kept = cache.remembered(name) or []
        if wanted := operators.asked_for(output, kept):
            self._names |= wanted
            cache.remember(f"lean-{self._workload}", sorted(self._names))
            cache.remember(name, sorted({*kept, *operators.files_for(self._names)}))
        return bool(wanted)

    def _copy_of(self, candidate: Candidate) -> Path:
        plain = super()._copy_of(candidate)
        return plain.with_name(f"{plain.name}-lean")
