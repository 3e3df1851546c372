"""Evidence from commits made for the purpose: the culprit reverted, a submodule's pin moved."""

import re
from contextlib import suppress

from bisector.candidates.commits import Commits
from bisector.candidates.source import like
from bisector.core.credentials import HIDDEN
from bisector.core.errors import Failure
from bisector.core.events import Described, Explained
from bisector.core.evidence import Gathered, Row, evidence
from bisector.core.records import Revert, Submodule
from bisector.history import derive, diffs
from bisector.history.submodules import LostPin
from bisector.measure.rounds import BuildFails
from bisector.narrow.bisection import Bisection
from bisector.narrow.lines import Findings, Regression
from bisector.narrow.task import Task
from bisector.narrow.undone import half_of, reverted
from bisector.profiles import clues

_RUNS_FOR_A_PAIR = 60
_TIMES_FOR_SLOW_RUNS = 10  # as many runs, since few of them show such a change
_PART = 1 / 3  # of a culprit's loss: the least that is looked for
_HOT = re.compile(r"^[-+].*(#pragma|\bfor\b|\bwhile\b|thread|mutex|alloc|memcpy|__global__)", re.M)


def _without_its_lines(task: Task, culprit: Regression) -> str | None:
    """The bad end less the hunks that `lines` found; with less context if that has changed."""
    found = [
        e.facts.get("lines") for e in task.journal.of(Explained) if e.culprit == culprit.commit
    ]
    for patch in (task.journal.out / lines["patch"] for lines in found[::-1] if lines):
        is_whole = patch.exists() and HIDDEN.encode() not in patch.read_bytes()
        for how in ((), ("-C1",)) if is_whole else ():
            if undone := derive.patched(
                task.project.repo, culprit.tip.rev, patch.read_bytes(), "-R", *how
            ):
                return undone
    return None


def revert(task: Task, culprit: Regression) -> Gathered:
    if not culprit.commit or culprit.cause != "commit":
        return Gathered()
    what, tried = "the commit", reverted(task, culprit)
    if not tried and (undone := _without_its_lines(task, culprit)):
        what, tried = "its costly lines", reverted(task, culprit, undone)
    if not tried:
        why = f"The revert conflicts with what changed by {culprit.tip.name}."
        return Gathered([evidence("revert", why, "skipped")])
    if tried.failure:
        raise tried.failure
    loss, is_worse = tried.loss(), tried.status() == "worse"
    status: Revert
    if is_worse and loss and loss.size > _PART * culprit.size_at_the_tip:
        status, summary = "confirmed", f"Reverting {what} on the bad end undoes the change."
    elif culprit.size_at_the_tip < task.benchmark.min_loss:
        status = "not_tried"
        summary = "Beside all that later commits added, its cost is too small for a revert to show."
    elif tried.status() != "undecided":
        status = "refuted"
        summary = f"Reverting {what} on the bad end doesn't undo the change. Later commits may "
        summary += "have kept the same cost in another way."
    else:
        status, summary = "not_tried", "The reverted build's runs were too noisy to tell."
    after, before = map(task.median, tried.arms)
    rows = [Row(name="the bad end, before and after the revert", before=before, after=after)]
    return Gathered(
        [evidence("revert", summary, "done", task.metric.unit, rows)], {"revert": status}
    )


def inside_submodule(task: Task, culprit: Regression) -> Gathered:
    """If the culprit moves a pin, walk that pin through the submodule's own commits."""
    if not (commit := culprit.commit) or not isinstance(source := culprit.source, Commits):
        return Gathered()
    old, new = (
        {entry.path: entry.hash for entry in task.project.repo.entries(rev) if entry.is_submodule}
        for rev in (str(culprit.after.parent), commit)
    )
    moved = [path for path in new if path in old and old[path] != new[path]]
    moved = [p for p in moved if not task.project.submodules.is_off(task.project.repo, commit, p)]
    items = []
    for path in _likeliest_first(
        task, culprit, {p: (old[p], new[p]) for p in filter(source.matters, moved)}
    ):
        result = _walk(task, culprit, path, old[path], new[path])
        if result.facts:
            return result
        items += result.items
    return Gathered(items)


