"""All that a search knows: what is still open, and what the rest comes to. No I/O.

Changes are logarithms of ratios here, in the metric's unit and from the good end to the bad, so
that the parts add up to the difference between the ends.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from bisector.core.records import Change, PartKind, Verdict
from bisector.narrow.findings import Findings, Step, logarithm, margin
from bisector.narrow.gaps import Doubted, Gap, Line, Reversed, Ruling, Stands, Unsettled

_ALL_MENDED = "The only step that was found is gone by the bad end, and no other stands out."


@dataclass
class Part:
    """One entry of the account. A step that is `unexplained` is measured, but not blamed."""

    kind: PartKind
    step: Step
    change: float
    place: tuple[int, ...]  # on each line from the outermost in


class Account:
    """`least` is the smallest change that is worth a search."""

    def __init__(self, ends: Line, least: float) -> None:
        self.root = Gap(ends, (ends.revs[0], ends.revs[-1]))
        self._least = least

    # What is learnt.

    def open(self, gap: Gap, line: Line | None) -> None:
        gap.line, gap.found, gap.inner = line, None, []

    def fill(self, gap: Gap, found: Findings) -> None:
        """Each step becomes a gap. One that was there already keeps what is known of it."""
        line = gap.line
        assert line
        if line.owns:
            steps, mended, rises = (
                list(filter(line.owns, some)) for some in (found.steps, found.mended, found.rises)
            )
            found = replace(found, steps=steps, mended=mended, rises=rises)
        gap.found = found = line.keeps(found) if line.keeps else found
        known, gap.inner = {_identity(inner.step): inner for inner in gap.inner if inner.step}, []
        for step in map(line.stamped, (*found.steps, *found.mended)):
            gap.inner.append(known.get(_identity(step)) or Gap(line, step.sides, parent=gap))
            gap.inner[-1].step = step

    def audited(self, gap: Gap, found: Findings | None) -> None:
        if found and gap.line:
            gap.line, gap.found = replace(gap.line, audit=None), found
        else:
            self.open(gap, None)

    def rule(self, gap: Gap, ruling: Ruling) -> None:
        """A step of a guess that comes to nothing takes the whole guess with it."""
        gap.ruling, gap.inner = ruling, []
        guesses = [outer for outer in gap.outwards()[1:] if outer.line and outer.line.real]
        if guesses and gap.step and isinstance(ruling, Unsettled):
            self.open(guesses[-1], None)

    # What is left to do.

    def next_open(self) -> Gap | None:
        return next((gap for gap in self.root.walk() if gap.is_open), None) or self._hidden()

    def _hidden(self) -> Gap | None:
        """A gain that no search saw may hide a loss beside it, if the steps don't add up."""
        ends, rest = self._ends(), self._rest(self.parts())
        if rest * ends <= 0 or abs(rest) < self._least:
            return None
        for gap in self.root.walk():
            holder = gap.holder(back.sides) if (back := _back(gap)) else None
            if back and holder and holder.line and (left := _stretches(back, holder)):
                holder.inner.append(Gap(holder.line, left[0], parent=holder))
                return holder.inner[-1]
        return None

    # What it comes to.

    def parts(self) -> list[Part]:
        """In the order of the history."""
        parts: dict[tuple[str, ...], Part] = {}
        for part in (part for gap in self.root.walk() for part in _parts(gap)):
            parts.setdefault(part.step.sides, part)  # a gain may be met twice
        ordered = sorted(parts.values(), key=lambda part: part.place)
        for gap in self.root.walk():
            if gap.step and isinstance(gap.ruling, Reversed):
                ordered = _cancelled(ordered, gap.step, gap.ruling.back)
        return ordered

    def rest(self) -> Change | None:
        """What the parts leave of the difference between the ends."""
        if not (self.root.found and (ends := self.root.found.ends)):
            return None
        parts = self.parts()
        rest = self._rest(parts)
        doubt = math.hypot(margin(ends), *(margin(part.step.change) for part in parts))
        return Change(math.expm1(rest), (math.expm1(rest - doubt), math.expm1(rest + doubt)))

    def _ends(self) -> float:
        found = self.root.found
        return logarithm(found.ends.change) if found and found.ends else 0.0

    def _rest(self, parts: list[Part]) -> float:
        return self._ends() - sum(part.change for part in parts)

    def shares(self, higher_is_better: bool) -> tuple[list[Step], float]:
        """The culprits, each with its share of all that was lost; and the part that was won back.

        Both are in cost, so 40 ms beside 400 is a tenth whichever came first.
        """
        parts, cost, added = self.parts(), 1.0, []
        for change in (*(part.change for part in parts), self._rest(parts)):
            added.append(cost * math.expm1(-change if higher_is_better else change))
            cost += added[-1]
        lost = sum(one for one in added if one * (cost - 1) > 0) or math.inf
        culprits = [
            replace(part.step, share=min(1.0, abs(one / lost)))
            for part, one in zip(parts, added, strict=False)
            if part.kind == "culprit"
        ]
        rest = self.rest()
        is_clear = bool(rest and math.prod(rest.interval) > 0 and abs(rest.change) > self._least)
        is_won_back = is_clear or any(part.kind == "speed_up" for part in parts)
        return culprits, (1 - (cost - 1) / lost) * is_won_back

    def unsearched(self) -> list[Step]:
        """Steps between two releases, whose commits weren't searched."""
        gaps = (gap for gap in self.root.walk() if isinstance(gap.ruling, Stands))
        return [gap.step for gap in gaps if gap.step and gap.on.kind == "releases" and not gap.line]

    def findings(self, higher_is_better: bool) -> Findings:
        """The verdict on the whole, so far."""
        gaps, whole = list(self.root.walk()), self.root.found or Findings("inconclusive")
        mended = [
            replace(gap.step, cancelled_by=None if gap.ruling.came_first else gap.ruling.back)
            for gap in gaps
            if gap.step and isinstance(gap.ruling, Reversed)
        ]
        whole = replace(whole, steps=[], mended=mended, finished=not any(g.is_open for g in gaps))
        if steps := self.shares(higher_is_better)[0]:
            verdict: Verdict = "culprit" if all(step.commit for step in steps) else "range"
            return replace(whole, verdict=verdict, steps=steps, suspects=[], reason="")
        unsure = replace(whole, verdict="inconclusive", reason="no_commit")
        for gap in gaps:
            if isinstance(gap.ruling, Doubted):
                ends = [gap.step.before.rev, gap.step.after.rev] if gap.step else whole.suspects
                return replace(unsure, suspects=ends, doubt=gap.ruling.why, project=gap.on.project)
        for gap in gaps:
            if gap.found and gap.found.slides and whole.finished:
                gradual = replace(whole, verdict="gradual", reason="", project=gap.on.project)
                return replace(gradual, suspects=gap.found.suspects)
        for gap in gaps:
            if gap.step and not gap.inner and not isinstance(gap.ruling, Reversed):
                last = gap.found or Findings("inconclusive", reason="no_commit")
                suspects, more = last.suspects or list(gap.step.span), last.runs_to_settle
                unsure = replace(unsure, suspects=suspects, project=gap.on.project)
                return replace(unsure, reason=last.reason, runs_to_settle=more)
        return replace(unsure, doubt=_ALL_MENDED * whole.finished) if mended else whole


