"""Guesses: cheaper stand-ins for the builds, each tested on the ends and confirmed on real ones."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from bisector.candidates.source import Source
from bisector.candidates.standins import Lean, StandIns
from bisector.narrow.again import compare, is_plainly_there
from bisector.narrow.findings import Findings, Step, agree, part_of
from bisector.narrow.gaps import Gap, Line, Moves, Unsettled
from bisector.narrow.lean_first import against_real_ends, fitted, real_ends, real_sources
from bisector.narrow.suspects import Suspects
from bisector.narrow.task import EndFails, Task

_ALIKE = 1 / 0.9  # the factor within which a stand-in must show the real change, noise aside
_FEWEST_BUILDS = 8  # in a line: among fewer, confirming takes back what lean builds save
_LEAN_IS_USED = "Shortcut `lean`: the commits were built with only what the workload needs."


def guesses(task: Task, on: Line, revs: tuple[str, str], known: Step | None) -> Iterator[Line]:
    """`on`, with each stand-in that passes its test. `known` is the step between two releases."""
    wanted, source = task.request.shortcuts, on.source
    if not isinstance(source, StandIns):
        return
    ends = [source.candidate(rev) for rev in revs]
    may_mix = "mix" in wanted and source.mixed(source, ends[1]) is not None
    may_lean = "lean" in wanted and source.lean(()) is not None
    if not (may_mix or may_lean):
        return
    builds = len(set(map(source.group, source.line(task.project.repo.line(*revs)))))
    may_mix &= bool(known) or builds > 2
    may_lean &= builds >= _FEWEST_BUILDS
    note, lean = task.journal.note, None
    guess = replace(on, real=source, keeps=_with_a_step)
    if may_lean and not known:  # nothing whole is built until there is an answer to show
        view = source.lean((), on.variant.data)
        if view := view and fitted(task, view, revs, on.variant):
            note(_LEAN_IS_USED)
            yield replace(guess, source=view, audit=partial(against_real_ends, task))
            note("Shortcut `lean` led to no answer that holds, so the ends were built whole.")
        lean = view and view.plainer()
        may_lean = False
    if (may_mix or lean) and not known:
        with suppress(EndFails):  # the plain search reports it
            known = next(iter(real_ends(task, source, ends, on.variant).steps), None)
    if not (known and on.suspects):
        return
    trial = _Audition(task, source, revs, known, on.suspects)
    if may_mix and (stand_in := trial.mixed()):
        yield replace(guess, source=stand_in)
        note("Shortcut `mix` led to no answer that holds, so all was built.")
    for view in trial.ever_plainer(trial.lean() if may_lean else lean):
        yield replace(guess, source=view)
        note("Shortcut `lean` led to no answer that holds, so more was built.")


def _with_a_step(found: Findings) -> Findings:
    """A slide can't be confirmed on two real builds."""
    return found if found.steps else found.without_steps()


@dataclass
class _Audition:
    """Tests stand-ins for `source` against `whole`, the real change between the ends."""

    task: Task
    source: StandIns
    revs: tuple[str, str]
    whole: Step
    suspects: Suspects

    def mixed(self) -> Source | None:
        """Python that is slow on one library alone may only be showing a change in that library."""
        note, working = self.task.journal.note, []
        for end in (ends := (self.whole.before, self.whole.after)):
            view = self.source.mixed(self.whole.source, end, ends)
            assert view
            shows = self._shows(view, f"Both ends' Python on the library of {end.name}")
            if shows is False:
                self.suspects.follows_library = True
                note("Shortcut `mix`: the Python alone doesn't make the change, so all was built.")
                return None
            working += [(end, view)] if shows else []
        if not working:
            note("Shortcut `mix` was not used: neither end's Python runs on the other's library.")
            return None
        end, view = working[-1]
        note(
            "Shortcut `mix`: the change follows the Python, so the commits' Python was searched on "
            f"the library of {end.name}, with no compile."
        )
        return view

    def lean(self) -> Lean | None:
        whole = self.whole
        self.suspects.learn(whole.source, (whole.before, whole.after), whole.change.change)
        view = self.source.lean(self.suspects.operators, whole.variant.data)
        return view and fitted(self.task, view, self.revs, whole.variant)

    def ever_plainer(self, view: Lean | None) -> Iterator[Lean]:
        """Those that pass the test, of this one and those with fewer guesses."""
        while view:
            if (shows := self._shows(view, "The ends, built lean")) is None:
                return self.task.journal.note("Shortcut `lean` was not used: an end didn't run.")
            if shows:
                self.task.journal.note(_LEAN_IS_USED)
                yield view
            if not (view := view.plainer()) and not shows:
                self.task.journal.note(
                    "Shortcut `lean` was not used: lean ends don't differ as full ones do."
                )

    def _shows(self, view: Source, title: str) -> bool | None:
        """Whether the ends differ under this stand-in as they really do; None if they don't run."""
        task, whole = self.task, self.whole
        ends, stand_in = list(map(view.candidate, self.revs)), replace(whole, source=view)
        with suppress(EndFails):
            if is_plainly_there(task, stand_in, title, ends, _ALIKE):
                return True
            seen = compare(task, stand_in, title, ends).steps
            if not seen or agree(seen[0].change, whole.change, _ALIKE):
                return bool(seen)
            # The machine may have changed in between, and runs cost less than giving up does.
            pair = [whole.before, whole.after]
            real = compare(task, whole, f"{title}: the real ones again", pair).steps
            seen = compare(task, stand_in, f"{title}, again", ends).steps
            return bool(real and seen) and agree(seen[0].change, real[0].change, _ALIKE)
        return None


def guess_into_real_builds(task: Task, gap: Gap, step: Step) -> Moves:
    if not isinstance(real := gap.on.real, StandIns) or gap.on.kind != "commits":
        return
    note, new, is_lean = task.journal.note, step.span[1], isinstance(step.source, Lean)
    if step.commit and real.differ_in_python_alone(step.source, (step.before, step.after)):
        note(f"{new[:10]} changes only Python, and both of its sides ran on one library.")
        return
    if step.commit and is_lean and task.request.trust_lean:
        note(f"The verdict on {new[:10]} rests on lean builds alone, as --trust-lean asks.")
        return

    def keeps(found: Findings) -> Findings:
        steps = [seen for seen in found.steps if not step.commit or part_of(step, seen) > 1 / 2]
        return replace(found.without_steps(), steps=steps)

    start, stop = map(gap.on.revs.index, step.sides)
    revs = gap.on.revs[start : stop + 1]
    for source in real_sources(gap.on):
        line = source.line(revs[:: -1 if step.backwards else 1])
        outer = replace(step, tip=replace(source.candidate(step.tip.rev), pinned=step.tip.pinned))
        on = replace(gap.on, source=source, real=None, outer=outer)
        try:
            yield on.finer("commits", "Commits", revs, line, keeps=keeps)
        except EndFails as error:
            cause = error.cause
        else:
            yield Unsettled()
    made = "lean builds" if is_lean else "its Python on another version's library"
    note(f"The verdict on {new[:10]} rests on {made}, since {cause}")
