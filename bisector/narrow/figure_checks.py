"""Whether a level figure means that the speed is level."""

import math
import re
import shlex
import statistics
from collections.abc import Callable, Sequence

from bisector.core.errors import UserError
from bisector.core.events import Run
from bisector.narrow import suite_figures
from bisector.narrow.clearing import Clearing
from bisector.narrow.same_work import WorkLine, told
from bisector.narrow.task import Task
from bisector.narrow.work_difference import Sides
from bisector.projects.built_in import WALL, WORKLOADS
from bisector.reading.speed_units import NUMBER, number
from bisector.report.figures import percent, quantity, scaled
from bisector.strategy import ratio

_SLOWER, _SECONDS = 0.2, 0.05  # what the whole process must lose, since start-up wanders freely
_STAMPS = re.compile(r"\d+([-:/]\d+){2}([.,]\d+)?|\S*/\S*/\S*|\w*[a-zA-Z_]\d[\w.]*|\d+(\.\d+){2,}")


def process_slowed(
    task: Task, old: Sequence[Run], new: Sequence[Run]
) -> tuple[float, float] | None:
    """The seconds of each side, if a figure that the user didn't pick leaves out such a loss."""
    request = task.request
    pairs = [(one.seconds, other.seconds) for one, other in zip(old, new, strict=False)]
    if (
        task.journal.metric == WALL
        or request.metric
        or request.workload in WORKLOADS
        or len(pairs) < 3
    ):
        return None
    before, after = zip(*pairs, strict=True)
    change = ratio(before, after, request.confidence)
    first, second = statistics.median(before), statistics.median(after)
    is_clear = change.change >= _SLOWER and change.interval[0] >= request.min_change
    return (first, second) if is_clear and second - first >= _SECONDS else None


