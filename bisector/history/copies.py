"""Whether the change that a commit made is somewhere else too: backported, or merged."""

from bisector.history import derive
from bisector.history.repository import Repository

_MOST_TWINS = 3  # since each costs two builds


def twins(repo: Repository, rev: str, line: list[str]) -> list[str]:
    """The commits after the first of `line` that may be copies of `rev`, the likeliest first.

    Those with its patch, those that say so, and those with its subject that touch its files.
    """
    described, touched = repo.describe([rev, *line[1:]]), set(repo.changed_paths(rev))
    said = repo.git("log", "--format=%H", "-F", f"--grep={rev[:10]}", f"{rev}..{line[-1]}").split()
    named = [
        other
        for other in line[1:]
        if described[other]["subject"] == described[rev]["subject"]
        and touched.intersection(repo.changed_paths(other))
    ]
    found = dict.fromkeys([*_same_patch(repo, rev, line[-1]), *said, *named])
    return [other for other in found if other in line[1:]][:_MOST_TWINS]


def _same_patch(repo: Repository, rev: str, tip: str) -> list[str]:
    marked = repo.git("rev-list", "--right-only", "--cherry-mark", f"{rev}...{tip}").split()
    copies = [line[1:] for line in marked if line[0] == "="]
    return [other for other in copies if patch_id(repo, other) == patch_id(repo, rev)]


def patch_id(repo: Repository, rev: str) -> str:
    patch = repo.git.raw("diff-tree", "-p", f"{rev}^", rev)
    return repo.git("patch-id", "--stable", stdin=patch).partition(" ")[0]


def arrived_with(repo: Repository, rev: str, merge: str, main: str, branch: str) -> bool:
    """Whether `merge` is what brought the change of `rev`, from `branch`, to `main`.

    Not if `main` had it already, or if whoever merged rewrote the files that it touched.
    """
    if repo.is_ancestor(rev, main) or _same_patch(repo, rev, main):
        return False
    touched = set(repo.changed_paths(rev))

    def same(one: str | None, other: str) -> bool:
        return one is not None and touched.isdisjoint(repo.changed_paths(one, other))

    if same(merge, main) or same(derive.cherry_pick(repo, main, rev), main):
        return False
    base = repo.git("merge-base", main, branch)
    undone = derive.revert(repo, merge, rev, f"{rev}^")
    intact = undone is not None and not same(undone, merge)
    return intact or same(derive.replay(repo, main, base, branch), merge)
