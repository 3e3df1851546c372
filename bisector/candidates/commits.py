"""Commits as candidates: checked out, patched, and built once for each distinct content."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bisector.builds import conda
from bisector.builds.environments import Installer, NotInstallable, installed
from bisector.builds.pythons import Python
from bisector.builds.recipe import Recipe
from bisector.builds.toolchain import Toolchain
from bisector.candidates import copies
from bisector.candidates.listing import CommitLine
from bisector.candidates.source import Broken, Candidate, Elsewhere, Install
from bisector.core import machine
from bisector.core.cache import Entry, digest, remove
from bisector.core.context import Context
from bisector.core.events import Built, Configured, Event, Installed, Repinned, Unpatched
from bisector.core.files import read_text
from bisector.core.inputs import BuildInputs, InputsMoved, words
from bisector.core.output import first_error
from bisector.history import derive, pins
from bisector.history.checkout import Checkout, apply_patch, check_out_file
from bisector.history.paths import Rules
from bisector.history.submodules import LostPin, Submodules
from bisector.runners.choice import RunnerChoice

_SETTING = re.compile(r"(?:^|\s)(?:-D)?([A-Z][A-Z0-9_]{3,})(?::BOOL)?=(\w+)(?!\S)")
_LACKS_A_FILE = re.compile(r"No such file|No rule to make target|CMake Error")
_INSTALLS = re.compile(
    r"\bpip[\d.]*['\"]? (-\S+ )*(install|sync)"
    r"|setup\.py.* (install|develop)|uv sync|maturin develop"
)
_HOST_SETTINGS = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "RUSTFLAGS")


class Made(NamedTuple):
    """The tree to run in, the build's folder, and the record of both."""

    tree: Path
    folder: Path
    record: dict[str, Any]


