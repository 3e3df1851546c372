"""What every form of an environment comes to. No I/O."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisector.builds.requirements import Need, need
from bisector.core.errors import UserError

_INSTALLERS = {"pip", "pkg-resources", "uv"}  # lists have these, which no run uses
# Whether an extra or a group was chosen isn't recorded, so all are taken to have been.
_CHOICE = re.compile(
    r"""\bextra *[=!]= *['"][^'"]*['"]|['"][^'"]*['"] +(not +)?in +(extras|dependency_groups)"""
)


class Edge(NamedTuple):
    """In a lock file: one package needs another, where the marker holds."""

    parent: str
    child: str
    marker: str
    versions: str = ""  # which it accepts, where the lock file has several to choose from


@dataclass
class Listing:
    """A reader fills it in."""

    path: Path
    needs: list[Need] = field(default_factory=list)
    python: str = ""  # if it says which it had
    pythons: str = ""  # or which it is for, as specifiers
    edges: list[Edge] = field(default_factory=list)
    is_lock: bool = False  # which may have a package at several versions, the newest last
    editable: dict[str, str] = field(default_factory=dict)  # the versions that folders had then
    of_conda: set[str] = field(default_factory=set)  # names that the index may not have
    native: dict[str, str] = field(default_factory=dict)  # conda's that are no Python packages

    def pin(self, name: str, version: object, marker: str = "") -> None:
        self.add(f"{name}=={version}", marker)

    def add(self, text: str, marker: str = "") -> None:
        """Where it is only for some systems, a folder that it names needn't be on this one."""
        self.needs.append(
            replace(need(text + " ; os_name != ''" * bool(marker), self.path), marker=marker)
        )

    def add_editable(self, name: str, version: str, folder: str) -> None:
        self.add(f"{name} @ {folder}")
        self.editable[canonicalize_name(name)] = version

    def under(self, python: str) -> dict[str, Need]:
        """By plain name, what this machine installs of it under that Python."""
        try:
            left_out = _INSTALLERS | self._unneeded(python)
            choices = self.choices(python)
        except (ValueError, KeyError) as error:
            raise UserError(f"{self.path} has a marker that can't be read: {error}") from error
        for name, (first, *others) in choices.items():
            if others and not self.is_lock:
                raise UserError(
                    f"{self.path} lists {name} twice, as {first.text} and as {others[0].text}."
                )
        return {name: some[-1] for name, some in choices.items() if name not in left_out}

    def choices(self, python: str) -> dict[str, list[Need]]:
        """All that may be meant by each name."""
        found = defaultdict[str, dict[str, Need]](dict)
        for one in self.needs:
            if _holds(one.marker, python):
                found[one.name].setdefault(_without_extras(one), replace(one, marker=""))
        choices = {name: list(some.values()) for name, some in found.items()}
        for edge in self.edges:
            if len(some := choices.get(edge.child, [])) > 1 and _holds(edge.marker, python):
                choices[edge.child] = [one for one in some if _meets(one, edge.versions)] or some
        return choices

    def _unneeded(self, python: str) -> set[str]:
        """What is needed only on other systems, or only by what is."""
        parents, children = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for edge in self.edges:
            if _holds(edge.marker, python):
                parents[edge.child].add(edge.parent)
                children[edge.parent].add(edge.child)
        gone = [name for name in {edge.child for edge in self.edges} if not parents[name]]
        for name in gone:
            for child in children.pop(name, ()):
                parents[child].discard(name)
                gone += [] if parents[child] else [child]
        return set(gone)


def _without_extras(one: Need) -> str:
    return re.sub(r"\[[^]]*\]", "", one.text).lower()


def _meets(one: Need, versions: str) -> bool:
    """In Poetry's notation, which has `||`, and needs no `==`."""
    version = one.text.partition("==")[2]
    either = (re.sub(r"^(?=\d)", "==", part.strip()) for part in versions.split("||"))
    with suppress(ValueError):  # as for `*`
        return any(SpecifierSet(part).contains(version, prereleases=True) for part in either)
    return True


@cache
def _holds(marker: str, python: str) -> bool:
    full = python if python.count(".") > 1 else f"{python}.99"
    facts = {"python_version": full.rpartition(".")[0], "python_full_version": full}
    return not marker or Marker(_CHOICE.sub("os_name != ''", marker)).evaluate(facts)
