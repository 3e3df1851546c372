"""`compare` and `sweep`: rows measured side by side in shuffled rounds, with no search."""

import itertools
import math

from bisector.candidates.source import Candidate
from bisector.commands import command_lines, tables
from bisector.commands.plan import Plan
from bisector.commands.portable import portable
from bisector.core.errors import UserError
from bisector.core.events import Concluded, StageOpened, Withdrawn
from bisector.measure.measurer import Arm, Variant
from bisector.narrow import same_work
from bisector.narrow.dependence import DependenceChecks
from bisector.narrow.figure_checks import process_slowed
from bisector.narrow.findings import Findings, size
from bisector.narrow.rounds import Rounds
from bisector.narrow.suite_figures import PLAINLY
from bisector.narrow.task import Task
from bisector.narrow.work_difference import difference
from bisector.report.shape import Report
from bisector.strategy import Change

_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 12
_MOST_DOUBTS = 3


def variants(plan: Plan) -> list[Variant]:
    """Every combination of the values given to --vary."""
    request, workload = plan.context.request, plan.workload.built_in
    vary = {key: _values(values) for key, values in request.vary.items()}
    if request.data == "both":
        vary["data"] = ["dummy", "real"]
    data = "real" if request.data == "real" or request.data_path else "dummy"
    found = []
    for values in itertools.product(*vary.values()):
        chosen = dict(zip(vary, values, strict=True))
        label = " ".join(f"{key}={value}" for key, value in chosen.items())
        if chosen.get("data", data) not in ("dummy", "real"):
            raise UserError("--vary data= takes dummy and real.")
        env = {key[4:]: value for key, value in chosen.items() if key.startswith("env.")}
        params = {k: v for k, v in chosen.items() if k != "data" and not k.startswith("env.")}
        if workload:
            workload.check(request.param | params)
        elif params:
            raise UserError(
                "Only a built-in workload has parameters. Vary a variable: env.KEY=A,B."
            )
        found.append(Variant(chosen.get("data", data), params, env, label))
    return found


def _values(text: str) -> list[str]:
    """Split at the commas that aren't inside brackets, so that a shape can be a value."""
    values, depth = [""], 0
    for char in text:
        depth += (char in "([") - (char in ")]")
        if char == "," and not depth:
            values.append("")
        else:
            values[-1] += char
    return values


def run(plan: Plan, task: Task) -> None:
    request, journal = task.request, task.journal
    sweep = request.command == "sweep"
    candidates = plan.candidates()
    if len({candidate.toolchain for candidate in candidates}) > 1:
        journal.note("No one toolchain suits all of these, so a difference may be the toolchain's.")
    rows = [Arm(c, variant) for variant in variants(plan) for c in candidates]
    rows += [Arm(Candidate("command", command), Variant()) for command in request.against]
    title = ("Releases" if plan.source.kind == "wheel" else "History") if sweep else "Side by side"
    stage = " ".join(["rows", *plan.source.edition])
    journal.add_once(StageOpened(stage, title, plan.source.kind, "", len(rows), evidence=False))
    for position in range(len(rows)) if request.retry else ():
        journal.add(Withdrawn(stage, position, "asked"))
    measured = [run.position for run in journal.runs(stage) if run.value and run.kind != "command"]
    if measured and not journal.reading():  # the journal has lost that line
        task.measurer.measure(plan.source, *rows[measured[0]])
    rounds = Rounds(task, plan.source, stage, rows)
    _play(task, rounds)
    if not request.rounds and rounds.is_level_only_in_turns(_rivals(rounds, sweep)):
        _play(task, rounds)
    rivals = _rivals(rounds, sweep)
    versus = {str(at): rounds.change(at, rival) for at, rival in rivals.items()}
    verdict = Concluded("measured", stage, command_lines.line(request))
    verdict.tables = {str(at): t for at, t in tables.of(rounds, rivals).items()}
    verdict.portable = portable(plan)
    verdict.versus = {at: change for at, change in versus.items() if change}
    doubts = (_doubt(task, rounds, *pair) for pair in rivals.items())
    verdict.doubt = " ".join(list(filter(None, doubts))[:_MOST_DOUBTS]) or _all_alike(
        task, rounds, verdict
    )
    journal.add(verdict)


def lacks_a_revision(report: Report) -> bool:
    """Whether one that the user named gave no value. A sweep passes over those between its ends."""
    rows = report["measurements"]
    ends = {row["rev"] for row in rows[:1] + rows[-1:]}
    named = [row for row in rows if report["command"] == "compare" or row["rev"] in ends]
    return any(row["value"] is None for row in named)