class Commits(CommitLine):
    """Built by --build, if at all. A project overrides `_toolchain`, `_recipe` and `_install`."""

    def __init__(
        self,
        context: Context,
        choice: RunnerChoice,
        store: Submodules,
        rules: Rules,
        tools: Toolchain,
        tips: Sequence[str],
    ) -> None:
        super().__init__(context, choice, store.repo, rules, tools)
        self.submodules = store
        self._tips = tips  # the ends of what may be searched
        request = context.request
        self.expected_seconds = 60.0 if request.build else 0.5
        self._patches = [(f"--patch {Path(p).name}", Path(p).read_bytes()) for p in request.patch]
        self._picks = [self.repo.resolve(name) for name in request.cherry_pick]
        self._place = copies.Place(context.cache, context.progress)
        self._made: dict[Candidate, Entry] = {}
        self._recipes: dict[Toolchain, Recipe] = {}
        self._known_as: dict[Toolchain, str] = {}

    def build_seconds(self, candidate: Candidate) -> float | None:
        record = self.context.cache.entry("builds", self.group(candidate)).read()
        return None if record is None else float(record.get("seconds", 0.0))

    def recipe(self, toolchain: Toolchain) -> Recipe:
        if toolchain not in self._recipes:
            self._recipes[toolchain] = self._recipe(toolchain)
        return self._recipes[toolchain]

    def _recipe(self, toolchain: Toolchain) -> Recipe:
        request = self.context.request
        tools = self._pins(toolchain.build_specs()) if toolchain.gcc else ()
        if not request.build:
            return Recipe(tools=tools)
        python = self._pins(toolchain.python_specs()) if toolchain.python else ()
        tuning = {k: v for k, v in self.context.tuning.items() if not k.startswith("OMP_")}
        return Recipe(request.build, tools, python, tuning | request.build_option, self._installs())

    def _installs(self) -> bool:
        """Whether --build, or a script that it names, installs into a Python environment."""
        command = str(self.context.request.build)
        named = [*words(command), *(["Makefile"] if "make" in command.split() else [])]
        inside = (
            self.repo.file(self._tips[-1], word) or "" for word in named if word[:1] not in "-/"
        )
        outside = (
            read_text(Path(word))
            for word in named
            if word[:1] == "/" and word.endswith(".sh") and Path(word).is_file()
        )
        return any(map(_INSTALLS.search, (command, *inside, *outside)))

    def settings(self) -> dict[tuple[str, ...], str]:
        request = self.context.request
        given = dict(_SETTING.findall(request.build or "")) | request.build_option
        return {(name,): value for name, value in given.items()}

    def _pins(self, specs: list[str]) -> tuple[str, ...]:
        return tuple(conda.resolve(self.context.cache, specs))

    @cached_property
    def _named(self) -> BuildInputs:
        request, cache = self.context.request, self.context.cache
        commands = [request.build, *request.build_option.values()] if request.build else []
        return BuildInputs(cache, commands, None, self.repo.working_copy, request.build_option)

    def _surroundings(self, recipe: Recipe, toolchain: Toolchain) -> object:
        """All that a build depends on besides its recipe and its files."""
        around: list[object] = [self.runner.identity, self.repo.filters, self.rules.ignore]
        if recipe.compiles:  # which `-march=native` and its like look at
            around.append(machine.cpu_flags())
        if recipe.command is not None:
            around += [self._place.folder, self._named.keyed()]
            around.append(self.builder.inherited(recipe))
        if self.runner.name == "local" and recipe.compiles and not toolchain.gcc:
            around.append(_host_compiler())
        return around

    def _key(self, candidate: Candidate, patches: Iterable[bytes]) -> str:
        toolchain, content = candidate.toolchain, candidate.content
        assert content
        recipe = self.recipe(toolchain)
        if toolchain not in self._known_as:
            self._known_as[toolchain] = digest(
                asdict(recipe), self._surroundings(recipe, toolchain)
            )
        sources = content.whole if recipe.in_place else content.compiled
        patched = [hashlib.sha256(patch).hexdigest() for patch in patches]
        return digest(self._known_as[toolchain], sources, patched, candidate.rebuild)

    def group(self, candidate: Candidate) -> str:
        return self._key(candidate, self._to_apply(candidate).values())

    def _to_apply(self, candidate: Candidate) -> dict[int, bytes]:
        numbered = enumerate(self._patches)
        return {n: patch for n, (flag, patch) in numbered if flag not in candidate.without}

    def is_built(self, candidate: Candidate) -> bool:
        return self.context.cache.entry("builds", self.group(candidate)).record.exists()

    def forget(self, candidate: Candidate) -> None:
        entry = self._made.get(candidate) or self.context.cache.entry(
            "builds", self.group(candidate)
        )
        record = entry.read() or {}
        if record.get("error") or record.get("worker") or candidate.rebuild:
            self.context.cache.discard(entry)
            remove(self._copy_of(candidate))

    def placed(self, install: Install) -> AbstractContextManager[object]:
        assert install.copy
        return self._place.holding(install.copy)

    def reserved(self) -> AbstractContextManager[object]:
        return self._place.reserved()

    def prebuild(self, candidate: Candidate, elsewhere: Elsewhere) -> None:
        if self.recipe(candidate.toolchain).installs:
            return  # an environment can't be moved
        with suppress(LostPin):
            self._build(*self._picked(candidate)[:2], elsewhere)

    def ready(self, candidate: Candidate) -> Install | Broken:
        picked, rev, events = self._picked(candidate)
        try:
            made, repinned = self._build_with_any_pin(picked, rev)
        except LostPin as lost:
            return Broken("has a lost pin", str(lost), str(lost))
        record, tree, folder = made.record, made.tree, made.folder
        self._made[candidate] = Entry(folder)
        events += [Unpatched(self._patches[n][0], candidate.rev) for n in record["unpatched"]]
        events += [*repinned, *(Repinned(candidate.rev, *one) for one in record["stand-ins"])]
        if record["error"]:
            log = (folder / "build.log").read_text("utf-8")
            if record["doubtful"]:
                self.forget(candidate)
            return Broken("did not build", record["error"], log, events)
        if record.get("features"):
            events.append(Configured(candidate.rev, record["features"]))
        copy = self._copy(candidate, tree, folder)
        with self._place.holding(copy) as place:
            is_whole = tree.parent == folder or candidate.spoiled_but is not None
            if self.recipe(candidate.toolchain).installs:
                try:
                    events.append(self._with_pins(candidate, place / "env"))
                except NotInstallable as error:
                    return Broken("did not install", first_error(str(error)), str(error))
            install = self._install(candidate, place / "tree", place if is_whole else folder)
        moved = "worker" in record and bool(self.context.request.build)
        return replace(install, events=events, moved=moved, copy=copy)

    def _with_pins(self, candidate: Candidate, env: Path) -> Installed:
        if candidate.pins is not None:
            pins, installer = (
                dict(candidate.pins),
                Installer(self.context.cache, env / "bin/python"),
            )
            installer.put(env, pins, installed(env).keys() - pins.keys())
        return Installed(candidate.rev, installed(env))

    def _picked(self, candidate: Candidate) -> tuple[Candidate, str, list[Event]]:
        """With the cherry-picks: its content, its commit, and those that conflict."""
        rev, content, unpatched = candidate.rev, candidate.content, list[Event]()
        for pick in self._picks:
            flag = f"--cherry-pick {pick[:10]}"
            if flag not in candidate.without and not self.repo.is_ancestor(pick, candidate.rev):
                if picked := derive.cherry_pick(self.repo, rev, pick):
                    rev, content = picked, self.candidate(picked).content
                else:
                    unpatched.append(Unpatched(flag, candidate.rev))
        return replace(candidate, content=content), rev, unpatched

    def _build_with_any_pin(self, candidate: Candidate, rev: str) -> tuple[Made, list[Event]]:
        """For a lost pin the one before it stands in; or, if that doesn't build, the one after."""
        try:
            return self._build(candidate, rev, None), []
        except LostPin as lost:
            if (lost.path, lost.pin) not in {(e.path, e.hash) for e in self.repo.entries(rev)}:
                raise
            tips = [*self._tips, *filter(None, [self.repo.find("HEAD")])]
            near = pins.around(self.submodules, self.repo, candidate.rev, lost, tips)
            for pin in near.found:
                other = derive.repin(self.repo, rev, lost.path, pin)
                repinned = replace(candidate, content=self.candidate(other).content)
                made, events = self._build_with_any_pin(repinned, other)
                if not made.record["error"] or pin == near.found[-1]:
                    event = Repinned(candidate.rev, lost.path, lost.pin, pin, near.movers)
                    return made, [event, *events]
            raise

    def _copy_of(self, candidate: Candidate) -> Path:
        assert candidate.content
        files = candidate.content.whole, candidate.pinned, candidate.spoiled_but, candidate.pins
        return self.context.cache.copies / digest(self.group(candidate), *files)

    def _copy(self, candidate: Candidate, tree: Path, folder: Path) -> Path:
        """A folder that has the tree as `tree`, and whatever the build left beside it."""
        copy = self._copy_of(candidate)
        if copy.exists():
            return copy
        parts = {folder: copy} if tree.parent == folder else {tree: copy / "tree"}
        if candidate.spoiled_but is None:
            copies.copy(*parts.popitem())
        else:
            for original, target in {folder: copy, **parts}.items():
                copies.spoil(original, target, {tree / path for path in candidate.spoiled_but})
        for path, rev in candidate.pinned:
            if candidate.spoiled_but is None or path in candidate.spoiled_but:
                check_out_file(self.repo, rev, path, copy / "tree")
        return copy

    def _build(self, candidate: Candidate, rev: str, elsewhere: Elsewhere | None) -> Made:
        try:
            made = self._build_once(candidate, rev, elsewhere)
        except InputsMoved:
            self._known_as.clear()
            return self._build(candidate, rev, elsewhere)
        if made.record["left out"] and _LACKS_A_FILE.search(made.record["error"] or ""):
            # What it lacks may be in a submodule's own submodule. From now on all are written.
            self.rules = replace(self.rules, nested_submodules=("*",))
            self.context.cache.discard(Entry(made.folder))
            made = self._build_once(candidate, rev, elsewhere)
        return made

    def _build_once(self, candidate: Candidate, rev: str, elsewhere: Elsewhere | None) -> Made:
        cache, recipe = self.context.cache, self.recipe(candidate.toolchain)
        patches, rules = self._to_apply(candidate), self.rules

        def write(tree: Path) -> dict[str, Any]:
            self.context.progress.doing(f"Checking out {candidate.name}")
            (checkout := Checkout(self.repo, self.submodules, tree, rules)).write(rev)
            failed = [number for number, patch in patches.items() if not apply_patch(tree, patch)]
            lacks = {"left out": checkout.left_out, "stand-ins": checkout.stand_ins}
            return {"title": candidate.name, "unpatched": failed, **lacks}

        if recipe.in_place:

            def make(folder: Path) -> dict[str, Any]:
                tree = folder / "tree"
                return write(tree) | self._compile(candidate, recipe, tree, folder, elsewhere)

            folder, record = cache.obtain("builds", self.group(candidate), make)
            return Made(folder / "tree", folder, record)
        assert candidate.content
        files = self.group(candidate), candidate.content.whole, rules.omitted
        tree, written = cache.obtain("trees", digest(*files, rules.nested_submodules), write)
        applied = [patch for number, patch in patches.items() if number not in written["unpatched"]]
        key = self._key(candidate, applied)
        folder, record = self._library(candidate, recipe, tree, key, written, elsewhere)
        return Made(tree, folder, written | record)

    def _library(
        self,
        candidate: Candidate,
        recipe: Recipe,
        tree: Path,
        key: str,
        written: dict[str, Any],
        elsewhere: Elsewhere | None,
    ) -> tuple[Path, dict[str, Any]]:
        """What a recipe that doesn't build in place makes of a tree, and its record."""

        def make(folder: Path) -> dict[str, Any]:
            record = self._compile(candidate, recipe, tree, folder, elsewhere)
            return record | {"left out": written["left out"]}

        return self.context.cache.obtain("builds", key, make)

    def _compile(
        self,
        candidate: Candidate,
        recipe: Recipe,
        tree: Path,
        folder: Path,
        elsewhere: Elsewhere | None,
    ) -> dict[str, Any]:
        if not recipe.compiles:
            return {"error": None}
        if elsewhere:
            record = elsewhere(recipe, tree, folder)
        else:
            self.builder.tools(recipe)
            self.context.progress.doing(f"Building {candidate.name}")
            record = self._compile_here(recipe, tree, folder)
        self.context.on_build(Built(candidate.rev, "commit", round(record["seconds"], 3)))
        return {"title": candidate.name, **record}

    def _compile_here(self, recipe: Recipe, tree: Path, folder: Path) -> dict[str, Any]:
        if recipe.in_place:
            with self._place.holding(folder) as place, self._named.steady():
                return self.builder.build(recipe, place / "tree", place, self._object_folders)
        with self.context.cache.slot() as slot:
            shutil.copytree(tree, slot, symlinks=True, dirs_exist_ok=True)
            return self.builder.build(recipe, slot, folder, self._object_folders)

    @property
    def _object_folders(self) -> list[Path]:
        """Git needs these to work in a checkout, which only the user's own commands ask of it."""
        request = self.context.request
        folders = [*self.repo.object_folders, self.submodules.git.folder / "objects"]
        return folders if request.build or request.run else []

    def _python(self, candidate: Candidate) -> Python:
        return self.python(candidate.toolchain)

    def _install(self, candidate: Candidate, tree: Path, folder: Path) -> Install:
        toolchain = candidate.toolchain
        tools = self.builder.tools(self.recipe(toolchain))
        path, reads = tools.path[-1:], [folder, *tools.folders, *self._object_folders]
        env = {}
        if toolchain.python:
            python = self._python(candidate)
            env, reads = python.env, [*reads, *python.folders]
            path = [*(prefix / "bin" for prefix in python.folders), *path]
        imports = [] if self.context.request.run else [tree, *tree.glob("src")]
        if self.recipe(toolchain).installs:  # so the tree's own files must not hide what was built
            path, imports = [folder / "env/bin", *path], []
            env = {
                **env,
                "VIRTUAL_ENV": str(folder / "env"),
                "UV_PROJECT_ENVIRONMENT": str(folder / "env"),
            }
        prepend = {"PATH": path, "PYTHONPATH": imports}
        return Install(env, prepend, reads, tree, self.repo.working_copy)

    def describe(self) -> dict[str, str]:
        request = self.context.request
        return {
            "toolchain": self.toolchain.describe(),
            "build": request.build or "",
            "build options": " ".join(f"{k}={v}" for k, v in request.build_option.items()),
            "runner": self.choice.describe(),
        }


def _host_compiler() -> list[str | None]:
    compiler = shutil.which("cc")
    version = compiler and subprocess.run([compiler, "--version"], capture_output=True).stdout
    return [str(version), *map(os.environ.get, _HOST_SETTINGS)]
