"""What a tree of ranges comes to: the parts of the difference between the ends. No I/O."""

import math
from dataclasses import dataclass, replace

from bisector.core.records import PartKind
from bisector.measure.benchmarks import Benchmark
from bisector.narrow.lines import Findings, Regression
from bisector.narrow.ranges import Blamed, Doubted, Range, Reversed
from bisector.strategy.intervals import Loss

_ALL_UNDONE = "The only slowdown that was found is gone by the bad end, and no other stands out."


@dataclass(frozen=True)
class Part:
    """One part of the ends' loss. An `unexplained` one is measured, but isn't blamed."""

    kind: PartKind
    regression: Regression
    loss: float
    range: Range | None = None  # of a culprit, as are the next three
    is_provisional: bool = False  # only a shortcut has shown it so far
    is_narrowed: bool = True  # false if the search stopped while it was being narrowed
    share: float = 1.0  # of all the cost that was added

    @property
    def ruling(self) -> Blamed:
        ruling = self.range and self.range.ruling
        return ruling if isinstance(ruling, Blamed) else Blamed()

    @property
    def is_one_commit(self) -> bool:
        return bool(self.regression.commit) and self.is_narrowed and not self.ruling.among[1:]


class Breakdown:
    """For one benchmark. Once the search `has_stopped`, a confirmed range that was still being
    narrowed is itself the answer."""

    def __init__(self, root: Range, benchmark: Benchmark, has_stopped: bool) -> None:
        self.root, self.benchmark, self._has_stopped = root, benchmark, has_stopped
        self._ranges = list(root.walk())
        self.undone = [
            (one.regression, one.ruling)
            for one in self._ranges
            if one.regression and isinstance(one.ruling, Reversed)
        ]
        parts = list({part.regression.sides: part for part in self._parts(root)[::-1]}.values())[
            ::-1
        ]
        for regression, ruling in self.undone:
            parts = _without(parts, regression, ruling.speed_up)
        ends = root.found.ends
        margins = (part.regression.loss.margin for part in parts)
        self.rest = ends and Loss(
            ends.size - sum(p.loss for p in parts), math.hypot(ends.margin, *margins)
        )
        self.parts, self.won_back = self._with_shares(parts)
        self.culprits = [part for part in self.parts if part.kind == "culprit"]

    def _parts(self, outer: Range) -> list[Part]:
        """Those of a range, in the order of the line."""
        own, ruling, found = outer.regression, outer.ruling, outer.found
        rulings = (one.ruling for one in outer.walk() if isinstance(one.ruling, Blamed | Reversed))
        gains = [
            one.speed_up for one in rulings if one.speed_up and one.speed_up.line is outer.line
        ]
        groups = [(one.regression, self._parts(one)) for one in outer.inner if one.regression]
        groups += [
            (one, [Part("speed_up", one, one.loss.size)]) for one in (*gains, *found.speed_ups)
        ]
        groups += [(one, [Part("slide", one, one.loss.size)]) for one in found.slides]
        groups.sort(key=lambda group: group[0].low)
        inner = [
            replace(part, loss=part.loss * found.scale) for _, parts in groups for part in parts
        ]
        if not own:
            return inner
        whole = Part("culprit", own, own.loss.size, outer)
        culprits = [part for part in inner if part.kind == "culprit"]
        is_opened = not ruling and (outer.line or not own.cancelled_by)
        if isinstance(ruling, Blamed):
            return [whole]
        if is_opened and own.line.real and own.commit and not culprits:
            return [replace(whole, is_provisional=True)]
        is_stopped_inside = (
            self._has_stopped and outer.line and not (outer.is_closed or own.line.real)
        )
        if (
            is_stopped_inside
            and outer.line
            and not outer.line.is_recheck
            and all(p.is_provisional for p in culprits)
        ):
            return [replace(whole, is_narrowed=False)]
        return inner if outer.inner or found.slides else [Part("unexplained", own, own.loss.size)]

    def _with_shares(self, parts: list[Part]) -> tuple[list[Part], float]:
        """Also returns the share of the added cost that other commits won back.

        Shares are of costs, so 40 ms beside 400 is a tenth whichever came first.
        """
        cost, added, sign = 1.0, [], -1 if self.benchmark.seeks_fix else 1
        for loss in (*(part.loss for part in parts), self.rest.size if self.rest else 0.0):
            added.append(cost * math.expm1(sign * loss))
            cost += added[-1]
        lost = sum(one for one in added if one * (cost - 1) > 0) or math.inf
        shared = [
            replace(p, share=min(1.0, abs(one / lost)))
            for p, one in zip(parts, added, strict=False)
        ]
        has_rest = self.rest and abs(self.rest.size) > max(
            self.rest.margin, self.benchmark.min_loss
        )
        has_gain = has_rest or any(part.kind == "speed_up" for part in parts)
        return shared, 1 - (cost - 1) / lost if has_gain else 0.0

    @property
    def has_slide(self) -> bool:
        return any(one.found.slides for one in self._ranges)

    @property
    def is_cleared(self) -> bool:
        return self.root.is_closed and self.root.found.ending == "cleared"

    @property
    def doubt(self) -> str:
        """Why a regression that was found isn't blamed."""
        doubts = [one.ruling.why for one in self._ranges if isinstance(one.ruling, Doubted)]
        is_all_undone = self.undone and self.root.is_closed and not self.has_slide
        return [*doubts, _ALL_UNDONE if is_all_undone else ""][0]

    @property
    def furthest(self) -> tuple[Range, Findings]:
        """Where there is no culprit: the range that the search got furthest into, and what is
        known of it."""
        slides = (one for one in self._ranges if one.found.slides)
        others = (
            one for one in self._ranges if not (one.inner or isinstance(one.ruling, Reversed))
        )
        doubted = (one for one in self._ranges if isinstance(one.ruling, Doubted))
        best = next(doubted, None) or next(slides, None) or next(others, self.root)
        span = best.regression.span if best.regression else ()
        return best, replace(best.found, suspects=(not best.ruling and best.found.suspects) or span)


def _without(parts: list[Part], regression: Regression, speed_up: Regression) -> list[Part]:
    """Removes two parts that cancel. If their sizes differ, that is due to what lies between."""
    both = [
        at for at, p in enumerate(parts) if p.regression.sides in (regression.sides, speed_up.sides)
    ]
    between = range(both[0] + 1, both[-1]) if both else range(0)
    left, total = (sum(parts[at].loss for at in places) for places in (both, between))
    is_due_to_them = abs(left) > regression.loss.margin + speed_up.loss.margin and left * total > 0
    return [
        replace(part, loss=part.loss * (1 + left / total))
        if is_due_to_them and at in between
        else part
        for at, part in enumerate(parts)
        if at not in both
    ]
