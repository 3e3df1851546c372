"""The smallest set of a culprit's hunks that causes most of the change.

Its parent with ever more of the hunks applied makes a line like any other, so a stage finds the
hunk that completes the change. If the hunks found so far don't cause it alone, the next one is
looked for among those before. The profile's suspects come first, and each after the definitions
that it needs, so that most of the line builds and runs.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import msgspec

from bisector.candidates.source import Candidate, like
from bisector.core import outputs
from bisector.core.errors import Failure
from bisector.core.events import Built, Explained, Run
from bisector.core.evidence import Gathered, evidence
from bisector.core.records import Lines
from bisector.explain.sides import number_of
from bisector.history import definitions, derive, diffs, hunks
from bisector.history.hunks import Hunk
from bisector.history.repository import Store
from bisector.narrow.again import checking
from bisector.narrow.findings import Step, size
from bisector.narrow.task import EndFails, Task
from bisector.profiles import clues
from bisector.report.figures import amount, count, duration

_MOST = 0.6  # of the change, on a log scale
_PART_OF_THE_SEARCH, _LEAST_SECONDS = 1 / 4, 120.0
_MOST_UNITS = 64  # in one line, since each is made into a commit before any is built
_SHOWN = 6000  # characters of the patch
_UNSUSPECTED = 0.1  # the weight, between them, of the hunks of code that no profile points at
Unit = tuple[Hunk, ...]  # applied together


class _Stuck(Exception):
    """No smaller set can be shown to do, in the time that there is."""


def applies(task: Task, step: Step) -> bool:
    """Not once the change has been found inside a submodule, whose pin is all that hunks show."""
    known = (event for event in task.journal.of(Explained) if event.culprit == step.commit)
    return bool(step.commit) and not any(event.facts.get("submodule") for event in known)


def lines(task: Task, step: Step) -> Gathered:
    if not step.commit or step.cause != "commit":
        return Gathered()
    repo, parent = task.project.repo, str(step.after.parent)
    every = hunks.split(
        diffs.patch(repo, parent, step.commit), repo.changed_paths(step.commit, parent)
    )
    heeded = [hunk for hunk in every if step.source.heeds(hunk.path)] or every
    seconds = task.request.lines_time or _allowance(task)
    search = _Narrower(task, step, heeded, time.monotonic() + seconds)
    with suppress(_Stuck):
        search.run()
    is_late = search.is_late
    summary = f"Of its {count(len(every), 'hunk')}, no smaller part was shown to be the cause."
    facts: Lines | None = None
    if len(search.best) < len(every) or len(every) == 1:
        patch, name = hunks.joined(search.best), f"culprit-{number_of(task, step)}.patch"
        name, written = outputs.write_code(task.journal.out, name, patch)
        text = written[:_SHOWN].decode("utf-8", "replace")
        facts = Lines(
            patch=name, hunks=len(search.best), of=len(every), change=search.change, text=text
        )
        files = list(dict.fromkeys(hunk.path for hunk in search.best))
        which = f"{len(search.best)} of its {len(every)} hunks" if every[1:] else "Its only hunk"
        how = amount(msgspec.to_builtins(task.journal.metric), search.change)
        summary = f"{which}, in {', '.join(files[:3])}{' and more' if files[3:] else ''}, alone "
        summary += f"make{'s' if len(search.best) == 1 else ''} it {how}."
        if written == patch:
            summary += f" To undo that: git apply -R {name}"
        else:
            summary += f" A secret is masked in {name}, so `git apply -R` needs it put back first."
    if is_late:
        summary += (
            f" (Its {duration(seconds)} ran out. To go on, resume with a longer --lines-time.)"
        )
    return Gathered([evidence("lines", summary)], {"lines": facts}, unfinished=is_late)


def _allowance(task: Task) -> float:
    events = task.journal.all
    spent = sum(event.seconds for event in events if isinstance(event, Built | Run))
    return max(_LEAST_SECONDS, _PART_OF_THE_SEARCH * spent)


def _text(repo: Store, blob: str) -> str:
    with suppress(Failure):  # it is new, gone or a submodule
        return repo.git.raw("cat-file", "blob", blob).decode("utf-8", "replace")
    return ""


def _suspicion(task: Task, step: Step, heeded: list[Hunk]) -> dict[Hunk, float]:
    """By the profiles; and the least for tests and documents."""
    profiles = [i for e in task.journal.of(Explained) if e.culprit == step.commit for i in e.items]
    found = clues.clues(profiles, task.project.terms, lesser=True)
    code = [hunk for hunk in heeded if not clues.NOT_CODE.search(hunk.path)] or heeded
    weights = clues.weigh(found, {hunk: clues.meeting(found, hunk.text) for hunk in code})
    share = _UNSUSPECTED / len(code)
    return {hunk: weights[hunk] + share if hunk in weights else share / 10 for hunk in heeded}


class _Narrower:
    """`best` is always a set that was measured to cause most of the change."""

    def __init__(self, task: Task, step: Step, heeded: list[Hunk], deadline: float) -> None:
        self._task, self._step, self._deadline = task, step, deadline
        self.best, self.change, self.is_late = heeded, step.change.change, False
        self._weights = _suspicion(task, step, heeded)
        repo, parent = task.project.repo, step.after.parent
        self._needs = definitions.needs(
            heeded,
            lambda path: _text(repo, f"{parent}:{path}"),
            lambda path: _text(repo, f"{step.commit}:{path}"),
        )

    def run(self) -> None:
        """Again on what is left, if there were too many hunks for one line."""
        before = len(self.best) + 1
        while len(self.best) < before:
            before, units = len(self.best), self._units()
            self._narrow(units)
            if max(map(len, units)) <= _MOST_UNITS >= len(units):
                return

    def _units(self) -> list[Unit]:
        """The suspects go first, so that the first cut falls just after them."""
        order = sorted(self.best, key=lambda hunk: -self._weights[hunk])
        units = definitions.in_order(order, self._needs)
        return units if units[1:] else [(hunk,) for hunk in order]

    def _narrow(self, rest: list[Unit]) -> None:
        while len(rest) > _MOST_UNITS:
            rest = [sum(rest[at : at + 2], ()) for at in range(0, len(rest), 2)]
        needed: Unit = ()
        while len(rest) > 1:
            found = self._completing(needed, rest)
            first = found.position - 1
            last = first + len(found.among) - 1
            if last > first:  # all from the first to before the last fails, so they go together
                rest = [*rest[:first], *rest[first + 1 : last], rest[first] + rest[last]]
                continue
            if not (needed or last) and self._accepts(rest[0], found):  # it was measured alone
                return
            needed, rest = self._taking(needed + rest[last], rest[:last])
            while (suffices := self._suffices(needed)) is None and rest:
                at = self._supporting(needed, rest)
                needed, rest = self._taking(needed + rest[at], [*rest[:at], *rest[at + 1 :]])
            if suffices:
                return
        if needed and rest and len(needed + rest[0]) < len(self.best):
            self._suffices(needed + rest[0])

    def _taking(self, needed: Unit, rest: list[Unit]) -> tuple[Unit, list[Unit]]:
        """With what `needed` needs moved into it."""
        whole = definitions.with_needs(needed, self._needs)
        taken = [hunk for unit in rest for hunk in unit if hunk in whole]
        left = (tuple(hunk for hunk in unit if hunk not in whole) for unit in rest)
        return (*needed, *taken), list(filter(None, left))

    def _with(self, applied: Sequence[Hunk]) -> Candidate:
        step, parent = self._step, str(self._step.after.parent)
        rev = (
            derive.patched(self._task.project.repo, parent, hunks.joined(applied))
            if applied
            else parent
        )
        if rev is None:
            raise _Stuck
        return like(step.after, step.source.candidate(rev))

    def _largest(
        self, title: str, line: list[Candidate], weights: list[float] | None
    ) -> Step | None:
        stage = checking(self._task, self._step, title, line, part=1 / 4)
        stage.deadline, stage.weigh = self._deadline, lambda *_: weights
        found = stage.run()
        if found.reason == "unfinished":
            self.is_late = True
            raise _Stuck
        return max(found.steps, key=lambda step: size(step.change), default=None)

    def _completing(self, needed: Unit, rest: list[Unit]) -> Step:
        """Where the change comes as the units are applied one after another."""
        line = [self._with(applied) for applied in accumulate(rest, initial=needed)]
        weights = [0.0, *(sum(map(self._weights.__getitem__, unit)) for unit in rest)]
        with suppress(EndFails):
            if found := self._largest(f"Parts of {self._step.after.name}", line, weights):
                return found
        raise _Stuck

    def _suffices(self, applied: Unit) -> bool | None:
        """None if it doesn't build or run, which says nothing."""
        title = f"{count(len(applied), 'hunk')} of {self._step.after.name}"
        try:
            found = self._largest(title, [self._with(()), self._with(applied)], None)
        except EndFails:
            return None
        return found is not None and self._accepts(applied, found)

    def _accepts(self, applied: Unit, found: Step) -> bool:
        if size(found.change) < _MOST * size(self._step.change):
            return False
        self.best, self.change = sorted(applied), found.change.change
        return True

    def _supporting(self, needed: Unit, rest: list[Unit]) -> int:
        """The unit with which `needed` begins to work, as it does with all of `rest`."""
        low, high = 0, len(rest)
        while high - low > 1:
            if time.monotonic() > self._deadline:
                self.is_late = True
                raise _Stuck
            middle = (low + high) // 2
            candidate = self._with(sum(rest[:middle], needed))
            works = self._task.measurer.trace(
                self._step.source, candidate, self._step.variant
            ).value
            low, high = (low, middle) if works else (middle, high)
        return low
