"""`verify`: sets a revision against the good end of a search, in the way that it measured."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bisector.commands import command_lines
from bisector.commands.plan import Plan
from bisector.core import journal as journals
from bisector.core import nights
from bisector.core.errors import UserError
from bisector.core.events import Concluded, Surveyed
from bisector.core.records import Advice, BenchmarkRow, Recovery
from bisector.core.request import Request
from bisector.core.versions import as_version
from bisector.history import working_tree
from bisector.history.git import Git
from bisector.history.repository import checkout_root, is_url
from bisector.measure.measurer import Variant
from bisector.narrow import benchmark
from bisector.narrow.findings import Findings
from bisector.narrow.narrowing import against_clearing
from bisector.narrow.stage import Stage
from bisector.narrow.survey import Surveyor
from bisector.narrow.task import EndFails, Task
from bisector.report import assemble, recovery
from bisector.report.shape import Report

_MOST_DUELS, _MOST_DUELS_FOR_THE_LARGEST = 16, 60  # for a gain on the bad end to show


def search_in(folder: Path) -> Path:
    """In a watch's folder, the search that found the latest slowdown."""
    if not (folder / nights.NAME).exists():
        return folder
    if not (findings := nights.read(folder).findings):
        raise UserError(f"The watch in {folder} has found no slowdown, so there is none to verify.")
    return folder / findings[-1].folder


def _report(folder: Path) -> Report:
    return assemble.assemble(assemble.Outline(journals.read_started(folder)), "")


def as_search(search: Request, rev: str) -> Request:
    """`search` is the request that is stored in its --out."""
    folder = Path(str(search.out))
    if search.command != "run" or search.verifies or search.find == "fix" or search.good_env:
        raise UserError(
            f"{folder} holds no search for a slowdown among one project's revisions, so there is "
            "nothing to verify. `mxbisect compare` sets any two side by side."
        )
    report = _report(folder)
    if not ((ends := report["ends"]) and recovery.losses(report)):
        raise UserError(f"The search in {folder} has found no loss, so there is none to win back.")
    revs, builds = [ends["good"], ends["bad"]], search.builds
    if not as_version(revs[0]):
        names = [report["aliases"].get(end, end) for end in revs]
        builds, pinned = "source", [*revs, rev]
    elif as_version(rev):
        names, pinned = revs, []
    else:  # a commit can be set only against commits: those of the releases
        names, pinned, builds = [end.split(".post")[0] for end in revs], [], "source"
    request = replace(search, revs=[*names, rev], pinned=pinned, builds=builds, good="", bad="")
    request = replace(request, verifies=str(folder), out=None, base=None, threshold=None)
    return _in_this_checkout(request) if rev == working_tree.NAME else request


def _in_this_checkout(request: Request) -> Request:
    """A fix may be made in another clone or worktree than the one that was searched."""
    here, good = checkout_root(Path.cwd()), (request.pinned or ["HEAD"])[0]
    searched = checkout_root(Path(request.repo or request.cwd))
    searched = None if is_url(request.repo or "") else searched
    if not here or here == searched:
        return request
    if searched and not Git(here).maybe("rev-list", "-1", good, "--"):
        return request
    script = Path(request.cwd, request.workload or "")
    if searched and script.is_file() and script.is_relative_to(searched):
        request = replace(request, workload=str(here / script.relative_to(searched)))
    return replace(request, repo=str(here))


