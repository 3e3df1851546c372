"""What a Python project's checkout holds, and what it declares for building."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bisector.builds.wheel_files import hash_of
from bisector.core.files import tomllib

_DEFAULT = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


class File(NamedTuple):
    """For a link, the hash is of where it leads."""

    hash: str
    mode: int


def files_in(tree: Path) -> dict[str, File]:
    """By their paths from `tree`, without git's own."""
    found = {}
    for folder, folders, names in os.walk(tree):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*names, *folders)):
            if path.is_symlink() or path.is_file():
                data = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
                found[str(path.relative_to(tree))] = File(hash_of(data), path.lstat().st_mode)
    return found


@dataclass(frozen=True)
class BuildSystem:
    """Commits that have the same one are built by the same tools."""

    requires: tuple[str, ...]
    backend: str
    backend_path: tuple[str, ...]
    settings: str  # of the installer, as far as the tree has any

    @classmethod
    def of(cls, tree: Path, named: list[str]) -> "BuildSystem | None":
        """None if that can't be told. `named` may be files with more settings, as constraints."""
        try:
            file = tree / "pyproject.toml"
            project = tomllib.loads(file.read_text("utf-8")) if file.exists() else {}
            table, uv = (
                _DEFAULT | project.get("build-system", {}),
                project.get("tool", {}).get("uv"),
            )
            requires = tuple(map(str, table["requires"]))
            path = tuple(map(str, table.get("backend-path", ())))
        except (ValueError, TypeError, AttributeError):  # the installer will say what is wrong
            return None
        more = [(tree / name).read_bytes() for name in named]
        return cls(requires, str(table["build-backend"]), path, repr((uv, more)))