class FigureChecks(Clearing):
    """These need no further runs, unless the ends did different work."""

    def checks(self) -> list[Callable[[], str | None]]:
        return [
            self._ask_direction,
            self._unread,
            self._other_work,
            self._always_fails,
            self._from_nothing,
            self._minor_figures,
            self._coarse,
            self._process_slowed,
        ]

    def _other_work(self) -> str | None:
        task, first = self.task, self.journal.reading()
        line = WorkLine(
            task, self.source, self.variant, self.found.stage, dict(enumerate(self.found.line))
        )
        named = {self.journal.metric.name, *(first.choices if first else ())}
        if not (found := line.difference(self.found.ends, named if self.request.metric else None)):
            return None
        why = f"The ends didn't do the same work: {told(found, self.good.name, self.bad.name)}."
        before, after = line.where(found)
        task.introduce([before.rev, after.rev])
        if self.found.line.index(after) - self.found.line.index(before) > 1:
            return f"{why} That changed between {before.name} and {after.name}."
        if self.request.base or self.request.verifies:  # whose ends the user doesn't choose
            return f"{why} That changed at {after.name}."
        stretches = [f"--bad {before.name}"] * (before != self.good)
        stretches += [f"--good {after.name}"] * (after != self.bad)
        advice = f" Judge the rest with {' and then with '.join(stretches)}." if stretches else ""
        return f"{why} That changed at {after.name}.{advice}"

    def _always_fails(self) -> str | None:
        """Two ends that crash alike take the same time to do so."""
        crashes = [run.work and run.work.hidden_crash for runs in self.runs for run in runs]
        if self.journal.metric != WALL or not (crashes and all(crashes)):
            return None
        return (
            f"Only a crash was timed: in every run a part of the command fails with {crashes[0]}, "
            f"and the rest of it hides that. See {self.journal.out / self.runs[0][-1].log}."
        )

    def _from_nothing(self) -> str | None:
        """No ratio can be taken where one end's figure is 0."""
        first = self.journal.reading()
        for metric in self.journal.metrics if first and all(self.runs) else ():
            old, new = ({run.figures.get(metric.name) == 0 for run in runs} for runs in self.runs)
            is_lost = (
                (new, old)
                if metric.higher_is_better == (self.request.find != "fix")
                else (old, new)
            )
            if is_lost == ({True}, {False}) and first and metric.name in first.choices:
                return f"{metric.name} is 0 on one end only, so its change can't be measured."
        return None

    def _minor_figures(self) -> str | None:
        """A tail, or a time beside a rate. It needn't be level, but must not be plainly worse."""
        minor = suite_figures.minor_figures(self.task, *self.runs)
        sought = -1 if self.request.find == "fix" else 1
        for scores in (suite_figures.paired(metric, *self.runs) for metric in minor):
            if len(scores.old) < 3 or sought * scores.loss < suite_figures.PLAINLY:
                continue
            risk = (1 - self.request.confidence) / len(minor)
            if math.prod(ratio(scores.old, scores.new, 1 - risk).interval) > 0:
                name, unit = scores.metric.name, scores.metric.unit
                old, new = (scaled(statistics.median(v), unit) for v in (scores.old, scores.new))
                return (
                    f"{self.journal.metric.name} is level, but {name} goes from {old} to {new}. "
                    f"Search that with --metric {shlex.quote(name)}, or keep to the one with "
                    f"--metric {shlex.quote(self.journal.metric.name)}."
                )
        return None

    def _ask_direction(self) -> None:
        first, ends = self.journal.reading(), self.found.ends
        if not (first and ends and suite_figures.is_guessed(self.journal, self.journal.metric)):
            return
        is_fix, higher = self.request.find == "fix", self.journal.metric.higher_is_better
        other_way = 1 if higher != is_fix else -1
        if min(other_way * bound for bound in ends.interval) > self.request.min_change:
            raise UserError(
                f"The figure is {self.task.amount(ends)} on the bad end, and nothing says which "
                f"way is better. {first.how}\nAdd --lower-is-better if it is a time or a size, "
                "or else --higher-is-better."
            )

    def _coarse(self) -> str | None:
        journal = self.journal
        for name in dict.fromkeys([journal.metric.name, *suite_figures.choices(journal)]):
            metric = journal.metric_of(name)
            if coarse := suite_figures.too_coarse(self.task, metric, *self.runs):
                is_suite = len(suite_figures.choices(journal)) > 1
                return (
                    f"{f'The benchmark {name!r}' if is_suite else 'The figure'} is printed with "
                    f"too few digits to rule out a change of {percent(self.request.min_change)}: "
                    f"in {quantity(coarse.value, metric.unit)}, the last one is worth "
                    f"{percent(coarse.share)}. Print more digits, or make the benchmark do more"
                    f"{'; or keep to the others with --metric' * is_suite}."
                )
        return None

    def _unread(self) -> str | None:
        """The process was timed for want of a figure, yet it printed a number that has moved."""
        if self.journal.metric != WALL or self.request.metric or not all(self.runs):
            return None
        old, new = (self.journal.text(runs[-1].log).splitlines()[-200:] for runs in self.runs)
        for before, after in zip(reversed(old), reversed(new), strict=False):
            values = [
                list(map(number, re.findall(NUMBER, _STAMPS.sub("", line[:400]))))
                for line in (before, after)
            ]
            if any(
                abs(b - a) > _SLOWER * max(abs(a), abs(b)) for a, b in zip(*values, strict=False)
            ):
                return (
                    "Only the whole process was timed, because its output wasn't understood; yet "
                    f'the good end printed "{before.strip()[:100]}" and the bad end '
                    f'"{after.strip()[:100]}". Pick it with --extract, or say --metric wall.'
                )
        return None

    def _process_slowed(self) -> str | None:
        old, new = self.runs
        if Sides(old, new).new_benchmarks:  # which take time of their own
            return None
        if self.request.find == "fix":
            old, new = new, old
        if not (times := process_slowed(self.task, old, new)):
            return None
        return (
            f"The printed figure stays level, but the whole process takes {times[1]:.3g} s on one "
            f"end and {times[0]:.3g} s on the other, so the figure may not cover what changed. "
            "Search that with --metric wall, or keep to the figure with --metric "
            f"{shlex.quote(self.journal.metric.name)}."
        )

    def warn_of_spread(self) -> None:
        if not all(self.runs):
            return
        good, bad = (self._lags(runs) for runs in self.runs)
        limit = max(3 * max(map(abs, good)), 3 * self.request.min_change)
        if len(slow := [lag for lag in bad if lag > limit]) >= 2:
            self.journal.note(
                f"The spread grew: {len(slow)} of the bad end's {len(bad)} runs were at least "
                f"{percent(math.expm1(min(slow)))} worse than its typical one, and none of the "
                "good end's was. The verdict doesn't cover such runs."
            )

    def _lags(self, runs: list[Run]) -> list[float]:
        levels = [math.log(run.value) for run in runs if run.value]
        sign = -1 if self.journal.metric.higher_is_better else 1
        return [sign * (level - statistics.median(levels)) for level in levels]
