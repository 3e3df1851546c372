"""Puts the account in the journal, with all that a report needs to say about its commits."""

import math
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from bisector.commands import advice, command_lines
from bisector.commands.plan import Plan
from bisector.commands.portable import portable
from bisector.core.errors import Failure
from bisector.core.events import Blame, Concluded, Explained, Started, Surveyed
from bisector.core.records import AccountPart, Change, MendedStep
from bisector.core.versions import final_releases
from bisector.history import fate
from bisector.narrow import benchmark
from bisector.narrow.account import Account, Part
from bisector.narrow.findings import Findings, Step
from bisector.narrow.suite import Accounts, Blamed
from bisector.narrow.task import Task


def record(plan: Plan, task: Task, known: Accounts, finished: bool) -> None:
    """Until it is `finished`, a verdict can blame but not clear."""
    findings = known.findings()
    if not findings or not (found := findings[metric := known.main(findings)]).stage:
        return
    account, culprits = known.searched[metric], known.culprits(findings)
    parts, rest = account.parts(), account.rest()
    verdict = found.verdict if finished or found.steps else "inconclusive"
    said = Concluded(verdict, found.stage, None, ends=found.ends, finished=finished)
    said.suspects, said.doubt = found.suspects, found.doubt if finished and found.doubt else None
    said.account = [_entry(task, part) for part in parts]
    if rest and abs(rest.change) > 1e-9:
        said.account.append(
            AccountPart(kind="unexplained", first=None, last=None, change=rest.change)
        )
    said.mended = [_mended(step) for step in found.mended if not step.backwards]
    if culprits:
        said.verdict = "culprit" if all(one.step.commit for one in culprits) else "range"
        if all(one.step.is_provisional for one in culprits):
            said.verdict = "inconclusive"
        said.culprits = [_culprit(task.about(one.step.project), one) for one in culprits]
        said.unexplained = _unexplained(parts, rest)
    if task.journal.of(Surveyed):
        said.searched = {m.name: one.verdict for m, one in findings.items() if one.finished}
    with task.journal.judging(task.journal.chosen and metric.name):
        if finished or found.steps:
            how = _to_reproduce(plan, task, found)
            said.reproduce = command_lines.line(task.request, **how)
            said.portable = portable(plan, **how)
        if finished and verdict == "no_regression" and (doubt := _not_cleared(task, said)):
            said.verdict, said.doubt = "inconclusive", doubt
        elif finished:
            said.advice = advice.for_findings(plan, task, found, _worth_searching(task, account))
    for step in (*(part.step for part in parts), *found.mended):
        back = step.cancelled_by.blamed if step.cancelled_by else []
        task.about(step.project).introduce([*step.blamed[:1], *step.blamed[-1:], *back[-1:]])
    task.about(found.project).introduce(found.suspects)
    earlier = _last_said(task)
    if not earlier or replace(said, at=earlier.at) != earlier:
        task.journal.add(said)


def _last_said(task: Task) -> Concluded | None:
    """Since the command was last begun."""
    since = (one for one in reversed(task.journal.all) if isinstance(one, Concluded | Started))
    return last if isinstance(last := next(since, None), Concluded) else None


def _not_cleared(task: Task, said: Concluded) -> str | None:
    """A suite is cleared only if all its benchmarks are."""
    sought = "faster" if task.request.find == "fix" else "slower"
    rows = [row for table in task.journal.of(Surveyed)[-1:] for row in table.benchmarks]
    left = [r["name"] for r in rows if r["status"] in (sought, "unsettled", "missing")]
    if not (left := [name for name in left if name not in said.searched]):
        return None
    return (
        f"No benchmark is surely {sought}, but that isn't ruled out for {benchmark.listed(left)}. "
        "Raise --min-change, or keep to the others with --metric."
    )


