"""The questions that a search asks of a project's history. Tests answer them without git."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest

from bisector.core.records import Landing
from bisector.history import copies, derive
from bisector.history.repository import Repository, Store
from bisector.history.undoing import Patch


@dataclass(frozen=True)
class Undoing:
    """Two neighbours on the way from the good end to the bad, where a change may be undone."""

    sides: tuple[str, str]
    is_exact: bool  # the lines are put back as they were
    comes_first: bool = False  # so the change only takes back what this one did
    is_relanded: bool = False  # the bad end has the change again


class History:
    """A *route* is the commits from the good end to the bad, by way of their merge base. Where it
    runs against the history, the `sides` of a change have the newer commit first."""

    def __init__(self, repo: Repository, submodules: Callable[[], Store]) -> None:
        self._repo = repo
        self.patch = cache(lambda old, new: Patch(repo, submodules, old, new))

    def route(self, good: str, bad: str) -> tuple[list[str], int]:
        """The commits, and the index of the merge base among them."""
        forward = self._repo.line(good, bad)
        back = self._repo.line(forward[0], good) if forward[0] != good else [good]
        return [*back[:0:-1], *forward], len(back) - 1

    def branches(self, merge: str, main: str) -> list[list[str]]:
        """Each branch that this commit merged into `main`, from where it left that."""
        others = (parent for parent in self._repo.parents(merge) if parent != main)
        is_merge = len(self._repo.parents(merge)) > 1
        return [self._repo.first_parents(main, other) for other in others if is_merge]

    def came_with(self, span: tuple[str, str], merge: tuple[str, str], branch: str) -> bool:
        """Whether a change on a merged branch is why the merge differs from its parent.

        One that the branch itself reverts counts too, since it may hide the one that is why.
        """
        repo, (main, commit) = self._repo, merge
        revs = repo.first_parents(*span)[1:] or [span[1]]
        if any(copies.arrived_with(repo, rev, commit, main, branch) for rev in revs):
            return True
        removal = self.patch(*span).removal([branch])
        return bool(removal and removal.is_exact) and not repo.is_ancestor(span[1], main)

    def lacks(self, sides: tuple[str, str], rev: str) -> bool:
        """Whether this commit lacks what was done from the first of `sides` to the second."""
        return self.patch(*sides).removal([rev]) is not None

    def undoings(
        self, sides: tuple[str, str], route: Sequence[str], backwards: bool
    ) -> Iterator[Undoing]:
        """A revert, a backport, or the commit that this change only takes back."""
        near, far = sides
        onward, back = route[route.index(far) :], route[route.index(near) :: -1]
        if removal := self.patch(near, far).removal(onward[1:]):
            yield Undoing((onward[removal.index], onward[removal.index + 1]), removal.is_exact)
        for at in [] if backwards else self.patch(near, far).switches(onward)[:1]:
            yield Undoing((onward[at - 1], onward[at]), is_exact=True, is_relanded=True)
        if (removal := self.patch(far, near).removal(back[1:])) and removal.is_exact:
            yield Undoing((back[removal.index + 1], back[removal.index]), True, comes_first=True)
        for twin in copies.twins(self._repo, near, list(onward)) if backwards else ():
            yield Undoing((onward[onward.index(twin) - 1], twin), is_exact=False)

    def landings(self, span: tuple[str, str], line: Sequence[str]) -> list[Landing]:
        """Each time that the change came in along this line, if it did so more than once."""
        revs = [line[at] for at in self.patch(*span).switches(line)]
        if len(revs) < 3 or span[1] not in revs[::2]:
            return []
        return [Landing(commit=a, undone_by=b) for a, b in zip_longest(revs[::2], revs[1::2])]

    def without(self, span: tuple[str, str], tip: str) -> str | None:
        """A commit that is `tip` with the change reverted; None if that conflicts."""
        return derive.revert(self._repo, tip, span[1], span[0])
