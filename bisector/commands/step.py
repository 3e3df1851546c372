"""Judges the current checkout against a fixed line, for `git bisect run`."""

import re
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from bisector.commands.comparison import variants
from bisector.commands.plan import Plan
from bisector.core.cache import Cache
from bisector.core.errors import UserError
from bisector.core.journal import Journal
from bisector.core.progress import Progress
from bisector.core.request import Request
from bisector.history.git import Git
from bisector.history.repository import Repository, checkout_root
from bisector.narrow.dependence import DependenceChecks
from bisector.narrow.findings import Findings
from bisector.narrow.task import Task
from bisector.projects.built_in import WALL
from bisector.report.figures import number
from bisector.strategy import against_line

GOOD, BAD, SKIP = 0, 1, 125
_MOST_RUNS = 15


class _OwnFiles(DependenceChecks):
    """The one of those checks that needs no second candidate."""

    def checks(self) -> list[Callable[[], str | None]]:
        return [self._independent]


def bisect_log(folder: Path) -> str | None:
    """The log of the `git bisect` that is under way here, if one is."""
    return Git(folder).maybe("bisect", "log")


@contextmanager
def as_comparison(request: Request, cache: Cache) -> Iterator[Request]:
    """The last revision is the one to judge, and its uncommitted edits are a patch."""
    if request.threshold is None:
        raise UserError("`step` needs --threshold: the figure that parts good from bad.")
    root = Path(request.repo) if request.repo else checkout_root(Path(request.cwd))
    if root is None or not root.is_dir():
        raise UserError("`step` judges the current checkout, and this folder isn't in one.")
    git = Git(root)
    head = git.maybe("rev-parse", "-q", "--verify", "BISECT_HEAD") or "HEAD"
    # The bisection's ends choose the toolchain, so that it is the same at every step.
    ends = re.findall(r"^# (?:good|bad): \[(\w+)\]", bisect_log(root) or "", re.M)
    with tempfile.TemporaryDirectory(prefix="mxbisect-") as folder:
        patches = list(request.patch)
        edits = Repository(str(root), cache, Progress()).working_tree.patch()
        if edits and head == "HEAD":
            Path(folder, "uncommitted.patch").write_bytes(edits)
            patches.insert(0, f"{folder}/uncommitted.patch")
        revs = [*ends, head]
        yield replace(request, repo=str(root), revs=revs, builds="source", patch=patches)


def run(plan: Plan) -> int:
    request, progress = plan.context.request, plan.context.progress
    with (
        tempfile.TemporaryDirectory(prefix="mxbisect-") as folder,
        closing(Journal(Path(folder, "out"), progress)) as journal,
    ):
        task = Task(request, plan.project, plan.measurer(journal), journal, progress)
        return plan.carried_out(_judge, task)


def _judge(plan: Plan, task: Task) -> int:
    line, say = task.request.threshold or 0, task.progress.say
    candidate, variant = plan.candidates()[-1], variants(plan)[0]
    values: list[float] = []
    above = None
    while above is None and len(values) < _MOST_RUNS:
        run = task.measurer.measure(plan.source, candidate, variant)
        task.record("step", 0, candidate, run)
        is_timed = run.value and task.journal.metric == WALL
        if run.status == "skipped" or (is_timed and run.work and run.work.hidden_crash):
            say(task.journal.text(run.log)[-2000:])
            return SKIP
        if run.value is None:
            if len(task.journal.runs("step")) - len(values) >= 2:
                say(f"{candidate.name} is bad: it times out.")
                return BAD
            continue
        values.append(run.value)
        above = against_line(values, line, task.request.confidence)
    found = Findings("measured", stage="step", line=[candidate])
    if why := _OwnFiles(task, plan.source, variant, found).doubt():
        raise UserError(why)
    typical = number(statistics.median(values))
    figures = f"{typical} against {number(line, 6)}, over {len(values)} runs"
    if above is None:
        say(f"{candidate.name} is too near the line to judge: {figures}.")
        return SKIP
    good = set(values) == {line} or above == task.journal.metric.higher_is_better
    say(f"{candidate.name} is {'good' if good else 'bad'}: {figures}.")
    return GOOD if good else BAD
