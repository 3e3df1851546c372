"""Finds the same change under other hashes, as on the branch of a maintenance release."""

import os
import re
from collections.abc import Sequence

from bisector.history.git import Git

_PICKED = "cherry picked from commit "
_REVERTS = "This reverts commit "


def of(git: Git, rev: str, tips: Sequence[str]) -> tuple[list[str], list[str]]:
    """The copies of a commit that `tips` have and it doesn't, and the reverts of those.

    A copy changes the same lines in the same files, or `git cherry-pick -x` has linked the two.
    """
    if not tips:
        return [], []

    def commits(*options: str, paths: Sequence[str] = ()) -> list[str]:
        lines = "".join(f"{line}\n" for line in (*tips, f"^{rev}", "--", *paths))
        listing = ("--literal-pathspecs", "rev-list", "--stdin", "--full-history", *options)
        return git(*listing, stdin=os.fsencode(lines)).split()

    origins = re.findall(rf"{_PICKED}([0-9a-f]{{40,}})", git("cat-file", "commit", rev))
    picks = [one for one in origins if git.maybe("cat-file", "-t", one)]  # which may be a fork's
    picks += commits(*(f"--grep={_PICKED}{one}" for one in (rev, *origins)))
    parent = git("rev-parse", f"{rev}^")
    # A copy must touch every one of the commit's files, so one of them is enough to look for.
    if path := git("diff-tree", "-r", "-z", "--name-only", parent, rev).partition("\0")[0]:
        ids = _patch_ids(git, [f"{rev} {parent}", *commits("--no-merges", paths=[path])])
        picks += [other for other in ids if other != rev and ids[other] == ids.get(rev)]
    reverts = commits(*(f"--grep=^{_REVERTS}{one}" for one in (rev, *picks)))
    return picks, reverts


def _patch_ids(git: Git, commits: Sequence[str]) -> dict[str, str]:
    """By commit. The lines around a change are left out, since they differ between branches."""
    listed = "".join(f"{commit}\n" for commit in commits).encode()
    patches = git.raw("diff-tree", "--stdin", "-p", "-U0", "--full-index", stdin=listed)
    rows = map(str.split, git("patch-id", "--stable", stdin=patches).splitlines())
    return {commit: patch_id for patch_id, commit in rows}