def _play(task: Task, rounds: Rounds) -> None:
    request, sweep = task.request, task.request.command == "sweep"
    # A row's first run is whole, and an interval needs two more in turns.
    has_room = request.rounds != 2 or request.pairing == "turns"
    for done in range(request.rounds or _MOST_ROUNDS):
        rivals = _rivals(rounds, sweep)
        changes = filter(None, (rounds.change(*pair) for pair in rivals.items()))
        settled = all(_is_settled(change, request.min_change) for change in changes)
        if (
            done >= _FEWEST_ROUNDS
            and settled
            and not request.rounds
            and _is_suite_settled(rounds, rivals)
        ):
            break
        rounds.play(done, rivals if has_room else {})
        for command in request.against:
            _check_outside(task, command)


def _all_alike(task: Task, rounds: Rounds, verdict: Concluded) -> str | None:
    """Where no row differs from another, the runs may not have used the versions at all."""
    line, variant = [arm.candidate for arm in rounds.arms], rounds.arms[0].variant
    are_versions = all(
        arm.variant == variant and arm.candidate.kind != "command" for arm in rounds.arms
    )
    differ = any(
        math.prod(change.interval) > 0 and abs(change.change) >= task.request.min_change
        for change in verdict.versus.values()
    )
    if differ or not (
        are_versions and line[1:] and rounds.works(0) and rounds.works(len(line) - 1)
    ):
        return None
    found = Findings("measured", stage=rounds.stage, line=line)
    return DependenceChecks(task, rounds.source, variant, found).doubt()


def _doubt(task: Task, rounds: Rounds, position: int, rival: int) -> str | None:
    """Why the figures of two versions, run in one way, may not mean what they seem to."""
    old, new = rounds.arms[rival], rounds.arms[position]
    if old.variant != new.variant or new.candidate.kind == "command":
        return None
    names, change = (old.candidate.name, new.candidate.name), rounds.change(position, rival)
    before, after = ([run for run in rounds.runs(at) if run.value] for at in (rival, position))
    both = same_work.sides(before, after, change, task.journal.metric)
    if found := difference(both, [task.journal.metric.name], same_work.unsteady(task.journal)):
        return f"Two rows didn't do the same work: {same_work.told(found, *names)}."
    is_shown = change and both.speed != 1 and size(change) > PLAINLY
    if is_shown or both.new_benchmarks:
        return None
    for order in (1, -1):
        if times := process_slowed(task, *(before, after)[::order]):
            quick, slow = names[::order]
            return (
                f"The whole process takes {times[1]:.3g} s on {slow} and {times[0]:.3g} s on "
                f"{quick}, which the printed figure doesn't show. Its clock may stop while work is "
                "still queued: wait for that work first, or compare with --metric wall."
            )
    return None


def _check_outside(task: Task, command: str) -> None:
    if task.journal.reading() and (reading := task.journal.reading(command)):
        theirs, ours = reading.metrics[0], task.journal.metric
        if theirs.higher_is_better != ours.higher_is_better:
            raise UserError(
                f"--against {command} gives {theirs.name} ({theirs.unit}), which can't "
                f"stand beside {ours.name} ({ours.unit}). Make both print the same "
                "figure, or use --metric wall."
            )
        if theirs.unit != ours.unit:
            units = f"{theirs.unit or 'no unit'}, and the other rows in {ours.unit}"
            task.journal.note(f"{command} is read in {units}.")


def _rivals(rounds: Rounds, sweep: bool) -> dict[int, int]:
    """Each row against the first that has figures; in a sweep, against the one before it."""
    working = [at for at in range(len(rounds.arms)) if rounds.works(at)]
    if not sweep:
        return dict.fromkeys(working[1:], working[0]) if working else {}
    variant = [arm.variant for arm in rounds.arms]
    return {
        at: before for before, at in itertools.pairwise(working) if variant[before] == variant[at]
    }


def _is_suite_settled(rounds: Rounds, rivals: dict[int, int]) -> bool:
    suites = (table for table in tables.of(rounds, rivals).values() if table[1:])
    return all(row["status"] != "unsettled" for table in suites for row in table)


def _is_settled(change: Change, smallest: float) -> bool:
    """Clearly different, or clearly not."""
    low, high = (math.log1p(bound) for bound in change.interval)
    return low > smallest or high < -smallest or high - low < 2 * smallest
