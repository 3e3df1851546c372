"""The ways in which some releases may be set up, the likeliest to run first. No I/O."""

import datetime
from collections.abc import Sequence
from typing import Literal, NamedTuple

from bisector.builds.index import Upload
from bisector.builds.index.dating import PYTHONS, Day
from bisector.builds.index.pages import allows

_TO_CATCH_UP = datetime.timedelta(90)  # packages take this long to support a new Python
_OLD_PYTHONS = ("3.8", "3.6")  # to try where nothing tells a release's age

Dependencies = Literal["own", "later", "earlier", "declared", "newest"]
_WORDS: dict[Dependencies, str] = {
    "own": "the dependencies of each one's own day",
    "later": "the dependencies of the newer end's day",
    "earlier": "the dependencies of the older end's day",
    "declared": "the oldest dependencies that each declares",
    "newest": "today's dependencies",
}


class Way(NamedTuple):
    """A Python, and a rule for the dependencies."""

    python: str
    dependencies: Dependencies

    @property
    def is_dated(self) -> bool:
        return self.dependencies in ("own", "later", "earlier")

    def describe(self) -> str:
        return f"under Python {self.python}, with {_WORDS[self.dependencies]}"


def pythons_for(
    releases: Sequence[Sequence[Upload]], day: Day | None, ours: str, within: Sequence[str] = ()
) -> list[str]:
    """Of those under which the fewest need compiling: ours if it was out by then, then the newest
    that was, and so back; last those that came after."""

    def distance(python: str) -> tuple[bool, bool, int]:
        age = ((day or Day.max) - _TO_CATCH_UP - PYTHONS.get(python, max(PYTHONS.values()))).days
        return age < 0, python != ours or age < 0, abs(age)

    lacking = {
        python: sum(not any(one.is_wheel_for(python) for one in files) for files in releases)
        for python in dict.fromkeys([ours, *PYTHONS])
        if all(allows(specifiers, python) for specifiers in within)
        and all(any(one.allows(python) for one in files) for files in releases)
    }
    return sorted((p for p in lacking if lacking[p] == min(lacking.values())), key=distance)


def ways(pythons: Sequence[str], is_dated: bool, ours: str, of_commits: bool = False) -> list[Way]:
    """The last are for a workload that is younger than the releases.

    Commits all share one day. The newer end's comes first, since a commit can only make use of a
    dependency's new feature if that is installed.
    """
    best = pythons[0]
    if not is_dated:
        older = [python for python in _OLD_PYTHONS if python in pythons[1:]] or pythons[1:2]
        return [Way(best, "newest"), *(Way(python, "declared") for python in (best, *older))]
    modern = ours if ours in pythons else max(pythons, key=lambda p: PYTHONS.get(p, Day.max))
    first: Dependencies = "later" if of_commits else "own"
    then: Dependencies = "earlier" if of_commits else "own"
    others = (Way(python, then) for python in (*pythons[:2], modern))
    return list(dict.fromkeys([Way(best, first), *others, Way(modern, "newest")]))
