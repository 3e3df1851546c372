"""Where a run prints several benchmarks: which to search, and which of the others moved."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace

from bisector.candidates.source import Candidate, Source
from bisector.core.events import Chosen, Explained, Run, SetUp
from bisector.core.evidence import Row, evidence
from bisector.core.journal import Journal
from bisector.core.records import Change, Metric
from bisector.measure.measurer import Variant
from bisector.narrow.benchmark import listed
from bisector.narrow.task import EndFails, Task
from bisector.narrow.work_difference import Sides
from bisector.projects.built_in import MEMORY, WALL, WORKLOADS
from bisector.reading.labels import is_percentile
from bisector.reading.reading import BARE, BARE_TIME
from bisector.reading.speed_units import SIZE, unit_of_label
from bisector.report import figures
from bisector.strategy import Costs, Observation, Search, Settings, ratio, shuffled

STAGE = "benchmarks"
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 40
_MOST_ROUNDS_FOR_A_UNIT = _MOST_ROUNDS_FOR_A_MINOR = 12
_LISTED = 10
_START_UP = ("import", "init", "first_batch")  # on a result line: the report points these out
PLAINLY = 0.1  # on a log scale


class Scores(NamedTuple):
    """One benchmark's figures on the two ends, round by round."""

    metric: Metric
    old: list[float]
    new: list[float]

    @property
    def loss(self) -> float:
        """On a log scale."""
        rises = [math.log(new / old) for old, new in zip(self.old, self.new, strict=True)]
        return statistics.median(rises) * (-1 if self.metric.higher_is_better else 1)


def is_open(journal: Journal) -> bool:
    first = journal.reading()
    return bool(first and first.choices and not journal.chosen)


def choose(task: Task, source: Source, ends: Sequence[Candidate], variant: Variant) -> None:
    """Runs the ends until one benchmark has plainly changed, or none has."""
    journal, cleared = task.journal, set[str]()
    for rounds in range(1, _MOST_ROUNDS + 1):
        for end in shuffled(2, rounds - 1, 0):
            if len(journal.runs(STAGE, end)) < rounds:
                if not (run := task.measurer.measure(source, ends[end], variant)).value:
                    raise EndFails(task, ends[end], replace(run, reason=run.reason or "timed out"))
                task.record(STAGE, end, ends[end], run, "", quietly=True)
        is_bare = BARE_TIME in journal.metrics and BARE in _choices(journal)
        chosen = _time_or_not(task, rounds) if is_bare else _benchmark(task, rounds, cleared)
        if chosen:
            return journal.add(chosen)


def _choices(journal: Journal) -> dict[str, None]:
    first = journal.reading()
    return dict.fromkeys(first.choices if first else ())


def _time_or_not(task: Task, rounds: int) -> Chosen | None:
    """A number without a unit is a time if the whole process grows and shrinks with it."""
    old, new = (task.journal.runs(STAGE, end) for end in (0, 1))
    figure = paired(Metric(BARE, "", False), old, new)
    process = paired(WALL, old, new)
    if abs(figure.loss) < task.request.min_change or rounds > _MOST_ROUNDS_FOR_A_UNIT:
        return Chosen(BARE, [])
    follows = process.loss * math.copysign(1, figure.loss) > min(PLAINLY, abs(figure.loss) / 2)
    if rounds > 1 and not follows:
        return Chosen(BARE, [])
    if rounds < _FEWEST_ROUNDS:
        return None
    if math.prod(ratio(process.old, process.new, task.request.confidence).interval) <= 0:
        return None
    task.journal.note("The whole process grows and shrinks with that number, so it is a time.")
    return Chosen(BARE_TIME.name, [])


def _benchmark(task: Task, rounds: int, cleared: set[str]) -> Chosen | None:
    """None while more rounds are needed. Those in `cleared` are looked at no more."""
    request, choices = task.request, _choices(task.journal)
    scores = sorted(_scores(task), key=lambda one: -_harm(task, one))
    main = [one for one in scores if one.metric.name in choices]
    if not main:  # the ends have none in common, as the search will say
        return Chosen(next(iter(choices)), [])
    # A tail, or a time beside a rate, is searched only where it is far worse than any benchmark.
    worst = _harm(task, main[0])
    least = PLAINLY if worst < PLAINLY else 3 * worst
    minor = [one for one in scores if one.metric.name not in choices and _harm(task, one) > least]
    if len(choices) == 1 and not minor:
        return Chosen(main[0].metric.name, [])
    if rounds < _FEWEST_ROUNDS:
        return None
    if request.command != "run":  # which looks for no direction, and clears nothing
        return Chosen([*minor, *main][0].metric.name, [])
    unsettled = []
    for one in (
        one for one in [*main[:1], *minor[:_LISTED], *main[1:]] if one.metric.name not in cleared
    ):
        if (verdict := _verdict(task, one, len(scores))) == "culprit":
            return Chosen(one.metric.name, [])
        if verdict == "no_regression":
            cleared.add(one.metric.name)
        elif one.metric.name in choices or rounds < _MOST_ROUNDS_FOR_A_MINOR:
            unsettled.append(one.metric.name)
        if len(unsettled) > _LISTED:
            break
    if unsettled and rounds < _MOST_ROUNDS:
        return None
    return Chosen((unsettled or [main[0].metric.name])[0], unsettled[1:])


