"""Puts what a search has found in the journal, with all that a report needs to say about it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from bisector.candidates.commits import Commits
from bisector.commands import advice, command_lines
from bisector.commands.plan import Plan
from bisector.core.errors import Failure
from bisector.core.events import Blame, Concluded, Run
from bisector.core.records import AccountPart, MendedStep, Verdict
from bisector.core.versions import final_releases
from bisector.history import fate
from bisector.narrow import benchmark_files
from bisector.narrow.breakdown import Breakdown, Part
from bisector.narrow.lines import Regression
from bisector.narrow.ranges import Reversed
from bisector.narrow.suite import Culprit, Investigation
from bisector.narrow.task import Task
from bisector.strategy.intervals import Loss

_MORE_RUNS = 1.1  # by this factor they grow before the sizes are brought up to date
_FROM_HISTORY = (
    *("releases", "parents", "merged_by", "diffstat"),
    *("undone", "changes_benchmark", "landings"),
)


class Recorder:
    """Keeps the journal's conclusion in step with one search."""

    def __init__(self, plan: Plan, task: Task, search: Investigation) -> None:
        self._plan, self._task, self.search = plan, task, search
        self._last: Concluded | None = None
        self._shape: object = None
        self._runs = 0

    def verdict(self) -> Verdict:
        return self.search.verdict(self.search.breakdowns())

    def keep_current(self) -> None:
        """Records the conclusion if its parts have changed, or if it rests on many more runs."""
        parts = (part for one in self.search.breakdowns() for part in one.parts)
        shape = [(part.kind, part.regression.sides, part.is_provisional) for part in parts]
        runs = len(self._task.journal.of(Run))
        if shape != self._shape or runs > _MORE_RUNS * self._runs:
            self._shape, self._runs = shape, runs
            self.record()

    def record(self, is_final: bool = False, has_stopped: bool = False) -> None:
        if not (breakdowns := self.search.breakdowns(has_stopped)):
            return
        main, culprits = breakdowns[0], self.search.culprits(breakdowns)
        task, benchmark = self._task.about(None, main.benchmark), main.benchmark
        said = Concluded(self.search.verdict(breakdowns), main.root.stage, None, finished=is_final)
        said.ends = benchmark.change(main.root.found.ends) if main.root.found.ends else None
        said.benchmarks = self.search.table(breakdowns)
        said.account = _account(main)
        said.mended = [_undone(*one) for one in main.undone if not one[0].backwards]
        said.culprits = [self._blame(culprit) for culprit in culprits]
        if culprits and main.rest:
            others = sum(part.loss for part in main.parts if part.kind != "culprit")
            if abs(others + main.rest.size) > 1e-9:
                said.unexplained = benchmark.change(Loss(others + main.rest.size, main.rest.margin))
        elif not (culprits or main.is_cleared):
            furthest, found = main.furthest
            said.suspects = list(found.suspects)
            task.about(furthest.line.project if furthest.line else None).introduce(said.suspects)
        if is_final and not culprits:
            said.doubt = self.search.doubt or main.doubt or None
        if is_final or culprits:
            how = _to_reproduce(self._plan, task, said, main.culprits)
            said.reproduce = command_lines.line(task.request, **how)
            said.portable = command_lines.portable(self._plan, **how)
        if is_final:
            said.advice = advice.for_conclusion(self._plan, task, said, main)
        undone = (
            one for regression, ruling in main.undone for one in (regression, ruling.speed_up)
        )
        for one in (*(part.regression for part in main.parts), *undone):
            task.about(one.line.project).introduce([*one.blamed[:1], *one.blamed[-1:]])
        if said != self._last:
            self._last = said
            task.journal.add(replace(said))

    def _blame(self, culprit: Culprit) -> Blame:
        part, regression = culprit.part, culprit.part.regression
        among = part.ruling.among or regression.among
        candidates = [one.blame for one in among if one.blame]
        if regression.commit and not part.is_narrowed:  # a merge, whose branch was being searched
            history = self._task.about(regression.line.project).project.history
            branches = history.branches(regression.commit, regression.span[0])
            candidates[:0] = [rev for branch in branches for rev in branch[1:]]
        blame = Blame(
            last_good=among[0].parent or regression.before.rev,
            first_bad=candidates[-1],
            candidates=candidates,
            change=regression.change.change,
            interval=regression.change.interval,
            share=part.share,
            confidence=regression.confidence,
            cause=part.ruling.cause or regression.cause,
            releases=[],
            stage=regression.stage,
            position=regression.low + 1,
            width=regression.high - regression.low,
            parents=[],
            won_back=round(culprit.breakdown.won_back, 4) or None,
            package=regression.package,
            benchmarks=culprit.benchmarks,
            provisional=part.is_provisional,
            slow_runs=regression.slow_runs,
        )
        known = self._last.culprits if self._last else []
        if same := next((one for one in known if one.candidates == candidates), None):
            return replace(blame, **{name: getattr(same, name) for name in _FROM_HISTORY})
        if regression.source.kind == "commit":
            _add_history(self._task.about(regression.line.project), part, blame)
        return blame


