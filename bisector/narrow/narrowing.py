"""The one loop: take the largest open gap, open it into a line or rule on it, and record that.

An opener turns a gap into a finer line. A check is asked only about a step that no opener could
narrow, and that is therefore about to be blamed. Both are asked in the order of their list.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from bisector.candidates.source import Source
from bisector.history.submodules import Unreachable
from bisector.measure.measurer import Variant
from bisector.narrow import (
    benchmark,
    blame,
    configuration,
    mends,
    openers,
    packages,
    same_work,
    shortcuts,
)
from bisector.narrow.account import Account
from bisector.narrow.dependence import DependenceChecks
from bisector.narrow.figure_checks import FigureChecks
from bisector.narrow.findings import Findings, Step
from bisector.narrow.gaps import Doubted, Gap, Line, Moves, Ruling, Stands, Unsettled
from bisector.narrow.stage import Stage
from bisector.narrow.task import EndFails, Task

OPENERS: list[Callable[[Task, Gap, Step], Moves]] = [
    openers.fork_into_branch,
    mends.cancelled_by_size,
    packages.package_into_versions,
    packages.step_into_dependencies,
    openers.releases_into_commits,
    openers.merge_into_branch,
    shortcuts.guess_into_real_builds,
]
# None: the step stands, as far as this check can tell. A line: the step lies elsewhere, on that.
CHECKS: list[Callable[[Task, Gap, Step], Ruling | Line | None]] = [
    blame.of_our_making,
    same_work.of_other_work,
    blame.of_packaging,
    configuration.of_a_setting,
    blame.of_a_patch,
    blame.of_the_benchmark,
    configuration.of_a_lost_pin,
    blame.of_an_ignored_commit,
    mends.undone_by_lines,
    blame.of_chance,
]


def narrow(task: Task, variant: Variant, source: Source, good: str, bad: str) -> Iterator[Account]:
    """Yields the account each time that something has been learnt."""
    account = Account(Line("ends", "", [good, bad], (), source, variant), task.request.min_change)
    work: dict[Gap, Iterator[None]] = {}
    while gap := account.next_open():
        next(work.setdefault(gap, _work_on(task.about(gap.on.project), account, gap)))
        yield account


def _work_on(task: Task, account: Account, gap: Gap) -> Iterator[None]:
    """Pauses whenever the account has changed, so that a new step is followed at once."""
    moves = _for_step(task, gap, gap.step) if gap.step else _for_ends(task, gap)
    move = next(moves)
    while isinstance(move, Line):
        account.open(gap, move)
        try:
            with closing(_stage(task.about(move.project), move).findings()) as search:
                for found in search:
                    account.fill(gap, found)
                    yield
                    if not gap.line:  # a guess that has been dropped
                        break
        except (EndFails, Unreachable) as error:
            account.open(gap, None)
            move = moves.throw(error)
        else:
            if move.audit and gap.inner and gap.found:
                account.audited(gap, move.audit(move, gap.found))
                yield
            move = moves.send(found)
    if isinstance(move, Doubted):
        task.journal.note(move.why)
    account.rule(gap, move)
    yield


def _for_step(task: Task, gap: Gap, step: Step) -> Moves:
    for opener in [] if step.is_ours else OPENERS:
        yield from opener(task, gap, step)
    yield next(filter(None, (check(task, gap, step) for check in CHECKS)), Stands())
    yield Unsettled()


def _for_ends(task: Task, gap: Gap) -> Moves:
    """The two ends of the search, or a stretch that may hide a step."""
    yield from openers.ends_into_line(task, gap)
    if not gap.parent and gap.found and (why := against_clearing(task, gap.on.variant, gap.found)):
        yield Doubted(why)
    yield Unsettled()


def against_clearing(task: Task, variant: Variant, found: Findings) -> str | None:
    assert found.source
    FigureChecks(task, found.source, variant, found).warn_of_spread()
    for checks in (FigureChecks, DependenceChecks) if found.verdict == "no_regression" else ():
        if why := checks(task, found.source, variant, found).doubt():
            return why
    return None


def _stage(task: Task, line: Line) -> Stage:
    source, variant, candidates = line.source, line.variant, line.candidates
    title = f"{line.title} ({variant.label})" if variant.label else line.title
    title = ", ".join(filter(None, [title, *source.edition[-1:]]))
    if source.kind == "commit":
        candidates = benchmark.pin(candidates, line.benchmark)
    faster = (task.request.find == "fix") != line.backwards
    stage = Stage(task, source, title, candidates, variant, faster, skipped=source.skipped())
    stage.least = max(line.least, task.request.min_change)
    if line.suspects and source.kind == "commit":
        stage.weigh = partial(line.suspects.weights, source, candidates)
        stage.weigh_gain = partial(line.suspects.beside, source, candidates)
    return stage
