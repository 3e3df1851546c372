"""A log that `git bisect replay` follows to the largest culprit. No I/O."""

from bisector.report.assemble import Outline


def render(events: Outline) -> str | None:
    """None where no commits were searched."""
    stages = [name for name, stage in events.stages.items() if stage.kind == "commit"]
    if not stages or events.request.command != "run":
        return None
    culprits = [one for one in events.culprits if one.stage in stages and not one.provisional]
    lines = ["git bisect start"]
    if not culprits:
        return "# No commit was blamed.\n" + lines[0] + "\n"
    culprit = max(culprits, key=lambda culprit: culprit.share)
    start, stop = culprit.position, culprit.position + culprit.width - 1
    measured = {
        position: runs[0].rev
        for (stage, position), runs in events.rows.items()
        if stage == culprit.stage
        and culprit.cause != "missing_fix"
        and any(run.status != "skipped" for run in runs)
    }
    bad = [measured[at] for at in sorted(measured, reverse=True) if at >= stop]
    good = [measured[at] for at in sorted(measured) if at < start]
    marks = {
        "bad": [*bad, culprit.first_bad],
        "good": [*good, *culprit.parents],  # all of a merge's, or git would go on into it
        "skip": culprit.candidates[:-1],
    }
    for mark, revs in marks.items():
        lines += [f"git bisect {mark} {rev}" for rev in dict.fromkeys(revs)]
    return "\n".join(lines) + "\n"
