"""What all of a search's environments share, and what each of them gets."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from bisector.builds import environments
from bisector.builds.environments import PYTHON, Installer, Pins, version_in
from bisector.builds.index.dating import PYTHONS, Day, days_of, minor
from bisector.builds.requirements import Need, Needs
from bisector.builds.workshop import Workshop
from bisector.candidates.source import Install
from bisector.core.cache import digest
from bisector.core.context import Context
from bisector.core.errors import UserError
from bisector.projects.package import interpreter
from bisector.projects.package.interpreter import Interpreter
from bisector.projects.package.ways import Way

_NO_SETUPTOOLS = PYTHONS["3.12"]  # until then every environment had it, so few declared it


@dataclass(frozen=True)
class Setting:
    """Nothing is installed or resolved until it is asked for."""

    context: Context
    workshop: Workshop
    way: Way
    needs: Needs  # besides the package
    package: str = ""
    ends: Sequence[Version] = ()
    may_be_ours: bool = True  # the Python
    is_fixed: bool = False  # all that it needs is installed as given, whatever it declares
    _pins: dict[Version, dict[str, str]] = field(default_factory=dict, init=False)

    def around(self, package: str, pins: Pins) -> "Setting":
        """For one package, with all the rest of an environment as it is."""
        rest = [Need(name, line) for name, line in pins.items() if name not in (package, PYTHON)]
        own = version_in(pins.get(package, ""))
        ends = [own] if own else []
        return replace(
            self.under(pins), needs=Needs(rest), package=package, ends=ends, is_fixed=True
        )

    def under(self, pins: Pins) -> "Setting":
        """With the Python that these name. Pythons that are compared all come from one maker."""
        if PYTHON not in pins:
            return self
        python = pins[PYTHON].partition("==")[2]
        return replace(self, way=self.way._replace(python=python), may_be_ours=False)

    @cached_property
    def identity(self) -> str:
        return digest(self.way, [one.line for one in self.needs.items])

    @cached_property
    def python(self) -> Interpreter:
        if Version(self.way.python) < Version(oldest := next(iter(PYTHONS))):
            raise UserError(
                f"Packages can be searched under Python {oldest} and later, and not under "
                f"{self.way.python}. Choose another with --python."
            )
        may_be_ours = self.may_be_ours and self.workshop.is_local
        return interpreter.obtain(self.context, self.way.python, may_be_ours)

    def installer(self, day: Day | None) -> Installer:
        day, python = day if self.way.is_dated else None, self.python
        return Installer(self.workshop, python.executable, python.version, day, self.needs.formats)

    def install(self, env: Path) -> Install:
        prefix = self.python.prefix
        prepend = {"PATH": [env / "bin"], "LD_LIBRARY_PATH": [prefix / "runtime"] if prefix else []}
        variables = {"VIRTUAL_ENV": str(env), "PYTHONNOUSERSITE": "1"}
        return Install(
            variables, {k: v for k, v in prepend.items() if v}, [env, *filter(None, [prefix])]
        )

    def others(self, day: Day | None) -> list[str]:
        """What an environment of that day has besides the package."""
        lines = [one.line for one in self.needs.items]
        is_then = bool(self.way.is_dated and day and day < _NO_SETUPTOOLS)
        if (
            (is_then or self.way.dependencies == "declared")
            and PYTHONS.get(minor(self.way.python), Day.max) < _NO_SETUPTOOLS
            and "setuptools" not in (self.package, *(one.name for one in self.needs.items))
            and self.workshop.index.versions("setuptools")
        ):
            lines.append("setuptools" if is_then else "setuptools<58")
        return lines

    @property
    def limits(self) -> list[str]:
        return [one.line for one in self.needs.constraints if one.name != self.package]

    @property
    def forced(self) -> list[str]:
        return [one.line for one in self.needs.items] if self.is_fixed else []

    def day_of(self, version: Version) -> Day | None:
        return days_of(self.workshop.index.files(self.package, version)).get(version)

    def pins_of(self, version: Version) -> dict[str, str]:
        """All that a release is installed with, and itself."""
        if version not in self._pins:
            self._pins.setdefault(version, self._resolve(version))
        return self._pins[version]

    def _resolve(self, version: Version) -> dict[str, str]:
        preferred = self._declared(version) if self.way.dependencies == "declared" else {}
        # What is there from the older end on stays, so that it makes no step of its own.
        others = self.others(self.day_of(min([version, *self.ends])))
        installer, own = self.installer(self.day_of(version)), f"{self.package}=={version}"
        forced = [own, *self.forced] if self.is_fixed else []  # the others may ask for one release
        return installer.resolve([own, *others], preferred, forced, self.limits)

    def _declared(self, version: Version) -> Pins:
        """The oldest release of each dependency for which it names a lower bound."""
        with self.context.cache.slot() as folder:
            own = {self.package: f"{self.package}=={version}"}
            self.installer(None).create(folder / "env", own)
            about = environments.metadata_of(folder / "env", self.package)
        found = dict[str, str]()
        for line in about.get_all("Requires-Dist", []):
            with suppress(InvalidRequirement):
                name, bounds = canonicalize_name((one := Requirement(line)).name), one.specifier
                is_bound = any(bound.operator in (">=", ">", "~=") for bound in bounds)
                if is_bound and "extra" not in str(one.marker):
                    for oldest in list(bounds.filter(self.workshop.index.versions(name)))[:1]:
                        found.setdefault(name, f"{name}=={oldest}")
        return found
