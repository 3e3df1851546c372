"""Tries the variables that maintainers try on the bad end, in case one is a workaround."""

import math
import statistics
from dataclasses import replace

import msgspec

from bisector.core.evidence import Gathered, Row, evidence
from bisector.measure.measurer import Arm
from bisector.narrow.findings import Step, size
from bisector.narrow.rounds import Rounds
from bisector.narrow.task import Task
from bisector.reading.speed_units import SIZE
from bisector.report.figures import amount

_ROUNDS = 6
_WORTHWHILE = 0.5  # of the loss, on a log scale, that a workaround has to bring back


def applies(task: Task, step: Step) -> bool:
    is_a_slowdown = task.request.find != "fix" and step.cause != "missing_fix"
    return is_a_slowdown and task.journal.metric.unit != SIZE.name and bool(_untried(task, step))


def _untried(task: Task, step: Step) -> list[str]:
    known = task.project.switches(step.tip)
    return [setting for setting in known if setting.partition("=")[0] not in task.request.env]


def try_all(task: Task, step: Step) -> Gathered:
    """One run of each; only those that look promising then get full rounds."""
    settings = _untried(task, step)
    sign, wanted = (
        1 if task.journal.metric.higher_is_better else -1,
        _WORTHWHILE * size(step.change),
    )
    envs = [{}, *(dict([setting.split("=", 1)]) for setting in settings)]
    labels = zip(envs, ["", *settings], strict=True)
    arms = [Arm(step.tip, replace(step.variant, env=env, label=label)) for env, label in labels]
    rounds = Rounds(task, step.source, f"switches {step.stage}", arms)

    def gain(at: int) -> float:
        ratios = [math.log(new / old) for old, new in rounds.figures(at, 0)]
        return sign * statistics.median(ratios) if ratios else -math.inf

    promising = list(range(1, len(arms)))
    for number in range(_ROUNDS):
        rounds.play(number, dict.fromkeys(promising, 0))
        if not rounds.works(0):
            return Gathered([evidence("switches", "The bad end gave no figure.", "failed")])
        rounds.dropped |= {at for at in promising if gain(at) <= wanted / 2}
        if not (promising := [at for at in promising if at not in rounds.dropped]):
            break
    summary = f"None of {', '.join(settings)} brings the speed back."
    for at in sorted(promising, key=gain):
        change = rounds.change(at, 0)
        if change and gain(at) > wanted and min(sign * bound for bound in change.interval) > 0:
            how = amount(msgspec.to_builtins(task.journal.metric), change.change)
            summary = f"A workaround: {settings[at - 1]} makes the bad end {how}."
    plain, *others = (task.journal.median(rounds.stage, at) for at in range(len(arms)))
    rows = [
        Row(name=setting, before=plain, after=median or "no figure")
        for setting, median in zip(settings, others, strict=True)
    ]
    return Gathered([evidence("switches", summary, "done", task.journal.metric.unit, rows)])