def run(plan: Plan, task: Task) -> None:
    search, journal = _report(Path(task.request.verifies)), task.journal
    label = next((row["variant"] for row in search["measurements"][::-1]), "")
    variant = Variant(label.split()[0], label=label) if label else Variant()
    try:
        stage = _stage(plan, task, variant, _held(plan, task, search))
        found = stage.run()
    except EndFails as failure:
        if failure.reason != "did not run" or not _held(plan, task, search):
            raise
        journal.note("The bad end's benchmark doesn't run on both sides, so each ran its own.")
        stage = _stage(plan, task, variant, ())
        found = stage.run()
    if journal.of(Surveyed):
        Surveyor(task, plan.source, (stage.line[0], stage.line[1]), variant).settle()
    said = Concluded("measured", found.stage, None, ends=found.ends)
    said.searched = {journal.metric.name: found.verdict}
    rows = assemble.assemble(assemble.Outline([*journal.all, said]), "")["benchmarks"]
    lost = recovery.losses(search)
    said.recovery = won = recovery.of(search, rows, _gains(plan, task, stage, lost), plan.revs[2])
    if not any(row["status"] == "slower" for row in rows):
        said.doubt = _doubt(found, rows, lost, won) or against_clearing(task, variant, found)
        said.verdict = "inconclusive" if said.doubt else "no_regression"
    if said.verdict != "no_regression":
        again = command_lines.verify(task.request.verifies, task.request.revs[2])
        said.advice = [Advice(text="To try again after a change:", command=again)]
    both = [plan.revs[0], task.request.revs[2]]
    said.reproduce = command_lines.line(task.request, command="compare", revs=both)
    journal.add(said)


def _held(plan: Plan, task: Task, search: Report) -> tuple[tuple[str, str], ...]:
    """The benchmark as the bad end has it, so that no edit to it passes for a fix.

    But a culprit that lies in those very files must be mended there.
    """
    if plan.source.kind != "commit" or any(c.get("changes_benchmark") for c in search["culprits"]):
        return ()
    good, bad, rev = plan.revs
    files = sorted({*benchmark.changing(task, good, bad), *benchmark.changing(task, bad, rev)})
    if edited := set(files).intersection(task.project.repo.changed_paths(rev, bad)):
        task.journal.note(
            f"{benchmark.listed(sorted(edited))} has changed since the search. Both sides ran the "
            "version of its bad end."
        )
    return benchmark.version_at(task, bad, files)


def _stage(plan: Plan, task: Task, variant: Variant, held: tuple[tuple[str, str], ...]) -> Stage:
    good, _, fixed = benchmark.pin(plan.candidates(), held)
    return Stage(task, plan.source, "Against the good end", [good, fixed], variant)


def _gains(plan: Plan, task: Task, stage: Stage, lost: dict[str, float]) -> list[BenchmarkRow]:
    """The bad end against the revision, until the benchmarks that were slower are settled."""
    _, bad, fixed = benchmark.pin(plan.candidates(), stage.line[0].pinned)
    if bad.rev == fixed.rev:
        return []
    task.progress.asking("How much faster is it than the bad end?", None)
    ends = Surveyor(task, plan.source, (fixed, bad), stage.variant)
    most = dict.fromkeys(lost, _MOST_DUELS) | {_largest(lost): _MOST_DUELS_FOR_THE_LARGEST}
    limits = np.array([most.get(name, 0) for name in ends.followed.names])
    while (ends.survey().open & (len(ends.duels()) < limits)).any():
        ends.play()
    return ends.rows()


def _largest(lost: dict[str, float]) -> str:
    return max(lost, key=lost.__getitem__)


def _doubt(
    found: Findings, rows: list[BenchmarkRow], lost: dict[str, float], won: Recovery
) -> str | None:
    """Why a revision in which nothing is slower doesn't pass."""
    printed = {row["name"] for row in rows}
    unclear = [row["name"] for row in rows if row["status"] in ("unsettled", "missing")]
    if unclear := [*unclear, *(name for name in lost if name not in printed)]:
        return f"A loss isn't ruled out for {benchmark.listed(unclear)}."
    if found.verdict != "no_regression":
        return "The runs vary too much to rule a loss out."
    # On another day or machine the loss may not show at all, and then any revision would pass.
    if not won["benchmarks"].get(_largest(lost)):
        return "The search's own bad end isn't slower here and now, so no fix can be shown."
    return None
