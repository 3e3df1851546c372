"""Evidence from commits made for the purpose: the culprit reverted, a submodule's pin moved."""

import re
from contextlib import suppress

from bisector.candidates.source import Candidate, like
from bisector.core.credentials import HIDDEN
from bisector.core.errors import Failure
from bisector.core.events import Described, Explained
from bisector.core.evidence import Gathered, Row, evidence
from bisector.core.records import Revert, Submodule
from bisector.history import derive, diffs
from bisector.history.submodules import LostPin
from bisector.narrow import mends
from bisector.narrow.again import checking
from bisector.narrow.findings import Findings, Step, at_the_tip, part_of, size
from bisector.narrow.task import EndFails, Task
from bisector.profiles import clues

_RUNS_FOR_A_PAIR = 60
_HOT = re.compile(r"^[-+].*(#pragma|\bfor\b|\bwhile\b|thread|mutex|alloc|memcpy|__global__)", re.M)


def _search(task: Task, step: Step, title: str, line: list[Candidate]) -> Findings:
    stage = checking(task, step, title, line, part=1 / 3)
    stage.most_runs = _RUNS_FOR_A_PAIR * len(line).bit_length() // 2
    return stage.run()


def _without_its_lines(task: Task, step: Step) -> str | None:
    """The bad end less the hunks that `lines` found; with less context if that has changed."""
    found = [e.facts.get("lines") for e in task.journal.of(Explained) if e.culprit == step.commit]
    for patch in (task.journal.out / lines["patch"] for lines in found[::-1] if lines):
        is_whole = patch.exists() and HIDDEN.encode() not in patch.read_bytes()
        for how in ((), ("-C1",)) if is_whole else ():
            if undone := derive.patched(
                task.project.repo, step.tip.rev, patch.read_bytes(), "-R", *how
            ):
                return undone
    return None


def revert(task: Task, step: Step) -> Gathered:
    if not step.commit or step.cause != "commit":
        return Gathered()
    what, tried = "the commit", mends.reverted(task, step)
    if not tried and (undone := _without_its_lines(task, step)):
        what, tried = "its costly lines", mends.reverted(task, step, undone)
    if not tried:
        why = f"The revert conflicts with what changed by {step.tip.name}."
        return Gathered([evidence("revert", why, "skipped")])
    found, undoes = tried
    status: Revert
    if undoes:
        status, summary = "confirmed", f"Reverting {what} on the bad end undoes the change."
    elif size(at_the_tip(step).change) < task.request.min_change:
        status = "not_tried"
        summary = "Beside all that later commits added, its cost is too small for a revert to show."
    elif found.steps or found.verdict == "no_regression":
        status = "refuted"
        summary = f"Reverting {what} on the bad end doesn't undo the change. Later commits may "
        summary += "have kept the same cost in another way."
    else:
        status, summary = "not_tried", "The reverted build's runs were too noisy to tell."
    before, after = (task.journal.median(found.stage, position) for position in (1, 0))
    rows = [Row(name="the bad end, before and after the revert", before=before, after=after)]
    return Gathered(
        [evidence("revert", summary, "done", task.journal.metric.unit, rows)], {"revert": status}
    )


def inside_submodule(task: Task, step: Step) -> Gathered:
    """If the culprit moves a pin, walk that pin through the submodule's own commits."""
    if not (commit := step.commit):
        return Gathered()
    old, new = (
        {entry.path: entry.hash for entry in task.project.repo.entries(rev) if entry.is_submodule}
        for rev in (str(step.after.parent), commit)
    )
    moved = [path for path in new if path in old and old[path] != new[path]]
    moved = [p for p in moved if not task.project.submodules.is_off(task.project.repo, commit, p)]
    items = []
    for path in _likeliest_first(
        task, step, {p: (old[p], new[p]) for p in filter(step.commits.matters, moved)}
    ):
        result = _walk(task, step, path, old[path], new[path])
        if result.facts:
            return result
        items += result.items
    return Gathered(items)


def _likeliest_first(task: Task, step: Step, moves: dict[str, tuple[str, str]]) -> list[str]:
    """The one that the profile names; or whose diff meets it, or that has the slow function at all.
    Where the profile says nothing, by what each changes of loops and threads."""
    repo, store, scores = task.project.repo, task.project.submodules, {}
    items = [i for e in task.journal.of(Explained) if e.culprit == step.commit for i in e.items]
    found = clues.clues(items, task.project.terms)
    for path, pins in moves.items():
        diff, holds = "", list[bool]()
        with suppress(LostPin, Failure):
            for pin in pins:
                store.obtain(path, pin, store.urls(repo, str(step.commit), path, repo.url))
            diff = diffs.changed_lines(store, *pins, lambda file: not clues.NOT_CODE.search(file))
            holds = [bool(store.git.maybe("grep", "-lIw", "-e", c.name, pins[1])) for c in found]
        named = clues.naming(items, task.project.terms, path.rpartition("/")[2])
        scores[path] = named, clues.meeting(found, diff), holds, len(_HOT.findall(diff)), len(diff)
    return sorted(moves, key=scores.__getitem__, reverse=True)


def _walk(task: Task, step: Step, path: str, old: str, new: str) -> Gathered:
    repo, store, commit = task.project.repo, task.project.submodules, str(step.commit)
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
        line = [like(step.after, one) for one in step.source.line(revs)]
        return _search(task, step, f"The commits of {path}", line)

    # The rest of the culprit may need the new pin in order to build, or its parent the old one.
    behind: dict[str, str] = {}
    found = None
    with suppress(EndFails):
        found = on(commit)
    found = found or on(str(step.after.parent))
    inner = max(found.steps, key=lambda inner: size(inner.change), default=None)
    if inner is None or not inner.blamed or part_of(step, inner) < 1 / 2:
        return Gathered([evidence("submodule", f"No one commit of {path} explains the change.")])
    candidates = [behind[rev] for rev in inner.blamed]
    described = store.describe(candidates, urls[0] if urls else "")
    task.journal.add(Described(described))
    which = "the commit is" if len(candidates) == 1 else f"it is one of {len(candidates)}, up to"
    summary = f"Of {len(pins) - 1} commits in {path}, {which} {candidates[-1][:10]}, "
    summary += f'"{described[candidates[-1]]["subject"]}" ({task.amount(inner.change)}).'
    before, after = (
        task.journal.median(found.stage, inner.position + at) for at in (-1, len(inner.among) - 1)
    )
    rows = [Row(name=f"{path} at {candidates[-1][:10]}", before=before, after=after)]
    facts = Submodule(path=path, first_bad=candidates[-1], candidates=candidates)
    return Gathered(
        [evidence("submodule", summary, "done", task.journal.metric.unit, rows)],
        {"submodule": facts},
    )
