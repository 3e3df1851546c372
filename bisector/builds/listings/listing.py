"""What every form of an environment comes to. No I/O."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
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


@dataclass
class Listing:
    """A reader fills it in."""

    path: Path
    needs: list[Need] = field(default_factory=list)
    python: str = ""  # if it says which it had
    pythons: str = ""  # or which it is for, as specifiers
    edges: list[Edge] = field(default_factory=list)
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
            found: dict[str, Need] = {}
            for one in (
                replace(one, marker="") for one in self.needs if _holds(one.marker, python)
            ):
                first = found.setdefault(one.name, one)
                if _without_extras(first) != _without_extras(one) and not self.edges:
                    raise UserError(
                        f"{self.path} lists {one.name} twice, as {first.text} and as {one.text}."
                    )
            left_out = _INSTALLERS | self._unneeded(python)
        except (ValueError, KeyError) as error:
            raise UserError(f"{self.path} has a marker that can't be read: {error}") from error
        return {name: one for name, one in found.items() if name not in left_out}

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


@cache
def _holds(marker: str, python: str) -> bool:
    full = python if python.count(".") > 1 else f"{python}.99"
    facts = {"python_version": full.rpartition(".")[0], "python_full_version": full}
    return not marker or Marker(_CHOICE.sub("os_name != ''", marker)).evaluate(facts)
