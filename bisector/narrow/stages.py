"""What a stage is known by in the journal, and which runs it shares with other stages."""

import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby, takewhile

from bisector.candidates.source import Candidate, Source
from bisector.core.cache import digest
from bisector.core.events import Reused, Run, StageOpened, Surveyed
from bisector.core.journal import Events, Journal
from bisector.core.request import Request
from bisector.measure.measurer import Variant

SURVEY = "Every benchmark on the two ends"

Duel = tuple[Run, Run]


def opened(
    journal: Journal,
    title: str,
    source: Source,
    line: Sequence[Candidate],
    variant: Variant,
    faster: bool = False,
    evidence: bool = True,
) -> StageOpened:
    """Its id is a digest of what it is, so that it finds its own runs after a resume."""
    first, benchmark = line[0], journal.later_benchmark * (title != SURVEY)
    known_by = [title, [candidate.rev for candidate in line], asdict(variant), faster]
    name = digest(*known_by, *first.pinned, *source.edition, *filter(None, [benchmark]))[:8]
    if name not in journal.stages:
        made = source.package, source.edition, asdict(variant)
        ends, builds = (digest(*made, list(map(_build, c)))[:16] for c in ((first, line[-1]), line))
        shape = first.kind, variant.label, len(line), evidence, secrets.randbits(31)
        journal.add(StageOpened(name, title, *shape, benchmark, ends, builds))
    return journal.stages[name]


def _build(candidate: Candidate) -> str:
    """All that goes into it. Its place among other candidates doesn't."""
    return repr(replace(candidate, blame=None, parent=None, content=None))


def reuse(journal: Journal, name: str) -> None:
    """A new stage starts from those that ran its very line, or only its two ends.

    A check is there to measure afresh, so it takes only the runs of the same check, which was
    made for another benchmark.
    """
    stage = journal.stages[name]
    earlier = [
        other.id
        for other in journal.stages.values()
        if other.builds in (stage.builds, stage.ends) and journal.runs(other.id)
        if not stage.evidence or other.title == stage.title
    ]
    if stage.ends and earlier and not journal.runs(name):
        journal.add(Reused(name, earlier, journal.metric.name))


def is_called_the_same(journal: Events, name: str) -> bool:
    """Whether this stage's ends had a survey, and the latest table clears the judged figure."""
    ends = journal.stages[name].ends
    if not any(stage.title == SURVEY and stage.ends == ends for stage in journal.stages.values()):
        return False
    rows = (row for table in journal.of(Surveyed)[-1:] for row in table.benchmarks)
    return any(row["name"] == journal.metric.name and row["status"] == "same" for row in rows)


def places(journal: Events, name: str, old: int, new: int) -> dict[str, tuple[int, int]]:
    """Where the builds at these two positions of a stage lie, in every stage that has both."""
    stage, others = journal.stages[name], journal.stages.values()
    if stage.ends and (old, new) == (0, stage.size - 1):
        return {other.id: (0, other.size - 1) for other in others if other.ends == stage.ends}
    alike = (other.id for other in others if stage.builds and other.builds == stage.builds)
    return dict.fromkeys([name, *alike], (old, new))


def duels(journal: Events, where: Mapping[str, tuple[int, int]], backwards: bool) -> list[Duel]:
    """Whole runs of two builds that came one straight after the other; the older build's first,
    unless `backwards`."""
    found, waiting = [], None
    for run in journal.of(Run):
        if not run.value or run.pair or run.position not in where.get(run.stage, ()):
            waiting = None
        elif waiting and waiting.stage == run.stage and waiting.position != run.position:
            is_in_order = (waiting.position < run.position) != backwards
            found.append((waiting, run) if is_in_order else (run, waiting))
            waiting = None
        else:
            waiting = run
    return found


def repeats(journal: Events, name: str, in_turns: bool) -> Iterator[float]:
    """The noise that its kin had met before this stage began, in runs of one kind."""
    metric, latest = journal.metric.name, dict[object, float]()
    runs = (run for run in _before(journal, name) if run.figures.get(metric, 0) > 0)
    for _, together in groupby(runs, lambda run: run.pair or id(run)):
        *rival, run = sorted(together, key=lambda run: run.position)
        if bool(run.pair) != in_turns or bool(rival) != in_turns:
            continue
        level = math.log(run.figures[metric])
        if rival:  # the difference of two pairs varies more than one pair does
            level = (level - math.log(rival[0].figures[metric])) / math.sqrt(2)
        builds = run.stage, run.position, *(other.position for other in rival)
        if builds in latest:
            yield level - latest[builds]
        latest[builds] = level


def _before(journal: Events, name: str) -> Iterator[Run]:
    """Of the same kind of build, run in the same way. Those that it reuses it sees for itself."""
    stage, others = journal.stages[name], journal.stages.values()
    kin = {one.id for one in others if (one.kind, one.variant) == (stage.kind, stage.variant)}
    kin.difference_update(*(one.earlier for one in journal.of(Reused) if one.stage == name))
    earlier = takewhile(lambda event: event is not stage, journal.all)
    return (event for event in earlier if isinstance(event, Run) and event.stage in kin)


def confidence(journal: Events, request: Request) -> float:
    """The searches of a suite share the risk of a false blame: a half for the first, a sixth for
    the second, a twelfth for the third, and so on, which adds up to 1."""
    sought = "faster" if request.find == "fix" else "slower"
    rows = (row for table in journal.of(Surveyed)[-1:] for row in table.benchmarks)
    if not any(row["status"] == sought for row in rows):
        return request.confidence
    order = dict.fromkeys(["", *(stage.benchmark for stage in journal.stages.values())])
    place = 1 + list(order).index(journal.later_benchmark)
    return 1 - (1 - request.confidence) / (place * (place + 1))
