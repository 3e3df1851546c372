"""MXNet's commits as candidates: which paths matter, and what builds them."""

import bisect
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bisector.builds.pythons import Python
from bisector.builds.recipe import Recipe
from bisector.builds.toolchain import Toolchain
from bisector.candidates.commits import Commits
from bisector.candidates.source import Candidate, Install, bridge
from bisector.core.errors import StartOver
from bisector.history.paths import Rules
from bisector.history.settings import is_on
from bisector.projects.mxnet import facts
from bisector.projects.mxnet.bridge import bridge_files
from bisector.projects.mxnet.era import Era, version_of
from bisector.projects.mxnet.facts import FACTS, covers
from bisector.projects.mxnet.recipe import LIBRARY, LibraryRecipe, library_folder, switches, using
from bisector.runners.base import Runner

_PATHS = FACTS["paths"]


class MxnetCommits(Commits):
    """Built with the toolchain of their era; with two, if no one covers the whole line."""

    own_packages = FACTS["flavours"]

    def __init__(self, era: Era) -> None:
        self.era = era
        rules = _rules(era, self._switches())
        super().__init__(era.context, era.runner, era.submodules, rules, era.old, era.tips)
        self.expected_seconds = 600.0
        self.notes = list(era.notes)
        self._stray: dict[str, list[str]] = {}

    def _switches(self) -> dict[str, str]:
        return switches(self.era.system, self.era.cuda, self._has_opencv) | self.era.options

    @property
    def _has_opencv(self) -> bool:
        return self.era.opencv.asked or self.era.opencv.needed

    @property
    def edition(self) -> tuple[str, ...]:
        return (*self.era.implied, *(["OpenCV"] if self.era.opencv.needed else []))

    def implied(self) -> dict[str, str]:
        return self.era.implied

    def settings(self) -> dict[tuple[str, ...], str]:
        if self.context.request.build:
            return super().settings()
        ours = self._switches()
        # What we turn on ourselves is read in every era, or costs nothing, as the profiler does.
        told = (name for name in ours if name in self.era.options or not is_on(ours[name]))
        return {facts.spellings(name): ours[name] for name in told}

    def _fitted(self, toolchain: Toolchain) -> Toolchain:
        return toolchain if self._has_opencv else replace(toolchain, opencv="")

    def _toolchain(self, rev: str) -> Toolchain:
        is_new = self.toolchain != self.era.new and version_of(self.repo, rev) >= facts.reach(
            self.era.span[0]
        )
        return self._fitted(self.era.new if is_new else self.toolchain)

    def line(self, revs: Sequence[str], every: bool = False) -> list[Candidate]:
        line, last = super().line(revs, every), self._toolchain(revs[-1])
        if line[0].toolchain == last or last != self._fitted(self.era.new):
            return line
        at = bisect.bisect_left(line, True, lo=1, key=lambda c: self._toolchain(c.rev) == last)
        return bridge(line, at, last)

    def _recipe(self, toolchain: Toolchain) -> Recipe:
        on = [name for name, value in self.era.options.items() if is_on(value)]
        rows = (row for row in FACTS["downloads"] if covers(row, self.era.span[0]))
        downloads = any(row["option"] in on for row in rows)
        # The Makefile builds MKL-DNN with CMake.
        programs = ["cmake<4"] if "USE_MKLDNN" in on or self.context.request.build else []
        tools = self._pins([*toolchain.build_specs(), *programs, *(["curl"] if downloads else [])])
        if self.context.request.build:
            return replace(super()._recipe(toolchain), tools=tools)
        cuda, has_cudnn = self.era.cuda, is_on(self._switches()["USE_CUDNN"])
        return LibraryRecipe(
            tools=tools,
            toolkit=self._pins(cuda.specs()) if cuda and cuda.fetched else (),
            python=self._pins(toolchain.python_specs()) if toolchain.system == "cmake" else (),
            toolchain=replace(toolchain, python="", numpy=""),
            options=self.era.options,
            cuda=cuda,
            bridge=bridge_files(self.era.span, has_cudnn) if self.era.is_bridged else {},
            downloads=downloads,
        )

    def adapt(self, candidate: Candidate, output: str) -> bool:
        is_open = not (
            self._has_opencv or self.context.request.build or "USE_OPENCV" in self.era.options
        )
        if is_open and re.search(FACTS["lacks_opencv"], output):
            self.era.opencv.needed = True
            raise StartOver("The workload needs OpenCV, so the commits are built with it.")
        missing = re.search(r'mxnet/[^"]*", line \d+.*\n.*\n.*No module named .?(\w+)', output)
        added = self._stray.setdefault(candidate.rev, [])
        if missing and (package := FACTS["stray_imports"].get(missing[1])) not in (None, *added):
            added.append(package)
            return True
        return False

    def _python(self, candidate: Candidate) -> Python:
        return self.python(candidate.toolchain, self._stray.get(candidate.rev, ()))

    def _install(self, candidate: Candidate, tree: Path, folder: Path) -> Install:
        recipe, link = self.recipe(candidate.toolchain), tree / "lib" / LIBRARY
        if not recipe.in_place:
            link.parent.mkdir(exist_ok=True)
            staged = link.with_name(f".{os.getpid()}")
            staged.symlink_to(folder / LIBRARY)
            staged.replace(link)
        self._python(candidate).compile(tree / "python")
        library = library_folder(tree) if recipe.in_place else folder
        base = super()._install(candidate, tree, folder)
        base = replace(base, env=base.env | self.era.env)
        others = self._linked(candidate)
        return using(base, tree / "python/mxnet", library, tree / "include", others)

    def _linked(self, candidate: Candidate) -> list[Path]:
        """The folders of the libraries that libmxnet needs."""
        recipe = self.recipe(candidate.toolchain)
        tools = self.builder.tools(recipe)
        assert tools.prefix
        toolkit = [tools.folders[-1] / "lib"] if recipe.toolkit else []
        return [tools.prefix / ("lib" if candidate.toolchain.opencv else "runtime"), *toolkit]

    def describe(self) -> dict[str, str]:
        both = dict.fromkeys(self._fitted(t).describe() for t in (self.toolchain, self.era.new))
        cuda = self.era.cuda
        own = {"toolchain": " then ".join(both), "CUDA": cuda.describe() if cuda else ""}
        given = self.era.implied | self.context.request.build_option
        options = {"build options": " ".join(f"{name}={value}" for name, value in given.items())}
        return {**own, **super().describe(), **own, **options}  # first, and with the last word