def _harm(task: Task, scores: Scores) -> float:
    """Either way counts in a comparison, and for a number whose direction was guessed."""
    if task.request.command != "run" or is_guessed(task.journal, scores.metric):
        return abs(scores.loss)
    return -scores.loss if task.request.find == "fix" else scores.loss


def is_guessed(journal: Journal, metric: Metric) -> bool:
    first = journal.reading()
    return bool(first and first.guessed and not metric.unit and metric != BARE_TIME)


def _scores(task: Task) -> list[Scores]:
    """Of each figure that may be chosen, the rounds in which both ends have it."""
    old, new = (task.journal.runs(STAGE, end) for end in (0, 1))
    names = {*_choices(task.journal), *(one.name for one in minor_figures(task, old, new))}
    every = (paired(metric, old, new) for metric in task.journal.metrics if metric.name in names)
    return [one for one in every if one.old]


def minor_figures(task: Task, old: Sequence[Run], new: Sequence[Run]) -> list[Metric]:
    """Those that the workload prints beside its benchmarks, unless --metric says what counts."""
    journal = task.journal
    if task.request.metric or task.request.workload in WORKLOADS:
        return []
    main = {*_choices(journal), journal.metric.name, WALL.name, *MEMORY, *_START_UP}
    minor = [one for one in journal.metrics if one.name not in main and one.unit != SIZE.name]
    if Sides(old, new).new_benchmarks:  # which add to any total
        return [one for one in minor if is_percentile(one.name)]
    return [one for one in minor if one.unit or unit_of_label(one.name) or is_percentile(one.name)]


def paired(metric: Metric, old: Sequence[Run], new: Sequence[Run]) -> Scores:
    both = [
        [run.figures.get(metric.name, 0) for run in pair] for pair in zip(old, new, strict=False)
    ]
    both = [pair for pair in both if min(pair) > 0]
    return Scores(metric, [pair[0] for pair in both], [pair[1] for pair in both])


def _verdict(task: Task, scores: Scores, among: int) -> str:
    """The benchmarks share the risk, so that none is picked for its luck."""
    request = task.request
    confidence = 1 - (1 - request.confidence) / among
    search = Search(2, Settings(confidence, request.min_change))
    is_flipped = (
        scores.loss < 0 if is_guessed(task.journal, scores.metric) else request.find == "fix"
    )
    for number, pair in enumerate(zip(scores.old, scores.new, strict=True)):
        for end in shuffled(2, number, 0):
            value = pair[end] if scores.metric.higher_is_better else 1 / pair[end]
            search.tell(Observation(1 - end if is_flipped else end, value, 0))
    return "" if search.next(Costs(math.inf, 1)) is not None else search.outcome().verdict


def list_the_others(task: Task) -> None:
    journal, request = task.journal, task.request
    choices = _choices(journal)
    if not journal.chosen or journal.metric == BARE_TIME or list(choices) == [journal.chosen]:
        return
    journal.add_once(SetUp(workload={"subject": journal.chosen}))
    scores = [one for one in _scores(task) if one.metric.name != journal.chosen and one.old[1:]]
    moved: list[tuple[Scores, Change]] = []
    for one in sorted(scores, key=lambda one: -abs(one.loss)):
        change = ratio(one.old, one.new, 1 - (1 - request.confidence) / len(scores))
        if math.prod(change.interval) > 0 and abs(change.change) >= request.min_change:
            moved.append((one, change))
    named = [
        f"{one.metric.name} ({figures.amount(to_builtins(one.metric), change.change)})"
        for one, change in moved[:_LISTED]
    ]
    summary = f"Of {len(scores) + 1} benchmarks, {journal.chosen} was judged. "
    summary += f"These moved too: {', '.join(named)}." if moved else "No other moved clearly."
    if gone := Sides(journal.runs(STAGE, 1), journal.runs(STAGE, 0)).new_benchmarks:
        summary += f" The newer end no longer prints {listed(sorted(gone))}."
    rows = []
    for one in scores if request.metric else [one for one, _ in moved]:
        old, new = (
            figures.scaled(statistics.median(v), one.metric.unit) for v in (one.old, one.new)
        )
        rows.append(Row(name=one.metric.name, before=old, after=new))
    journal.add_once(Explained(None, STAGE, [evidence(STAGE, summary, rows=rows)]))
