"""Lean builds at the start of a search, and their test on real ends once it has an answer."""

from collections.abc import Sequence
from dataclasses import replace

from bisector.candidates.source import Candidate, Source, like
from bisector.candidates.standins import Lean
from bisector.core.errors import UserError
from bisector.measure.measurer import Variant
from bisector.narrow import busy
from bisector.narrow.findings import Findings, Step, logarithm, margin, size
from bisector.narrow.gaps import Line
from bisector.narrow.stage import Stage
from bisector.narrow.task import EndFails, Task
from bisector.watch import sampling
from bisector.watch.tracers import Untraceable

_ENDS_RUNS = 60  # ends that are harder to tell apart are left to the plain search
# Of the largest step: how much less, and how much more, lean ends may differ than real ones.
_HIDDEN, _MAGNIFIED = 1 / 4, 1 / 2
_MOST_HIDDEN = 0.15


def real_ends(
    task: Task, source: Source, ends: Sequence[Candidate], variant: Variant, backwards: bool = False
) -> Findings:
    """The real change, for which the plain search would have had to build these two anyway."""
    faster = (task.request.find == "fix") != backwards
    return Stage(task, source, "The ends", ends, variant, faster, _ENDS_RUNS).run()


def fitted(task: Task, view: Lean, revs: Sequence[str], variant: Variant) -> Lean | None:
    """Once both ends run on it, and all that they spend time in is optimised. None if one fails."""
    ends = list(map(view.candidate, revs))
    try:
        if not view.awaits_samples:
            return view
        perf = sampling.find_perf(view.context, task.journal.work / "scratch")
        Stage(task, view, "What the ends need", ends, variant, most_runs=2).glance((0, 1))
        return view.optimising(busy.sampled(task, perf, view, variant, ends))
    except Untraceable as error:
        task.journal.note(f"Lean builds optimise all their code, for want of samples. {error}")
        return view.optimising(None)
    except UserError as error:
        # --prepare may use what the workload doesn't.
        if not (isinstance(error, EndFails) or task.request.prepare):
            raise
        cause = error.cause if isinstance(error, EndFails) else str(error).partition("\n")[0]
        task.journal.note(f"Shortcut `lean` was not used: {cause}")
        return None


def real_sources(line: Line) -> list[Source]:
    """What may confirm a guess, the cheapest first. The next is for where one doesn't run."""
    trimmed = line.source.trimmed() if isinstance(line.source, Lean) else None
    return [source for source in (trimmed, line.real) if source]


def against_real_ends(task: Task, line: Line, found: Findings) -> Findings | None:
    """`found` with the real ends' change; None if lean ends have misled about that."""
    for source in real_sources(line):
        ends = [like(end, source.candidate(end.rev)) for end in (found.line[0], found.line[-1])]
        try:
            real = real_ends(task, source, ends, line.variant, line.backwards)
        except EndFails as error:
            cause = error.cause
        else:
            return replace(found, ends=real.ends) if _accounts_for(found, real) else None
    task.journal.note(f"The ends were compared on lean builds alone, since {cause}")
    return found


def _accounts_for(lean: Findings, real: Findings) -> bool:
    """Where one change wins back most of another, the ends are known only as well as those are."""
    if not (lean.ends and real.ends) or real.verdict == "no_regression":
        return False
    largest = max((size(step.change) for step in (*lean.steps, *lean.mended)), default=0.0)
    loss = logarithm(lean.ends.change)
    hidden = (logarithm(real.ends.change) - loss) * (1 if loss > 0 else -1)
    doubt = margin(lean.ends) + margin(real.ends)
    return -_MAGNIFIED * largest - doubt < hidden < min(_MOST_HIDDEN, _HIDDEN * largest) + doubt


def on_lean_builds(step: Step) -> Step:
    """For evidence that takes many builds: the step, on those on which it was first found."""
    return replace(step, source=step.source.quicker()) if isinstance(step.source, Lean) else step
