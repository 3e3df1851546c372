"""Whether the lines that a commit wrote are still there later."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from bisector.history.repository import Store

_MOST_FILES = 200  # of a larger commit, only these are looked at
_MOST_COMMITS = 20  # of those that touch its files next, since a revert comes soon


@dataclass(frozen=True)
class Edit:
    """The lines that a commit brought into one file, and those that it took out of it."""

    path: str
    added: frozenset[str]
    removed: frozenset[str]

    @property
    def size(self) -> int:
        return len(self.added) + len(self.removed)

    def is_gone(self, lines: frozenset[str]) -> bool:
        """Most of what it added is no longer there; or, if it only removed, most is back."""
        return len(self.added & lines) < len(self.added) / 2 if self.added else self._is_back(lines)

    def is_undone(self, lines: frozenset[str]) -> bool:
        return self.is_gone(lines) and self._is_back(lines)

    def _is_back(self, lines: frozenset[str]) -> bool:
        return len(self.removed & lines) >= len(self.removed) / 2


@dataclass(frozen=True)
class Loss:
    """Where some of a commit's lines went; `reverted` if half were put back as they were."""

    index: int
    reverted: bool


def interruption(store: Store, old: str, new: str, later: Sequence[str]) -> int | None:
    """The first of `later` to revert what was done from `old` to `new`, though it may come back."""
    paths = store.changed_paths(new, old)[:_MOST_FILES]
    if not (later and paths):
        return None
    listing = ("--literal-pathspecs", "rev-list", "--full-history", later[-1], f"^{new}", "--")
    touching = set(store.git(*listing, *paths).split())
    places = [at for at, rev in enumerate(later) if rev in touching][:_MOST_COMMITS]
    edits = _edits(store, old, new) if places else []
    losses = ((at, _loss(store, edits, new, [later[at]])) for at in places)
    return next((at for at, lost in losses if lost and lost.reverted), None)


def loss(store: Store, old: str, new: str, later: Sequence[str]) -> Loss | None:
    """The first of `later` that lacks what was done from `old` to `new`, if the last one does."""
    return _loss(store, _edits(store, old, new), new, later) if later else None


def _lines(store: Store, rev: str, path: str) -> frozenset[str]:
    text = store.file(rev, path) or store.git.maybe("rev-parse", "-q", "--verify", f"{rev}:{path}")
    return frozenset(filter(None, map(str.strip, (text or "").splitlines())))


def _edits(store: Store, old: str, new: str) -> list[Edit]:
    edits = []
    for path in store.changed_paths(new, old)[:_MOST_FILES]:
        before, after = _lines(store, old, path), _lines(store, new, path)
        if before != after:
            edits.append(Edit(path, after - before, before - after))
    return edits


def _loss(store: Store, edits: list[Edit], new: str, later: Sequence[str]) -> Loss | None:
    lines = cache(partial(_lines, store))
    touched = set(store.changed_paths(later[-1], new))
    changed = [edit for edit in edits if edit.path in touched]
    gone = [edit for edit in changed if edit.is_gone(lines(later[-1], edit.path))]
    undone = [edit for edit in gone if edit.is_undone(lines(later[-1], edit.path))]
    if not undone and not (gone and gone == edits):
        return None

    def has_lost(rev: str) -> bool:
        if undone:
            largest = max(undone, key=lambda edit: edit.size)
            return largest.is_undone(lines(rev, largest.path))
        return all(edit.is_gone(lines(rev, edit.path)) for edit in gone)

    reverted = 2 * sum(edit.size for edit in undone) >= sum(edit.size for edit in edits)
    return Loss(
        bisect.bisect_left(later, True, key=has_lost), reverted or 2 * len(undone) >= len(edits)
    )