def _add_history(task: Task, part: Part, blame: Blame) -> None:
    repo, history, regression = task.project.repo, task.project.history, part.regression
    rev, tip = blame.first_bad, regression.tip.rev
    blame.releases = repo.releases_with(rev, *task.request.names, blame.package or "")
    blame.parents = repo.parents(blame.candidates[0]) if part.is_narrowed else [blame.last_good]
    changed = benchmark_files.changed_by(task, regression)
    blame.changes_benchmark = list(filter(benchmark_files.is_benchmark, changed))
    with suppress(Failure):  # a partial clone may lack what these read
        if len(blame.candidates) == 1:
            patch, final = history.patch(blame.last_good, rev), final_releases(blame.releases)
            blame.merged_by = fate.merged_by(repo, rev, tip)
            blame.diffstat = repo.diffstat(blame.last_good, rev)
            blame.undone = fate.undone(repo, patch, rev, final, tip)
            if part.range and not regression.backwards:
                blame.landings = history.landings(regression.span, part.range.route())
    later = [blame.merged_by, blame.undone["commit"] if blame.undone else None]
    later += [rev for one in blame.landings for rev in (one["commit"], one["undone_by"])]
    task.introduce([blame.last_good, *blame.candidates, *filter(None, later)])


def _account(breakdown: Breakdown) -> list[AccountPart]:
    benchmark, account = breakdown.benchmark, []
    for part in breakdown.parts:
        kind = "slow_down" if part.kind == "speed_up" and benchmark.seeks_fix else part.kind
        revs = part.regression.blamed or [part.regression.after.rev]
        change = math.expm1(benchmark.sign * part.loss)
        account.append(AccountPart(kind=kind, first=revs[0], last=revs[-1], change=change))
    if breakdown.rest and abs(breakdown.rest.size) > 1e-9:
        change = benchmark.change(breakdown.rest).change
        account.append(AccountPart(kind="unexplained", first=None, last=None, change=change))
    return account


def _undone(regression: Regression, ruling: Reversed) -> MendedStep:
    is_named = len(ruling.speed_up.among) == 1 and not ruling.came_first
    return MendedStep(
        first_bad=regression.span[1],
        change=regression.change.change,
        mended_by=ruling.speed_up.span[1] if is_named else None,
    )


def _to_reproduce(
    plan: Plan, task: Task, said: Concluded, culprits: Sequence[Part]
) -> dict[str, Any]:
    """How the request changes into one that compares the two sides of the largest culprit."""
    is_chosen = bool(said.benchmarks[1:]) or task.metric != task.journal.metric()
    changes: dict[str, Any] = {"metric": task.metric.name if is_chosen else task.request.metric}
    if task.request.good_env:  # both lists are needed, and `compare` takes none
        return changes
    changes |= {"command": "compare", "revs": plan.revs}
    if not culprits:
        return changes
    largest = max(culprits, key=lambda part: part.share).regression
    if not (largest.line.project or largest.package):
        changes["revs"] = [largest.before.rev, largest.after.rev]
    if isinstance(source := largest.line.real or largest.source, Commits):
        changes["build_option"] = source.implied() | task.request.build_option
    if largest.after.kind == "commit":
        changes["builds"] = "source"
    if largest.variant.label:
        changes["data"] = largest.variant.data
    return changes