def _likeliest_first(
    task: Task, culprit: Regression, moves: dict[str, tuple[str, str]]
) -> list[str]:
    """The one that the profile names; or whose diff meets it, or that has the slow function at all.
    Where the profile says nothing, by what each changes of loops and threads."""
    repo, store, scores = task.project.repo, task.project.submodules, {}
    items = [i for e in task.journal.of(Explained) if e.culprit == culprit.commit for i in e.items]
    found = clues.clues(items, task.project.terms)
    for path, pins in moves.items():
        diff, holds = "", list[bool]()
        with suppress(LostPin, Failure):
            for pin in pins:
                store.obtain(path, pin, store.urls(repo, str(culprit.commit), path, repo.url))
            diff = diffs.changed_lines(store, *pins, lambda file: not clues.NOT_CODE.search(file))
            holds = [bool(store.git.maybe("grep", "-lIw", "-e", c.name, pins[1])) for c in found]
        named = clues.naming(items, task.project.terms, path.rpartition("/")[2])
        scores[path] = named, clues.meeting(found, diff), holds, len(_HOT.findall(diff)), len(diff)
    return sorted(moves, key=scores.__getitem__, reverse=True)


def _walk(task: Task, culprit: Regression, path: str, old: str, new: str) -> Gathered:
    repo, store, commit = task.project.repo, task.project.submodules, str(culprit.commit)
    urls = store.urls(repo, commit, path, repo.url)
    for pin in (old, new):
        store.obtain(path, pin, urls)
    pins = store.first_parents(old, new)
    if len(pins) < 2:
        why = f"The new pin of {path} doesn't add commits to the old one."
        return Gathered([evidence("submodule", why, "skipped")])

    def on(base: str) -> Findings:
        revs = [derive.repin(repo, base, path, pin) for pin in pins]
        behind.update(zip(revs, pins, strict=True))
        candidates = [like(culprit.after, one) for one in culprit.source.line(revs)]
        line = culprit.line.of(candidates, min_loss=half_of(task, culprit.size, _PART), weigh=None)
        if culprit.backwards:
            line = line.of(candidates[::-1], base=len(candidates) - 1)
        most_runs = _RUNS_FOR_A_PAIR * len(candidates).bit_length() // 2
        most_runs *= _TIMES_FOR_SLOW_RUNS if culprit.slow_runs else 1
        found = Bisection(task, line, is_shown=False, may_clear=bool(culprit.slow_runs)).run(
            most_runs
        )
        if found.failure:
            raise found.failure
        return found

    # The rest of the culprit may need the new pin in order to build, or its parent the old one.
    behind: dict[str, str] = {}
    found = None
    with suppress(BuildFails):
        found = on(commit)
    found = found or on(str(culprit.after.parent))
    inner = max(found.lasting, key=lambda inner: inner.size, default=None)
    if inner is None or not inner.blamed or culprit.part_shown_by(inner) < 1 / 2:
        return Gathered([evidence("submodule", f"No one commit of {path} explains the change.")])
    candidates = [behind[rev] for rev in inner.blamed]
    described = store.describe(candidates, urls[0] if urls else "")
    task.journal.add(Described(described))
    which = "the commit is" if len(candidates) == 1 else f"it is one of {len(candidates)}, up to"
    summary = f"Of {len(pins) - 1} commits in {path}, {which} {candidates[-1][:10]}, "
    summary += f'"{described[candidates[-1]]["subject"]}" ({task.amount(inner.change)}).'
    before, after = (task.median(inner.line.arm(side)) for side in (inner.before, inner.after))
    rows = [Row(name=f"{path} at {candidates[-1][:10]}", before=before, after=after)]
    facts = Submodule(path=path, first_bad=candidates[-1], candidates=candidates)
    return Gathered(
        [evidence("submodule", summary, "done", task.metric.unit, rows)],
        {"submodule": facts},
    )
