"""Where a run prints several figures: which of them to search first."""

import math
from statistics import median

import numpy as np

from bisector.core.events import Chosen
from bisector.core.journal import Events
from bisector.core.records import Metric
from bisector.narrow.suite_figures import PLAINLY, choices, is_guessed, paired
from bisector.narrow.survey import Surveyor
from bisector.projects.built_in import WALL
from bisector.reading.reading import BARE, BARE_TIME
from bisector.report.figures import count
from bisector.strategy import Survey, ratio

_FEWEST_ROUNDS, _MOST_ROUNDS_FOR_A_UNIT = 4, 12
_START_UP = 0.005  # seconds by which two processes may differ, whatever they do
_FAR_WORSE = 3  # times any benchmark's loss, for a tail or the like to be searched in its place


def is_open(journal: Events) -> bool:
    return bool(choices(journal) and not journal.chosen)


def choose(ends: Surveyor) -> None:
    """Runs the ends until one figure has surely changed, or none has."""
    journal = ends.journal
    if len(names := choices(journal)) > 1:
        ends.task.progress.say(f"The two ends: {count(len(names), 'benchmark')}.")
    if BARE_TIME in journal.metrics and BARE in names:
        while not (name := _time_or_not(ends)):
            ends.play()
    elif ends.task.request.command == "run":
        name = _worst(ends, ends.settle(lambda survey: survey.worse[~ends.followed.is_minor].any()))
    else:
        name = _most_moved(ends)
    journal.add(Chosen(name))


def _worst(ends: Surveyor, survey: Survey) -> str:
    """If none is worse, the one that is most surely not, since its search only confirms that."""
    followed, loss = ends.followed, np.nan_to_num(survey.losses.typical)
    is_main = ~followed.is_minor
    tails = survey.worse & followed.is_minor
    tails &= loss > _FAR_WORSE * loss.max(where=is_main & (loss >= PLAINLY), initial=0)
    may_be_worse = survey.better & [is_guessed(ends.journal, one) for one in followed.metrics]
    for these in (tails, survey.worse & is_main, may_be_worse):
        if these.any():
            return followed.names[np.argmax(np.where(these, abs(loss), -1))]
    highest = np.where(is_main & (survey.losses.duels > 0), loss + survey.margin, math.inf)
    return followed.names[np.argmin(highest)]


def _most_moved(ends: Surveyor) -> str:
    """For a comparison, which looks for no direction and clears nothing."""
    followed, rounds = ends.followed, _FEWEST_ROUNDS if len(set(ends.builds)) > 1 else 1
    while True:
        moved = abs(np.nan_to_num(ends.survey().losses.typical))
        worst = moved.max(where=~followed.is_minor, initial=0)
        least = PLAINLY if worst < PLAINLY else _FAR_WORSE * worst
        moved[followed.is_minor & (moved <= least)] = -1
        if len(ends.duels()) >= rounds or np.count_nonzero(moved >= 0) == 1:
            return followed.names[np.argmax(moved)]
        ends.play()


def _time_or_not(ends: Surveyor) -> str | None:
    """A number without a unit is a time if the whole process grows and shrinks with it."""
    if not (duels := ends.duels()):
        return None
    request, (old, new) = ends.task.request, zip(*duels, strict=True)
    figure, process = paired(Metric(BARE, "", False), old, new), paired(WALL, old, new)
    if abs(figure.loss) < request.min_change or len(duels) > _MOST_ROUNDS_FOR_A_UNIT:
        return BARE
    follows = process.loss * math.copysign(1, figure.loss) > min(PLAINLY, abs(figure.loss) / 2)
    follows = follows and abs(median(process.new) - median(process.old)) > _START_UP
    if len(duels) > 1 and not follows:
        return BARE
    if len(duels) < _FEWEST_ROUNDS:
        return None
    risk = (1 - request.confidence) / (_MOST_ROUNDS_FOR_A_UNIT - _FEWEST_ROUNDS + 1)  # of each look
    if math.prod(ratio(process.old, process.new, 1 - risk).interval) <= 0:
        return None
    ends.journal.note("The whole process grows and shrinks with that number, so it is a time.")
    return BARE_TIME.name
