"""Candidates that are each an environment of their own: releases, commits, or a list of
packages."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from bisector.builds import environments, index
from bisector.builds.builder import Builder
from bisector.builds.environments import Installer, NotInstallable, Pins
from bisector.builds.recipe import Recipe
from bisector.builds.toolchain import Toolchain
from bisector.candidates import copies
from bisector.candidates.commits import Commits
from bisector.candidates.releases import Releases
from bisector.candidates.source import Broken, Candidate, Install
from bisector.core.cache import digest, remove
from bisector.core.context import Context
from bisector.core.events import Built, Installed
from bisector.core.output import first_error
from bisector.history.paths import Rules
from bisector.history.submodules import Submodules
from bisector.projects.package.interpreter import Interpreter
from bisector.runners.choice import RunnerChoice
from bisector.runners.local import LocalRunner

_UNUSED = ("*.md", "*.rst", ".github", "changelog*", "doc", "docs")


@dataclass(frozen=True)
class Setting:
    """What all of a search's environments share."""

    python: Interpreter
    held: Pins  # each candidate gets these versions of what it needs, if it accepts them
    others: list[str]  # requirements besides the package

    def around(self, package: str, pins: Pins) -> "Setting":
        """For one package, with all the rest of an environment as it is."""
        return Setting(self.python, pins, [line for name, line in pins.items() if name != package])

    def install(self, env: Path) -> Install:
        prefix = self.python.prefix
        prepend = {"PATH": [env / "bin"], "LD_LIBRARY_PATH": [prefix / "runtime"] if prefix else []}
        variables = {"VIRTUAL_ENV": str(env), "PYTHONNOUSERSITE": "1"}
        return Install(
            variables, {k: v for k, v in prepend.items() if v}, [env, *filter(None, [prefix])]
        )


class PackageReleases(Releases):
    """Installed on the host, which may compile them. With no package, only `pins` are installed."""

    expected_seconds = 3.0

    def __init__(
        self,
        context: Context,
        choice: RunnerChoice,
        package: str,
        versions: list[Version],
        setting: Callable[[], Setting],
        python: str,
    ) -> None:
        super().__init__(context, choice, package, versions)
        self._setting, self._python = setting, python
        self._place = copies.Place(context.cache, context.progress)
        self._has_compiled_code = False

    def listed(self) -> list[Version]:
        return sorted({one.version for one in index.uploads(self.package) if not one.is_yanked})

    def _toolchain(self, version: Version) -> Toolchain:
        return Toolchain()

    def group(self, candidate: Candidate) -> str:
        return digest(candidate.rev, candidate.pins, candidate.spoiled_but)

    def is_built(self, candidate: Candidate) -> bool:
        return (self.context.cache.copies / self.group(candidate)).exists()

    def is_native(self, candidate: Candidate) -> bool:
        return self._has_compiled_code

    def forget(self, candidate: Candidate) -> None:
        remove(self.context.cache.copies / self.group(candidate))

    def placed(self, install: Install) -> AbstractContextManager[object]:
        assert install.copy
        return self._place.holding(install.copy)

    def reserved(self) -> AbstractContextManager[object]:
        return self._place.reserved()

    def ready(self, candidate: Candidate) -> Install | Broken:
        setting, is_new = self._setting(), not self.is_built(candidate)
        (copy := self.context.cache.copies / self.group(candidate)).mkdir(exist_ok=True)
        try:
            with self._place.holding(copy) as place:
                if is_new:
                    self._fill(place / "env", candidate, setting)
                pins = environments.installed(place / "env")
        except NotInstallable as error:
            remove(copy)
            return Broken("did not install", first_error(str(error)), str(error))
        pins.pop(self.package, None)
        return replace(
            setting.install(place / "env"), copy=copy, events=[Installed(candidate.rev, pins)]
        )

    def _fill(self, env: Path, candidate: Candidate, setting: Setting) -> None:
        began, installer = (
            time.monotonic(),
            Installer(self.context.cache, setting.python.executable),
        )
        self.context.progress.doing(
            f"Installing {self.package} {candidate.rev}" if self.package else "Installing"
        )
        own = {self.package: f"{self.package}=={candidate.rev}"} if self.package else {}
        if candidate.pins is None:
            pins = installer.resolve("\n".join([*own.values(), *setting.others]), setting.held)
        else:
            pins = dict(candidate.pins) | own
        installer.create(env, pins)
        files = [file for name in own or pins for file in environments.files_of(env, name)]
        self._has_compiled_code |= any(".so" in file.suffixes for file in files)
        if candidate.spoiled_but is not None:
            copies.spoil_in_place(files)
        else:
            self.context.on_build(Built(candidate.rev, "wheel", round(time.monotonic() - began, 3)))

    def describe(self) -> dict[str, str]:
        return {
            "packages": f"{self.package or 'as listed'}, under Python {self._python}",
            "runner": self.choice.describe(),
        }


@dataclass(frozen=True)
class _Installing(Recipe):
    """Its command makes the environment itself."""

    def script(self, tree: Path, tools: Path | None, jobs: int) -> str:
        return str(self.command)


class PackageCommits(Commits):
    """Installed on the host as releases are, and with the same dependencies where they can be."""

    def __init__(
        self,
        context: Context,
        choice: RunnerChoice,
        submodules: Submodules,
        revs: Sequence[str],
        package: str,
        setting: Setting,
    ) -> None:
        request = context.request
        unused = tuple(path for path in _UNUSED if path not in (request.run or ""))
        rules = Rules(only=tuple(request.paths), ignore=tuple(request.ignore), unused=unused)
        super().__init__(context, choice, submodules, rules, Toolchain(), revs)
        self.package, self._setting, self.expected_seconds = package, setting, 5.0

    @cached_property
    def builder(self) -> Builder:
        return replace(super().builder, runner=LocalRunner())

    def _recipe(self, toolchain: Toolchain) -> Recipe:
        installer = Installer(self.context.cache, self._setting.python.executable)
        held = {name: pin for name, pin in self._setting.held.items() if name != self.package}
        env = installer.variables | self.context.request.build_option
        return _Installing(installer.script(self._setting.others, held), env=env, installs=True)

    def _install(self, candidate: Candidate, tree: Path, folder: Path) -> Install:
        own = self._setting.install(folder / "env")
        # As with its releases, runs start in the user's folder and import what is installed.
        return replace(own, reads=[*own.reads, folder])

    def describe(self) -> dict[str, str]:
        python = f"{self.package}, under Python {self._setting.python.version}"
        return {"packages": python, "runner": self.choice.describe()}
