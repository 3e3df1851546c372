"""Whether a level figure means that the speed is level."""

import math
import re
import statistics
from collections.abc import Callable

from bisector.core.errors import UserError
from bisector.core.events import Chosen, Run
from bisector.narrow.benchmark import listed
from bisector.narrow.clearing import Clearing
from bisector.projects.built_in import WALL
from bisector.reading.speed_units import NUMBER, number
from bisector.report.figures import percent, quantity
from bisector.strategy import ratio

_SLOWER, _SECONDS = 0.2, 0.05  # what the whole process must lose, since start-up wanders freely
_STAMPS = re.compile(r"\d+([-:/]\d+){2}([.,]\d+)?|\S*/\S*/\S*|\w*[a-zA-Z_]\d[\w.]*|\d+(\.\d+){2,}")


class FigureChecks(Clearing):
    """These need no further runs."""

    def checks(self) -> list[Callable[[], str | None]]:
        return [self._ask_direction, self._others, self._coarse, self._unread, self._process_slowed]

    def _others(self) -> str | None:
        names = [name for chosen in self.journal.of(Chosen) for name in chosen.unsettled]
        if not names:
            return None
        return (
            f"{self.journal.metric.name} is level, but a change isn't ruled out in "
            f"{listed(names)}. "
            "Search one with --metric, or raise --min-change."
        )

    def _ask_direction(self) -> None:
        first, ends = self.journal.reading(), self.found.ends
        if not (first and first.guessed and ends):
            return
        other_way = -1 if self.request.find == "fix" else 1
        if min(other_way * bound for bound in ends.interval) > self.request.min_change:
            raise UserError(
                f"The figure changes by {ends.change:+.0%} between the ends, and nothing says "
                f"which way is better. {first.how}\nAdd --lower-is-better if it is a time or a "
                "size, or "
                "else --higher-is-better."
            )

    def _coarse(self) -> str | None:
        for runs in filter(None, self.runs):
            run = min(runs, key=lambda run: run.quantum)
            if run.value and run.quantum > self.request.min_change * run.value:
                if self._is_clearly_better(run.quantum / run.value):
                    continue
                return (
                    f"The figure is printed with too few digits to rule out a change of "
                    f"{percent(self.request.min_change)}: in "
                    f"{quantity(run.value, self.journal.metric.unit)}, "
                    f"the last one is worth {percent(run.quantum / run.value)}. Print more digits, "
                    "or make the benchmark do more."
                )
        return None

    def _is_clearly_better(self, margin: float) -> bool:
        wants_higher = self.journal.metric.higher_is_better == (self.request.find == "regression")
        change = self.found.ends.change if self.found.ends else 0.0
        return (change if wants_higher else -change) > margin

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
        pairs = [(old.seconds, new.seconds) for old, new in zip(*self.runs, strict=False)]
        if self.journal.metric == WALL or self.request.metric or self.is_built_in or len(pairs) < 3:
            return None
        before, after = zip(*pairs, strict=True)
        if self.request.find == "fix":
            before, after = after, before
        change, old, new = (
            ratio(before, after, self.request.confidence),
            *map(statistics.median, (before, after)),
        )
        if (
            change.change < _SLOWER
            or change.interval[0] < self.request.min_change
            or new - old < _SECONDS
        ):
            return None
        return (
            f"The printed figure stays level, but the whole process takes {new:.3g} s on one end "
            f"and {old:.3g} s on the other, so the figure may not cover what changed. Search that "
            f"with --metric wall, or keep to the figure with --metric {self.journal.metric.name}."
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
