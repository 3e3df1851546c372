"""Openers for a history: the ends, two releases, a fork and a merge each become a finer line."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bisector.candidates.swaps import Swaps
from bisector.core.errors import UserError
from bisector.history import copies, undoing
from bisector.history.submodules import Unreachable
from bisector.narrow import benchmark, packages, shortcuts
from bisector.narrow.findings import Findings, Step, part_of, size
from bisector.narrow.gaps import Gap, Line, Moves, Unsettled
from bisector.narrow.suspects import Suspects
from bisector.narrow.task import EndFails, Task


def ends_into_line(task: Task, gap: Gap) -> Moves:
    on, source, (good, bad) = gap.on, gap.on.source, gap.sides
    if gap.parent:
        title = f"Commits from {good[:10]} to {bad[:10]}"
        with suppress(EndFails):
            yield replace(_between(task, on, good, bad, title), owns=on.owns)
    elif source.kind == "commit":
        yield from _commits(task, on, good, bad, None)
    elif isinstance(source, Swaps):
        yield from packages.one_by_one(task, on, source.inner, source.base, source.pins)
    else:
        releases = source.releases(good, bad)
        yield on.finer("releases", "Releases", [c.rev for c in releases], releases, cause="wheel")


def releases_into_commits(task: Task, gap: Gap, step: Step) -> Moves:
    is_swapped = gap.on.kind == "versions" and gap.on.project
    if not (gap.on.kind == "releases" or is_swapped) or task.request.builds == "wheels":
        return
    unsearched = "The commits between the releases weren't searched."
    try:  # only finding the source, since what goes wrong in a search is not to be passed over
        if is_swapped:
            task.project.releases(list(step.span), [])
        good, bad = map(task.project.commit_of, step.span)
        source = task.project.commits([good, bad])
        task.project.repo.merge_base(good, bad)
    except (UserError, Unreachable) as error:
        task.journal.note(f"{unsearched} {error}")
        return
    task.describe(source)
    on = replace(gap.on.inside(step), source=source, cause="commit", outer=None)
    on = replace(on, keeps=partial(_against_the_wheels, task, step))
    try:
        yield from _commits(task, on, good, bad, None if is_swapped else step)
    except (EndFails, Unreachable) as error:
        task.journal.note(f"{unsearched} {error.cause if isinstance(error, EndFails) else error}")


def _against_the_wheels(task: Task, step: Step, found: Findings) -> Findings:
    if found.finished and found.steps and found.ends and size(found.ends) < size(step.change) / 2:
        task.journal.note(
            f"Source builds of {step.before.name} and {step.after.name} differ by "
            f"{task.amount(found.ends)}, and the wheels by {task.amount(step.change)}. The rest "
            "comes from packaging."
        )
    return found


def _commits(task: Task, on: Line, good: str, bad: str, known: Step | None) -> Moves:
    """On each guess that passes its test, and then on real builds."""
    on = replace(on, suspects=Suspects(task, on.variant))
    for guess in shortcuts.guesses(task, on, (good, bad), known):
        with suppress(EndFails):
            yield from _with_one_benchmark(task, guess, good, bad)
    yield from _with_one_benchmark(task, on, good, bad)


def _with_one_benchmark(task: Task, on: Line, good: str, bad: str) -> Moves:
    """If the benchmark changes along the history: with an end's version, then each with its own."""
    files = benchmark.changing(task, good, bad)
    said = f"{benchmark.listed(files)}, which --run names, changes along this history"
    for rev in (bad, good) if files else ():
        if not (held := benchmark.version_at(task, rev, files)):
            continue
        line = _between(task, replace(on, benchmark=held), good, bad, "Commits")
        note = f"{said}, so every commit ran the version of {rev[:10]}."
        try:
            found = yield _and_then(line, on, note=partial(task.journal.note, note))
        except EndFails as error:
            if error.reason != "did not run":
                raise
            continue
        own = set(files).intersection(task.project.repo.changed_paths(bad, good))
        if found.verdict != "no_regression" or not own:
            return
        task.journal.note("With that version the ends are level, so each then ran its own.")
        break
    else:
        if files:
            task.journal.note(f"{said}. No one version runs on both ends, so each ran its own.")
    yield _and_then(_between(task, on, good, bad, "Commits"), on)


