"""Searches on cheaper stand-ins for the builds, each tested on the ends and confirmed after."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from bisector.candidates.source import Library, Source
from bisector.measure.measurer import Variant
from bisector.narrow.findings import Findings, Step, agree, kept, refine, size
from bisector.narrow.stage import Stage, compare
from bisector.narrow.suspects import Suspects
from bisector.narrow.task import EndFails, Task

_ALIKE = 1 / 0.9  # the factor within which a stand-in must show the real change, noise aside
_FEWEST_BUILDS = 8  # in a line: among fewer, confirming takes back what lean builds save
_ENDS_RUNS = 60  # ends that are harder to tell apart are left to the plain search
Searching = Callable[[Source, str, str], Findings]  # the plain search between two commits


@dataclass
class Shortcuts:
    """A stand-in that fails its test, or whose answer the real builds refute, is simply dropped."""

    task: Task
    variant: Variant
    source: Source
    revs: tuple[str, str]
    search: Searching
    suspects: Suspects

    def run(self, outer: Step | None) -> Findings | None:
        """`outer` is the step between two releases, if these commits are theirs."""
        wanted, source = self.task.request.shortcuts, self.source
        ends = [source.candidate(rev) for rev in self.revs]
        if not (source.mixed(Library(source, ends[1])) or source.lean(())):
            return None
        line = source.line(self.task.project.repo.line(*self.revs))
        may_mix = "mix" in wanted and source.mixed(Library(source, ends[1])) is not None
        halves = [{source.part(end, half) for end in ends} for half in ("python", "library")]
        may_mix &= len(halves[0]) > 1 and (bool(outer) or len(set(map(source.group, line))) > 2)
        may_lean = "lean" in wanted and source.lean(()) is not None
        may_lean &= len(set(map(source.group, line))) >= _FEWEST_BUILDS
        if not (may_mix or may_lean) or not (whole := outer or self._ends()):
            return None
        if may_mix and (found := self._mix(whole)):
            return found
        if not may_lean:
            return None
        self.suspects.learn(whole.source, (whole.before, whole.after), whole.change.change)
        lean = source.lean(self.suspects.operators)
        return self._lean(lean, whole) if lean else None

    def _ends(self) -> Step | None:
        """The real change, which the plain search would have had to build these two for anyway."""
        ends, faster = list(map(self.source.candidate, self.revs)), self.task.request.find == "fix"
        stage = Stage(self.task, self.source, "The ends", ends, self.variant, faster, _ENDS_RUNS)
        return next(iter(stage.run().steps), None)

    def _shows(self, whole: Step, view: Source, title: str) -> bool | None:
        """Whether the ends differ under this stand-in as they really do; None if they don't run."""
        ends = list(map(view.candidate, self.revs))
        stand_in = replace(whole, source=view)
        with suppress(EndFails):
            seen = compare(self.task, stand_in, title, ends).steps
            if not seen or agree(seen[0].change, whole.change, _ALIKE):
                return bool(seen)
            # The machine may have changed in between, and runs cost less than giving up does.
            pair = [whole.before, whole.after]
            real = compare(self.task, whole, f"{title}: the real ones again", pair).steps
            seen = compare(self.task, stand_in, f"{title}, again", ends).steps
            return bool(real and seen) and agree(seen[0].change, real[0].change, _ALIKE)
        return None

    def _mix(self, whole: Step) -> Findings | None:
        """Python that is slow on one library alone may only be showing a change in that library."""
        note, working = self.task.journal.note, []
        for end in (whole.before, whole.after):
            view = self.source.mixed(Library(whole.source, end))
            assert view
            shows = self._shows(whole, view, f"Both ends' Python on the library of {end.name}")
            if shows is False:
                self.suspects.follows_library = True
                note(
                    "Shortcut `mix`: the Python alone doesn't make the change, so commits were "
                    "built."
                )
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
        return self._confirmed("mix", view)

    def _lean(self, view: Source, whole: Step) -> Findings | None:
        if not self._shows(whole, view, "The ends, built lean"):
            self.task.journal.note(
                "Shortcut `lean` was not used: lean builds of the ends don't differ as full ones "
                "do."
            )
            return None
        self.task.journal.note(
            "Shortcut `lean`: the commits were searched with only the operators that the workload "
            "needs."
        )
        return self._confirmed("lean", view)

    def _confirmed(self, name: str, view: Source) -> Findings | None:
        with suppress(EndFails):
            found = self.search(view, *self.revs)
            real = [self._real(name, step) for step in found.steps]
            if real and all(one.steps for one in real):
                return refine(found, real)
        self.task.journal.note(f"Shortcut `{name}` led to no answer that holds, so all was built.")
        return None

    def _real(self, name: str, step: Step) -> Findings:
        """The step as real builds show it, unless it needs none."""
        note, full = self.task.journal.note, self.source
        old, new = step.among[0].parent or step.before.rev, step.after.blame or step.after.rev
        libraries = {full.part(full.candidate(rev), "library") for rev in (old, new)}
        borrowed = {step.source.part(side, "library") for side in (step.before, step.after)}
        if name == "mix" and step.commit and len(libraries) == len(borrowed) == 1:
            note(f"{new[:10]} changes only Python, and both of its sides ran on one library.")
            return kept(step)
        if name == "lean" and step.commit and self.task.request.trust_lean:
            note(f"The verdict on {new[:10]} rests on lean builds alone, as --trust-lean asks.")
            return kept(step)
        try:
            found = self.search(full, old, new) if step.cause == "commit" else self._pair(step)
        except EndFails as error:
            made = "lean builds" if name == "lean" else "its Python on another version's library"
            note(f"The verdict on {new[:10]} rests on {made}, since {error.cause}")
            return kept(step)
        steps = [
            s for s in found.steps if size(s.change) > size(step.change) / 2 or not step.commit
        ]
        return replace(
            found, steps=[replace(one, tip=full.candidate(step.tip.rev)) for one in steps]
        )

    def _pair(self, step: Step) -> Findings:
        pair = self.source.line([step.before.rev, step.after.rev])
        found = compare(self.task, replace(step, source=self.source), "On real builds", pair)
        return kept(step) if found.steps else found