def _rules(era: Era, options: Mapping[str, str]) -> Rules:
    """A folder that the user's commands mention may be loaded; their build may need anything."""
    request, system = era.context.request, era.system
    words = set(re.findall(r"[\w.-]+", f"{request.run or ''} {request.build or ''}"))
    mentioned = [path for path in _PATHS["ignored"] if path in words]
    optional = FACTS["optional_submodules"]
    rules = Rules(
        ignore=tuple(request.ignore),
        loaded=(*_PATHS["python"], *mentioned, *request.paths),
        common=tuple(_PATHS["common"]),
        unused=tuple(_PATHS["ignored"]),
        read=(*_PATHS["read"]["make"], *_PATHS["read"]["cmake"]),
    )
    if request.build:
        return replace(rules, optional_submodules=frozenset(optional))
    on = {system, *(name for name, value in options.items() if is_on(value))}
    unneeded = {name for name in optional if on.isdisjoint(optional[name])}
    if era.is_bridged:  # the toolkit's own Thrust works only with the toolkit's own CUB
        unneeded.update(FACTS["bridge"]["replaces"])
    idle = [path for name, paths in _PATHS["only_with"].items() if name not in on for path in paths]
    kept = {*_PATHS["visited"], *(path.partition("/")[0] for path in request.paths)}
    omitted = (f"{path}/*" for path in _PATHS["ignored"] if path not in kept and "*" not in path)
    return replace(
        rules,
        unused=(*rules.unused, *idle),
        read=rules.read if system == "cmake" else tuple(_PATHS["read"]["make"]),
        omitted=() if request.run else tuple(omitted),
        unneeded_submodules=frozenset(unneeded),
        nested_submodules=tuple(FACTS["nested_submodules"]),
        may_lack_nested=True,
    )


class Guess(MxnetCommits):
    """Another way to make the commits of `full`, which runs them at the same path."""

    def __init__(self, full: MxnetCommits) -> None:
        super().__init__(full.era)
        self._full, self._place = full, full._place

    @cached_property
    def runner(self) -> Runner:
        return self._full.runner
