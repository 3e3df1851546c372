"""Openers for packages that changed together: which is to blame, and then which release of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from packaging.version import Version

from bisector.builds.environments import PYTHON, Pins
from bisector.candidates import releases
from bisector.candidates.source import Candidate, Source
from bisector.candidates.swaps import Swaps
from bisector.core.events import Installed, SetUp
from bisector.core.versions import as_version
from bisector.narrow.again import remains
from bisector.narrow.findings import Findings, Step
from bisector.narrow.gaps import Gap, Line, Moves
from bisector.narrow.task import EndFails, Task

Unit = tuple[str, ...]  # packages that are swapped together


def _version(pin: str | None) -> Version | None:
    text = (pin or "").partition("==")[2]
    return as_version(text if "." in text else f"{text}.0")


def _shown(unit: Unit, pins: Pins) -> str:
    return " with ".join(
        f"{name} {_version(pins[name]) or pins[name].rpartition('/')[2][:40]}"
        if name in pins
        else f"no {name}"
        for name in unit
    )


def one_by_one(
    task: Task, on: Line, source: Source, base: Candidate, ends: Mapping[str, Pins]
) -> Moves:
    """`ends` has two names, the good one first, with the packages that `base` has in each."""
    (first, old), (last, new) = ends.items()
    changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    # What is new comes first and what is dropped last, so that no mixture lacks a dependency.
    changed.sort(key=lambda name: (name not in new) - (name not in old))
    units: list[Unit] = [(name,) for name in changed]
    for glued in range(len(changed) + 1):
        pins, named, now = {first: old}, dict[str, Unit](), old
        for unit in units:
            now = {k: v for k, v in now.items() if k not in unit}
            now |= {name: new[name] for name in unit if name in new}
            pins[label := _shown(unit, new)], named[label] = now, unit
        task.journal.add_once(SetUp(aliases={label: f"{label} (all of {last})"}))
        swaps = Swaps(source, base, pins)
        start, *later = swaps.line(list(pins))
        line = [start, *(replace(c, parent=_shown(named[c.rev], old)) for c in later)]
        keeps = partial(_named, named, glued < len(changed))
        title = f"Packages, from {first} to {last}"
        found = yield on.finer(
            "packages", title, list(pins), line, source=swaps, cause="wheel", keeps=keeps
        )
        if not (wide := next((step for step in found.steps if len(step.among) > 1), None)):
            return
        # The first of a range breaks the mixture and the last mends it, so they go together.
        breaks, mends = (named[candidate.rev] for candidate in (wide.among[0], wide.after))
        units = [breaks + mends if unit == mends else unit for unit in units if unit != breaks]


def _named(units: Mapping[str, Unit], may_glue: bool, found: Findings) -> Findings:
    if may_glue and any(len(step.among) > 1 for step in found.steps):
        return found.without_steps()
    steps = [replace(step, package=" and ".join(units[step.after.rev])) for step in found.steps]
    return replace(found, steps=steps)


def package_into_versions(task: Task, gap: Gap, step: Step) -> Moves:
    if gap.on.kind != "packages" or not isinstance(swaps := step.source, Swaps):
        return
    before, after = (swaps.pins[side.rev] for side in (step.before, step.after))
    name, *others = sorted({name for name, _ in before.items() ^ after.items()})
    if others:
        task.journal.note(f"{step.package} work only if they change together.")
        return
    first, last = _version(before.get(name)), _version(after.get(name))
    if not (first and last):
        return
    versions = releases.line_of(swaps.context, name, first, last)
    pins = {str(version): {**before, name: f"{name}=={version}"} for version in versions}
    source = Swaps(swaps.inner, swaps.base, pins, name)
    beside, host = dict(after), swaps.inner.package
    if host and swaps.base.kind == "wheel":  # the release whose dependency this is
        beside.setdefault(host, f"{host}=={swaps.base.rev}")
    project = task.project_of(name, beside) if task.project_of and name != PYTHON else None
    on = replace(gap.on, source=source, package=name, project=project, outer=None)
    with suppress(EndFails):
        yield on.finer("versions", f"Releases of {name}", list(pins), source.line(list(pins)))


def step_into_dependencies(task: Task, gap: Gap, step: Step) -> Moves:
    """Where the two sides came with other packages, and the step goes with those."""
    installed, sides = task.journal.of(Installed)[::-1], (step.before, step.after)
    old, new = (next((i.pins for i in installed if i.rev == side.rev), None) for side in sides)
    if old is None or new is None or gap.on.kind not in ("releases", "commits"):
        return
    names = ", ".join(sorted({name for name, _ in old.items() ^ new.items()}))
    said = f"The dependencies change at {step.after.name} too ({names})"
    old, new = new | old, old | new  # whatever only one side needs is no harm to the other
    if old == new:
        return
    for pins, held, whose in ((new, step.before, "newer"), (old, step.after, "older")):
        pair = [replace(side, pins=tuple(sorted(pins.items()))) for side in sides]
        stays = remains(task, step, f"With the dependencies of the {whose}", pair)
        if stays == "there":
            task.journal.note(f"{said}, but the step is there with the same ones on both sides.")
            return
        if stays == "gone":
            task.journal.note(f"{said}, and with the same ones on both sides the step is gone.")
            ends = {f"those of {step.before.name}": old, f"those of {step.after.name}": new}
            with suppress(EndFails):
                yield from one_by_one(task, replace(gap.on, outer=None), step.source, held, ends)
            return
    task.journal.note(
        f"{said}. The two sides couldn't be compared with the same ones, so they may be the cause."
    )
