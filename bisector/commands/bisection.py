"""The main job: from two versions to a verdict, with its evidence."""

from dataclasses import replace

from bisector.commands import check, conclusion
from bisector.commands.plan import Plan
from bisector.core.events import Concluded, Explained
from bisector.core.evidence import Row, evidence
from bisector.explain import gather
from bisector.measure.measurer import Variant
from bisector.narrow import looking_back, suite
from bisector.narrow.findings import size
from bisector.narrow.stage import Stage
from bisector.narrow.suite import Accounts
from bisector.narrow.task import Task


def run(plan: Plan, task: Task) -> None:
    if task.request.base and check.nothing_matters(plan):
        task.journal.add(Concluded("no_regression", "", None))
        return
    if len(plan.revs) == 1:
        variant = _variants(replace(plan, revs=plan.revs * 2), task)[0]
        revs = [looking_back.good_end(task, plan.source, plan.revs[0], variant), *plan.revs]
        source = plan.project.commits(revs) if plan.source.kind == "commit" else plan.source
        plan = replace(plan, source=source, revs=revs)
    tried: list[Accounts] = []
    for variant in _variants(plan, task):
        for known in suite.follow(task, variant, plan.source, *plan.revs):
            conclusion.record(plan, task, known, finished=False)
        tried.append(known)
        if known.verdict() not in ("no_regression", "inconclusive"):
            tried = [known]
            break
    # Nothing is cleared unless every variant is.
    known = next((one for one in tried if one.verdict() != "no_regression"), tried[-1])
    conclusion.record(plan, task, known, finished=True)
    if culprits := known.culprits(known.findings()):
        gather.explain(task, culprits)
        conclusion.record(plan, task, known, finished=True)  # the advice may have changed


def _variants(plan: Plan, task: Task) -> list[Variant]:
    """The iterators to try, in order, until one shows a change."""
    request, workload = task.request, plan.workload.built_in
    if not workload or not workload.has_real_data:
        return [Variant()]
    dummy, real = (Variant(data, label=f"{data} data") for data in ("dummy", "real"))
    if request.data == "both":
        return [_regressed(plan, task, dummy, real)]
    if request.data == "auto":
        return [real] if request.data_path else [dummy, real]
    return [real if request.data == "real" else dummy]


def _regressed(plan: Plan, task: Task, dummy: Variant, real: Variant) -> Variant:
    """Measure each end with each iterator, say where the loss is, and give the one to bisect."""
    ends, faster = plan.candidates(), task.request.find == "fix"
    computing, feeding = (
        Stage(task, plan.source, f"The ends with {variant.label}", ends, variant, faster).run()
        for variant in (dummy, real)
    )
    chosen, summary = real, "Neither iterator shows a clear change."
    if computing.steps:
        chosen, summary = dummy, "The change shows with dummy data, so it is in computing."
        if feeding.steps and size(feeding.steps[0].change) > 2 * size(computing.steps[0].change):
            chosen = real
            summary = "Some of the change is in computing, more in the input pipeline."
    elif feeding.steps:
        summary = "The change shows only with real data, so it is in the input pipeline."
    rows = []
    for variant, stage in ((dummy, computing.stage), (real, feeding.stage)):
        before, after = (task.journal.median(stage, end) for end in (0, 1))
        rows.append(Row(name=variant.label, before=before, after=after))
    found = evidence("data", summary, "done", task.journal.metric.unit, rows)
    task.journal.add_once(Explained(None, "data", [found]))
    task.progress.say(summary)
    return chosen
