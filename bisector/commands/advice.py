"""What to try next, when a search ends without a commit to blame."""

import math
import statistics
from dataclasses import replace

import msgspec

from bisector.commands import command_lines
from bisector.commands.plan import Plan
from bisector.core.events import StageOpened
from bisector.core.records import Advice, Metric
from bisector.core.request import Request
from bisector.narrow.findings import Findings, Step
from bisector.narrow.suite_figures import choices
from bisector.narrow.task import Task
from bisector.projects.built_in import MEMORY
from bisector.report.figures import amount, quantity
from bisector.strategy import ratio

_NOTICED = 2  # MiB: memory is only glanced at while time is judged


def for_findings(plan: Plan, task: Task, found: Findings, unbuilt: list[Step]) -> list[Advice]:
    request = task.request
    if found.reason == "threshold_outside_ends":
        text = f"--threshold {request.threshold:g} doesn't separate the ends. Choose a line "
        task.journal.note(text + "between their figures, or leave it out.")
        return [_try(request, "Let mxbisect find the line.", threshold=None)]
    if found.reason == "good_end_times_out":
        return [_try(request, "The good end times out too: raise --timeout.")]
    if found.verdict == "no_regression":
        return _other_metrics(plan, task, found) + _elsewhere(plan, task, found)
    if found.verdict == "gradual":
        text = "Look for smaller steps, at the cost of more runs."
        return [_try(request, text, min_change=request.min_change / 3), *_to_verify(task)]
    if found.verdict == "inconclusive" and found.reason != "no_commit":
        more = f"About {found.runs_to_settle} more runs" if found.runs_to_settle else "More runs"
        text = f"The runs vary too much. {more} would settle it at this noise; a quieter machine "
        text += "(see `mxbisect doctor`), a longer workload or a larger --min-change takes fewer."
        larger = _try(request, text, min_change=min(0.5, request.min_change * 2))
        return [*_other_metrics(plan, task, found), larger]
    advice = [_through_the_commits(task, step) for step in unbuilt]
    return advice + (_to_verify(task) if found.steps else [])


def _to_verify(task: Task) -> list[Advice]:
    request = task.request
    if request.find == "fix" or request.good_env:
        return []
    if not (request.repo or request.builds_its_own or task.project.origin.is_at_hand):
        text = "To see how much another release wins back, or a fix in a clone (`.`):"
        return [Advice(text=text, command=command_lines.verify(task.journal.out, "REV"))]
    text = "To see how much a fix in your working tree wins back:"
    return [Advice(text=text, command=command_lines.verify(task.journal.out))]


def _try(request: Request, text: str, **changes: object) -> Advice:
    return Advice(text=text, command=command_lines.line(request, **changes) if changes else None)


def _through_the_commits(task: Task, step: Step) -> Advice:
    request, origin = task.request, task.about(step.project).project.origin
    good, bad = (end.rev.split(".post")[0] for end in (step.before, step.after))
    package = None if step.source.own_packages else request.package
    text = "Go on through the commits between the two releases."
    if request.builds != "wheels" and not origin.is_at_hand:  # so cloning was tried, and failed
        request = replace(request, repo="CLONE")
        text = "Clone the repository, and go on through the commits between the two releases."
    return _try(request, text, good=good, bad=bad, builds="source", package=package, threshold=None)


def _sought(metric: Metric, request: Request) -> int:
    """The sign of the change that is being looked for."""
    worse = -1 if metric.higher_is_better else 1
    return -worse if request.find == "fix" else worse


def _other_metrics(plan: Plan, task: Task, found: Findings) -> list[Advice]:
    """Figures that weren't judged, yet clearly got worse between the ends."""
    request, journal = task.request, task.journal
    last = next(stage.size - 1 for stage in journal.of(StageOpened) if stage.id == found.stage)
    good, bad = ([run for run in journal.runs(found.stage, end) if run.value] for end in (0, last))
    advice = []
    for metric in journal.metrics[1:]:
        name = metric.name
        rounds = zip(good, bad, strict=False)
        pairs = [(old.figures.get(name, 0), new.figures.get(name, 0)) for old, new in rounds]
        pairs = [pair for pair in pairs if min(pair) > 0]
        # A built-in workload runs for a set time, so its length says nothing.
        if len(pairs) < 2 or (name == "wall" and plan.workload.built_in):
            continue
        before, after = zip(*pairs, strict=True)
        change = ratio(before, after, request.confidence)
        worse = _sought(metric, request)
        if name in MEMORY and abs(statistics.median(after) - statistics.median(before)) < _NOTICED:
            continue
        if min(worse * math.log1p(bound) for bound in change.interval) > request.min_change:
            how = amount(msgspec.to_builtins(metric), change.change)
            text = f"Another figure did change: {name} is {how}. Chase that."
            if name in MEMORY:
                old, new = (
                    quantity(statistics.median(side), metric.unit) for side in (before, after)
                )
                text = f"The speed is level, but {name.replace('_', ' ')} went from {old} to {new}."
                text += " Search that."
            advice.append(_try(request, text, metric=name, threshold=None))
    return advice


def _elsewhere(plan: Plan, task: Task, found: Findings) -> list[Advice]:
    request = task.request
    advice = []
    better = -_sought(task.journal.metric, request)
    if found.ends and min(better * bound for bound in found.ends.interval) > request.min_change:
        other = "fix" if request.find == "regression" else "regression"
        text = "The ends differ the other way round. Find what made that difference."
        advice.append(_try(request, text, find=other))
    if plan.project.wants_gpu and not plan.context.gpu:
        text = "This ran on the CPU. If the slowdown was seen on a GPU, try there."
        advice.append(_try(request, text, device="gpu"))
    workload = plan.workload.built_in
    if workload and workload.takes_images and not request.data_path:
        advice.append(_try(request, "Try your own data.", data="real", data_path="YOUR_IMAGES"))
    judged = set(choices(task.journal))
    if names := [metric.name for metric in task.journal.metrics[1:] if metric.name not in judged]:
        advice.append(
            _try(request, f"Judge another metric with --metric: {', '.join(names[:12])}.")
        )
    return advice
