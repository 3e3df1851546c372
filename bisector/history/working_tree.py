"""The revision `.`: a checkout as it is on the disk, read without writing anything in its clone."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from bisector.core.errors import UserError
from bisector.history.git import Git, as_variables, listed, signed

NAME = "."
SUBJECT = "Uncommitted changes"
_MOST_BYTES = 1 << 30  # of untracked files
# A folder that has one of these was made by a tool: ours, venv, conda, CMake, cargo or pytest.
_MARKS = "journal.jsonl nights.json pyvenv.cfg conda-meta CMakeCache.txt CACHEDIR.TAG".split()  # noqa: SIM905
# A stale object beside an edited source would be taken for up to date, and be measured.
_COMPILED = (b"\x7fELF", b"!<arch>\n")
_NAMES = ("--name-only", "-z", "--no-renames", "--ignore-submodules=dirty")
_READING = r"^(core|filter|index|sparse|lfs\.extension)\."  # the settings for reading files
_WRITE_NOTHING = [
    ("core.hooksPath", os.devnull),
    ("core.splitIndex", "false"),
    ("core.fsmonitor", "false"),
    ("core.ignoreStat", "false"),
    ("core.safecrlf", "false"),
]


@dataclass
class WorkingTree:
    """Read as a linked worktree of `store`, so that all that git and its filters write goes there.

    git must never look inside a submodule for us, since it would run that clone's filters there.
    """

    root: Path
    store: Path  # our repository, which borrows the clone's objects
    settings: Sequence[tuple[str, str]]  # that the store is used with
    cache: Path  # which is left out
    inner: Callable[[str], "WorkingTree"]  # of the submodule at a path

    @cached_property
    def head(self) -> str:
        if head := Git(self.root).maybe("rev-parse", "-q", "--verify", "HEAD"):
            return head
        raise UserError(f"{self.root} has no commit yet.")

    @cached_property
    def merging(self) -> list[str]:
        """The commits that an unfinished merge brings in. They are the next commit's parents too.

        A rebase, cherry-pick or revert adds no parent, and has already put HEAD where it belongs.
        """
        clone = Git(self.root)
        file = Path(clone("rev-parse", "--absolute-git-dir"), "MERGE_HEAD")
        names = file.read_text().split() if file.exists() else []
        return [clone("rev-parse", "--verify", f"{name}^{{commit}}") for name in names]

    def changed(self) -> list[str]:
        """The paths in which it differs from HEAD. A submodule is one path."""
        with self._index() as git:
            changed = [*_paths(git("diff", *_NAMES, self.head, "--")), *self._untracked(git)]
        unmoved = (path for path in self.submodules if path not in changed)
        return changed + [path for path in unmoved if self.inner(path).changed()]

    def patch(self) -> bytes:
        """The edits to tracked files, outside submodules."""
        with self._index() as git:
            return git.raw("diff-index", "-p", "--binary", "--ignore-submodules", self.head)

    @cached_property
    def submodules(self) -> list[str]:
        """Those that are checked out."""
        with self._index() as git:
            rows = [row.split("\t", 1) for row in _paths(git("ls-files", "-sz"))]
        pinned = (path for about, path in rows if about.startswith("160000"))
        cloned = (path for path in pinned if (self.root / path / ".git").exists())
        return [p for p in cloned if Git(self.root / p).maybe("rev-parse", "--verify", "HEAD")]

    def commit(self, pins: Mapping[str, str]) -> str:
        """The commit that the user would make now, with these submodules' commits; or HEAD, if
        there is nothing to commit.

        The same files always give the same hash, so searches resume and builds are found again.
        """
        with self._index() as git:
            git("add", "--update", "--", *(f":(exclude,literal){path}" for path in self.submodules))
            new = self._untracked(git)
            self._check_size(new)
            git(
                "update-index",
                "--add",
                "--replace",
                "-z",
                "--stdin",
                stdin=listed([*new, *self.submodules]),
            )
            for path, pin in pins.items():
                git("update-index", "--cacheinfo", "160000", pin, path)
            tree = git("write-tree", "--missing-ok")
            old, date = git("log", "-1", "--format=%T %cI", self.head).split()
            if tree == old and not self.merging:
                return self.head
            git = git.using(None, **signed(date))
            parents = [word for parent in (self.head, *self.merging) for word in ("-p", parent)]
            return git("commit-tree", "--no-gpg-sign", *parents, "-m", SUBJECT, tree)

    @contextmanager
    def _index(self) -> Iterator[Git]:
        """git with a copy of the index, whose times spare it from reading unchanged files."""
        clone = Git(self.root)
        theirs = Path(clone("rev-parse", "--absolute-git-dir"))
        settings = [*self.settings, *clone.settings(_READING), *_WRITE_NOTHING]
        with tempfile.TemporaryDirectory() as folder:
            ours = Path(folder)
            (ours / "HEAD").write_text(f"{self.head}\n")
            (ours / "commondir").write_bytes(os.fsencode(self.store) + b"\n")
            (ours / "git-crypt").symlink_to(theirs / "git-crypt")
            (ours / "info").mkdir()
            for pattern in ("index", "sharedindex.*", "info/sparse-checkout"):
                for file in theirs.glob(pattern):
                    shutil.copy2(file, ours / file.relative_to(theirs))
            places = {"GIT_DIR": folder, "GIT_WORK_TREE": str(self.root)}
            git = Git(self.root, places | as_variables(settings))
            # git may have been told not to look at a file, but an edit to it is in the tree.
            rows = _paths(git("ls-files", "-vz"))
            hidden = [row[2:] for row in rows if row[0] in "hsS" and (self.root / row[2:]).exists()]
            for flag in ("--no-assume-unchanged", "--no-skip-worktree") if hidden else ():
                git("update-index", flag, "-z", "--stdin", stdin=listed(hidden))
            yield git

    def _untracked(self, git: Git) -> list[str]:
        """Less what git ignores, other repositories, and what tools have made."""
        parents = {path.rpartition("/")[0] for path in _paths(git("ls-files", "-z"))}
        tracked = {folder for path in map(Path, parents) for folder in (path, *path.parents)}

        @cache
        def is_made(folder: Path) -> bool:
            if folder in tracked or not folder.name:
                return False
            place = self.root / folder
            is_marked = any((place / mark).exists() for mark in _MARKS)
            is_cache = folder.name == "__pycache__" or place == self.cache
            return is_marked or is_cache or is_made(folder.parent)

        others = _paths(git("ls-files", "--others", "--exclude-standard", "-z"))
        files = (path for path in others if not (path.endswith("/") or is_made(Path(path).parent)))
        return [path for path in files if not _is_compiled(self.root / path)]

    def _check_size(self, paths: list[str]) -> None:
        sizes = {path: (self.root / path).lstat().st_size for path in paths}
        if sum(sizes.values()) > _MOST_BYTES:
            raise UserError(
                f"The untracked files in {self.root} are over the limit of 1 GiB; the largest is "
                f"{max(sizes, key=sizes.__getitem__)}. List what isn't part of the project in "
                ".gitignore or .git/info/exclude."
            )


def _paths(listing: str) -> list[str]:
    return list(filter(None, listing.split("\0")))


def _is_compiled(path: Path) -> bool:
    if path.is_symlink():
        return False
    with path.open("rb") as file:
        return file.read(8).startswith(_COMPILED)
