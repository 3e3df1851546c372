"""MXNet's commits made more cheaply than by a full build. Each is a guess at the real thing."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bisector.candidates.compiled import BuildOrder, BuildRecord
from bisector.candidates.source import Candidate, Source
from bisector.core.cache import digest
from bisector.projects.mxnet.commits import Guess, MxnetCommits
from bisector.projects.mxnet.facts import FACTS
from bisector.projects.mxnet.mix import Mixable
from bisector.projects.mxnet.operators import Operators
from bisector.projects.mxnet.recipe import LibraryRecipe

_WORTH_DROPPING = 0.25  # of the source files


class FullCommits(Mixable):
    """The real thing, which offers the shortcuts unless the user builds it in their own way."""

    def lean(self, operators: Collection[str]) -> Source | None:
        if self.context.request.build:
            return None
        files = [entry.path for entry in self.repo.entries(self._tips[-1])]
        sources = [path for path in files if path.startswith("src/") and path.endswith(".cc")]
        optional = [path for path in sources if path.startswith(tuple(FACTS["lean"]["folders"]))]
        is_worth_it = len(optional) - len(operators) > _WORTH_DROPPING * len(sources)
        return LeanCommits(self, operators) if is_worth_it else None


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