def _and_then(line: Line, on: Line, note: Callable[[], None] | None = None) -> Line:
    """The line, with what `on` keeps applied to its findings too, and with its audit."""

    def keeps(found: Findings) -> Findings:
        if note:
            note()
        for keep in filter(None, (line.keeps, on.keeps)):
            found = keep(found)
        return found

    return replace(line, keeps=keeps, audit=on.audit)


def _between(task: Task, on: Line, good: str, bad: str, title: str) -> Line:
    """The commits from one to the other; or their fork, if the good one has a branch of its own."""
    repo, on = task.project.repo, replace(on, backwards=False, cause="commit")
    revs = repo.line(good, bad)
    if revs == [bad]:
        return _good_branch(on, repo.line(bad, good))
    fork = on.source.line([good, revs[0], bad])
    # With nothing on the good branch that matters, the merge base is as good as the good end.
    if revs[0] == good or fork[1].blame != revs[0]:
        return _straight(on, title, revs)
    route = [*repo.line(revs[0], good)[:0:-1], *revs]
    return on.finer("fork", "The merge base", route, fork, keeps=_only_losses)


def _straight(on: Line, title: str, revs: Sequence[str]) -> Line:
    return on.finer("commits", title, revs, on.source.line(revs))


def _good_branch(on: Line, revs: Sequence[str]) -> Line:
    line = _straight(on, "The good branch", revs)
    return replace(line, revs=revs[::-1], backwards=True, cause="missing_fix")


def _only_losses(found: Findings) -> Findings:
    """A whole branch that gains is no commit's speed-up, and says nothing of what it cancels."""
    steps = [replace(step, cancelled_by=None) for step in (*found.steps, *found.mended)]
    return replace(found.without_steps(), steps=steps) if steps else found


def fork_into_branch(task: Task, gap: Gap, step: Step) -> Moves:
    if gap.on.kind != "fork":
        return
    good, bad = gap.on.revs[0], gap.on.revs[-1]
    revs = task.project.repo.line(good, bad)
    try:
        if step.blamed == revs[:1]:  # the merge base is slow already
            yield _good_branch(gap.on, task.project.repo.line(revs[0], good))
        else:
            yield _straight(gap.on, "Commits", [good, *revs] if revs[0] in step.blamed else revs)
    except EndFails:
        if not gap.on.real:
            raise
    yield Unsettled()


def merge_into_branch(task: Task, gap: Gap, step: Step) -> Moves:
    if not step.commit or len(parents := task.project.repo.parents(step.commit)) < 2:
        return
    repo, main, is_cut_off = task.project.repo, step.span[0], False
    for other in (parent for parent in parents if parent != main):
        side = repo.first_parents(main, other)
        is_cut_off |= not side and bool(repo.shallow)
        if len(side) < 2:
            continue
        on = replace(gap.on.inside(step), outer=step)
        line = _straight(on, f"The branch merged by {step.after.name}", side)
        owns, keeps = partial(_came_with, task, step, other), partial(_explaining, step)
        try:
            yield replace(line, revs=side[:: -1 if on.backwards else 1], owns=owns, keeps=keeps)
        except EndFails as error:
            task.journal.note(f"The merged branch wasn't searched, since {error.cause}")
            return
    if is_cut_off:
        problem = f"{step.after.name} is a merge, and its branch couldn't be searched."
        task.journal.note(str(repo.too_shallow(problem)))
    else:
        task.journal.note(f"{step.after.name} is a merge, and no one merged commit explains it.")


def _came_with(task: Task, merge: Step, branch: str, inner: Step) -> bool:
    """A step that the branch itself undoes counts too, since that may hide the one that did."""
    repo, (main, commit) = task.project.repo, merge.span
    if any(copies.arrived_with(repo, rev, commit, main, branch) for rev in inner.blamed):
        return True
    loss = undoing.loss(repo, *inner.span, [branch])
    return bool(loss and loss.reverted) and not repo.is_ancestor(inner.span[1], main)


def _explaining(merge: Step, found: Findings) -> Findings:
    """The branch's steps take the merge's place only if they are most of it."""
    if not found.steps or not 1 / 2 < (part := part_of(merge, *found.steps)) < 2:
        return found.without_steps()
    scale = part * size(merge.change) / sum(size(step.change) for step in found.steps)
    return replace(found, scale=scale, slides=[])
