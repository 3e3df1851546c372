"""Steps that may come from how we built the two sides: a stand-in pin, or a setting."""

from dataclasses import replace

from bisector.candidates.source import Candidate, like
from bisector.core.events import Configured, Repinned
from bisector.history import derive, settings
from bisector.narrow.again import remains
from bisector.narrow.blame import doubted
from bisector.narrow.findings import Step
from bisector.narrow.gaps import Doubted, Gap, Stands
from bisector.narrow.task import Task


def of_a_setting(task: Task, gap: Gap, step: Step) -> Doubted | None:
    """What we tell the build must mean the same on both sides."""
    if step.after.kind != "commit":
        return None
    sides, built = (step.before, step.after), task.journal.of(Configured)
    old, new = (next((b.features for b in built[::-1] if b.rev == s.rev), {}) for s in sides)
    differing = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    if old and new and "build system" in differing:
        systems = f"from {old['build system']} to {new['build system']}"
        return doubted(task, step, f"our builds change there {systems}")
    turned_on = [name for name in differing if settings.is_on(new.get(name))]
    for spellings, value in step.commits.settings().items():
        was, is_now = (settings.reads(task.project.repo, side.rev, spellings) for side in sides)
        # To turn a thing off means the same where there is no such thing, unless it was renamed.
        if was != is_now and (settings.is_on(value) or (was and turned_on)):
            side = "older" if was else "newer"
            setting = f"{spellings[0]}={value}"
            return doubted(task, step, f"only the {side} side's build reads our setting {setting}")
    if old and new and differing:
        changes = (
            f"{name} {old.get(name, 'unset')} to {new.get(name, 'unset')}" for name in differing
        )
        task.journal.note(f"{step.after.name} changes the build's features: {', '.join(changes)}.")
    return None


def of_a_lost_pin(task: Task, gap: Gap, step: Step) -> Stands | None:
    """If the step goes once both sides have one pin, it is put on all who moved that pin."""
    if step.after.kind != "commit":
        return None
    sides, repo = (step.before, step.after), task.project.repo
    stood_in = [one for one in task.journal.of(Repinned) if one.rev in (s.rev for s in sides)]
    for path in dict.fromkeys(one.path for one in stood_in if one.movers):
        events = {one.rev: one for one in stood_in if one.path == path}
        own = [{e.path: e.hash for e in repo.entries(side.rev)}.get(path) for side in sides]
        used = [
            events[s.rev].used if s.rev in events else pin
            for s, pin in zip(sides, own, strict=True)
        ]
        if used[0] == used[1]:
            continue
        stays = "unrun"
        for pin in filter(None, reversed(used)):
            if stays == "unrun":
                pair = [_repinned(task, step, side, path, pin) for side in sides]
                stays = remains(task, step, f"With {path} at {pin[:10]} on both sides", pair)
        if stays != "there":
            movers = next(iter(events.values())).movers
            task.journal.note(
                f"The step at {step.after.name} may come with {path}, whose pin is lost just "
                "there. So any commit that moved that pin may be the cause."
            )
            revs = dict.fromkeys([*movers, *([] if stays == "gone" else step.blamed)])
            among = (like(step.after, step.source.candidate(rev)) for rev in revs)
            return Stands(among=tuple(replace(c, parent=repo.parents(c.rev)[0]) for c in among))
    return None


def _repinned(task: Task, step: Step, side: Candidate, path: str, pin: str) -> Candidate:
    repo = task.project.repo
    name = path.rpartition("/")[2]  # the submodule may have moved to another folder just here
    places = [e.path for e in repo.entries(side.rev) if e.is_submodule and e.path.endswith(name)]
    rev = derive.repin(repo, side.rev, places[0], pin) if places else side.rev
    return like(side, step.source.candidate(rev))
