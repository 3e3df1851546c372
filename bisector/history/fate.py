"""What became of a commit: the merge that brought it in, its releases, and any revert."""

from bisector.core.records import Undone
from bisector.history.repository import Repository
from bisector.history.undoing import Patch


def merged_by(repo: Repository, rev: str, tip: str) -> str | None:
    """None if it is on the tip's own line."""
    line = repo.git("rev-list", "--first-parent", tip, f"^{rev}").split()
    descendants = set(repo.git("rev-list", "--ancestry-path", f"{rev}..{tip}").split())
    first = next((other for other in reversed(line) if other in descendants), None)
    return first if first and repo.parents(first)[0] != rev else None


def undone(
    repo: Repository, patch: Patch, rev: str, releases: list[str], tip: str
) -> Undone | None:
    """`releases` are the final ones that contain it."""
    later = [str(repo.find(f"refs/tags/{tag}")) for tag in releases]
    tips = dict.fromkeys([*later[-1:], tip, *filter(None, [repo.find("HEAD")])])
    said = repo.git(
        "log", "--format=%H", f"--grep=^This reverts commit {rev}", *tips, f"^{rev}"
    ).split()
    if said:
        # The release that is named must have the revert, and so must every one after it.
        has_revert = [repo.is_ancestor(said[-1], at) for at in later]
        has_it = (tag for index, tag in enumerate(releases) if all(has_revert[index:]))
        return Undone(commit=said[-1], release=next(has_it, None))
    gone = patch.removal(later)
    return Undone(commit=None, release=releases[gone.index]) if gone and gone.is_exact else None
