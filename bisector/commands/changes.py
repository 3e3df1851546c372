"""Which changed files can matter to what is measured."""

from collections.abc import Iterable

from bisector.commands.plan import Plan
from bisector.core.inputs import words
from bisector.core.request import OPTIONS
from bisector.history import working_tree
from bisector.history.paths import matches
from bisector.narrow.benchmark import listed

_PROSE = (
    *("*.md", "*.rst", "*.adoc", "doc", "docs", ".github", ".gitignore", "LICEN[CS]E*"),
    *("README*", "CHANGE*", "AUTHORS*", "NEWS*", "changelog.d", "mxbisect.toml"),
)


def that_matter(plan: Plan, paths: Iterable[str]) -> list[str]:
    """Prose is taken not to, unless --paths or a command names it."""
    request = plan.context.request
    named = [*request.paths, *words(f"{request.run or ''} {request.build or ''}")]
    named = [word for word in named if word.strip("./")]
    heeded = filter(plan.source.heeds, paths)
    return [path for path in heeded if matches(path, *named) or not matches(path, *_PROSE)]


def left_out(plan: Plan) -> list[str]:
    """A note, where HEAD or its branch is named and the working tree has changes that matter."""
    request = plan.context.request
    names = request.revs[2:] if request.verifies else [] if request.pinned else request.names
    if plan.source.kind != "commit" or working_tree.NAME in names:
        return []
    repo = plan.project.repo
    branch = repo.clone.maybe("symbolic-ref", "-q", "--short", "HEAD")
    name = next((name for name in names if name in ("HEAD", "@", branch)), None)
    if not (name and repo.working_copy):
        return []
    # The files that options name are read from the disk, whatever the revision.
    given = [getattr(request, key) for key, option in OPTIONS.items() if option.path]
    given = [str(plan.workload.file), *request.patch, *given]
    tree = repo.working_tree
    paths = [
        path for path in that_matter(plan, tree.changed()) if str(tree.root / path) not in given
    ]
    if not paths:
        return []
    return [
        f"{name} was measured without the uncommitted changes to {listed(paths)}. To measure "
        f"those too, give . in place of {name}."
    ]