def _identity(step: Step) -> tuple[int, int, int | None]:
    return step.position, len(step.among), step.cancelled_by.position if step.cancelled_by else None


def _back(gap: Gap) -> Step | None:
    return gap.ruling.back if isinstance(gap.ruling, Stands | Reversed) else None


def _parts(gap: Gap) -> Iterator[Part]:
    step, ruling, line = gap.step, gap.ruling, gap.line
    if step and isinstance(ruling, Stands):
        blamed = replace(step, cause=ruling.cause or step.cause, among=ruling.among or step.among)
        yield _part("culprit", blamed, gap.outwards()[1:], gap.sides)
    elif step and gap.is_provisional:
        yield _part("culprit", replace(step, is_provisional=True), gap.outwards()[1:], gap.sides)
    elif gap.parent and gap.parent.is_provisional:
        return
    elif step and not gap.inner and gap.on.kind != "fork" and not (gap.found and gap.found.slides):
        yield _part("unexplained", step, gap.outwards()[1:], gap.sides)
    if back := _back(gap):
        yield _part("speed_up", back, (gap.holder(back.sides) or gap).outwards(), back.sides)
    if line and gap.found and not ruling:
        for rise in map(line.stamped, gap.found.rises):
            yield _part("speed_up", rise, gap.outwards(), rise.sides)
        for slide in map(line.stamped, gap.found.slides):
            yield _part("slide", slide, gap.outwards(), slide.sides)


def _part(kind: PartKind, step: Step, around: list[Gap], sides: tuple[str, str]) -> Part:
    """`around` are the gaps that hold the step, the nearest first."""
    change, place, revs = (
        logarithm(step.change.change) * (-1 if step.backwards else 1),
        [],
        [*sides],
    )
    for gap in around:
        change *= gap.found.scale if gap.found else 1
        line = gap.line.revs if gap.line else ()
        place.append(next((line.index(rev) for rev in revs if rev in line), 0))
        revs += gap.sides
    return Part(kind, step, change, tuple(reversed(place)))


def _cancelled(parts: list[Part], step: Step, back: Step) -> list[Part]:
    """Without these two. If their ratios differ, that is the work of what lies between them."""
    places = [at for at, part in enumerate(parts) if part.step.sides in (step.sides, back.sides)]
    left = sum(parts[at].change for at in places)
    between = parts[places[0] + 1 : places[-1]] if places else []
    total = sum(part.change for part in between)
    if abs(left) > margin(step.change) + margin(back.change) and left * total > 0:
        for part in between:
            part.change *= 1 + left / total
    return [part for at, part in enumerate(parts) if at not in places]


def _stretches(back: Step, holder: Gap) -> list[tuple[str, str]]:
    """What no step and no earlier stretch covers of the holder's line, nearest the gain first."""
    assert holder.line
    *gaps, _ = everything = list(holder.walk())
    searched = ((gap.line, gap.found) for gap in everything if gap.line and gap.found)
    seen = [line.stamped(s).sides for line, found in searched for s in found.rises + found.slides]
    if back.sides in seen:
        return []  # the search that saw it looked on both sides
    place = {rev: at for at, rev in enumerate(holder.line.revs)}
    known = [*seen, *(undoing.sides for gap in gaps if (undoing := _back(gap)))]
    known += [gap.sides for gap in gaps if gap.step and gap.on.kind != "fork"]
    spans, stretches = (
        [(place[old], place[new]) for old, new in sides if old in place and new in place]
        for sides in (known, [gap.sides for gap in gaps if not gap.step])
    )
    # A stretch that has this very gain in it may only have looked level.
    spans += [(start, end) for start, end in stretches if not start <= place[back.sides[0]] < end]
    cuts = {0, len(place) - 1, *chain(*spans)}
    cuts.update(place[rev] for gap in gaps for rev in gap.sides if rev in place)
    free = [(a, b) for a, b in pairwise(sorted(cuts)) if not any(s <= a < e for s, e in spans)]
    free.sort(key=lambda span: min(abs(at - place[back.sides[1]]) for at in span))
    return [(holder.line.revs[a], holder.line.revs[b]) for a, b in free]