def _worth_searching(task: Task, account: Account) -> list[Step]:
    """Steps between releases; but not where the evidence points at how a wheel was built."""
    built = {one.culprit for one in task.journal.of(Explained) if one.facts.get("wheel_differs")}
    return [step for step in account.unsearched() if step.after.rev not in built]


def _entry(task: Task, part: Part) -> AccountPart:
    kind = "slow_down" if (part.kind, task.request.find) == ("speed_up", "fix") else part.kind
    revs = part.step.blamed or [part.step.after.rev]
    return AccountPart(kind=kind, first=revs[0], last=revs[-1], change=math.expm1(part.change))


def _unexplained(parts: list[Part], rest: Change | None) -> Change | None:
    """All but the culprits."""
    others = math.exp(sum(part.change for part in parts if part.kind != "culprit"))
    if not rest or (others == 1 and abs(rest.change) <= 1e-9):
        return None
    middle, low, high = ((1 + change) * others - 1 for change in (rest.change, *rest.interval))
    return Change(middle, (low, high))


def _to_reproduce(plan: Plan, task: Task, found: Findings) -> dict[str, Any]:
    """How the request changes into one that compares the two sides of the largest culprit."""
    changes: dict[str, Any] = {"metric": task.journal.chosen or task.request.metric}
    if task.request.good_env:  # both lists are needed, and `compare` takes none
        return changes
    changes |= {"command": "compare", "revs": plan.revs}
    if not (largest := max(found.steps, key=lambda step: step.share, default=None)):
        return changes
    if not (largest.project or largest.package):
        changes["revs"] = [largest.before.rev, largest.after.rev]
    if largest.after.kind == "commit":
        changes["builds"] = "source"
        changes["build_option"] = largest.commits.implied() | task.request.build_option
    if largest.variant.label:
        changes["data"] = largest.variant.data
    return changes


def _mended(step: Step) -> MendedStep:
    back = step.cancelled_by
    return MendedStep(
        first_bad=step.span[1],
        change=step.change.change,
        mended_by=back.span[1] if back and len(back.among) == 1 else None,
    )


def _culprit(task: Task, blamed: Blamed) -> Blame:
    step, won_back = blamed.step, blamed.account.shares(blamed.metric.higher_is_better)[1]
    blame = Blame(
        last_good=step.among[0].parent or step.before.rev,
        first_bad=step.blamed[-1],
        candidates=step.blamed,
        change=step.change.change,
        interval=step.change.interval,
        share=step.share,
        confidence=step.confidence,
        cause=step.cause,
        releases=[],
        stage=step.stage,
        position=step.position,
        width=len(step.among),
        parents=[],
        won_back=round(won_back, 4) or None,
        package=step.package or step.source.package,
        benchmarks=blamed.benchmarks,
        provisional=step.is_provisional,
    )
    if step.source.kind == "commit":
        _add_history(task, step, blame)
    return blame


def _add_history(task: Task, step: Step, blame: Blame) -> None:
    repo, rev = task.project.repo, blame.first_bad
    known = said.culprits if (said := _last_said(task)) else []
    if same := next((one for one in known if one.candidates == blame.candidates), None):
        for name in ("releases", "parents", "merged_by", "diffstat", "undone", "changes_benchmark"):
            setattr(blame, name, getattr(same, name))
        return
    blame.releases, blame.parents = repo.releases_with(rev), repo.parents(blame.candidates[0])
    blame.changes_benchmark = list(filter(benchmark.is_benchmark, benchmark.changed_by(task, step)))
    with suppress(Failure):  # a partial clone may lack what these read
        if step.commit:
            final = final_releases(blame.releases)
            blame.merged_by = fate.merged_by(repo, rev, step.tip.rev)
            blame.diffstat = repo.diffstat(blame.last_good, rev)
            blame.undone = fate.undone(repo, blame.last_good, rev, final, step.tip.rev)
    later = [blame.merged_by, blame.undone["commit"] if blame.undone else None]
    task.introduce([blame.last_good, *blame.candidates, *filter(None, later)])
