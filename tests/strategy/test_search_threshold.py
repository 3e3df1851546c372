"""Searches against the user's fixed line."""

import pytest
from simulated import QUIET, History, Lab, blamed

from bisector.strategy import Costs, Observation, Search, Settings

STAIRS = History(200, {40: 0.8, 150: 0.75})  # 100, then 80, then 60


@pytest.mark.parametrize(("threshold", "culprit"), [(90, 40), (82, 40), (78, 150), (70, 150)])
def test_only_the_step_across_the_line_is_blamed(threshold, culprit):
    outcome = Lab(STAIRS, QUIET).search(Settings(threshold=threshold))
    assert (blamed(outcome), outcome.warnings) == ([[culprit]], [])


def test_runs_are_repeated_near_the_line():
    near, far = Lab(STAIRS, QUIET), Lab(STAIRS, QUIET)
    near.search(Settings(threshold=80.3))
    far.search(Settings(threshold=90))
    assert len(near.journal) > 1.5 * len(far.journal)


@pytest.mark.parametrize(
    ("history", "threshold", "verdict"),
    [
        (STAIRS, 120, "inconclusive"),
        (STAIRS, 50, "inconclusive"),
        (History(9), 50, "no_regression"),
    ],
)
def test_a_line_that_does_not_separate_the_ends_blames_nothing(history, threshold, verdict):
    lab = Lab(history, QUIET)
    outcome = lab.search(Settings(threshold=threshold))
    assert (outcome.verdict, outcome.reason) == (verdict, "threshold_outside_ends")
    assert (outcome.culprits, len(lab.built)) == ([], 2)


def test_a_slide_across_the_line_is_gradual():
    outcome = Lab(History(200, slide=range(50, 120)), QUIET).search(Settings(threshold=85))
    assert outcome.verdict == "gradual"


def test_a_line_between_close_ends_overrides_min_change():
    engine = Search(20, Settings(threshold=99.5))
    while (index := engine.next(Costs(600, 30))) is not None:
        engine.tell(Observation(index, 100.0 if index < 7 else 99.0, 0.0))
    assert blamed(engine.outcome()) == [[7]]


def test_drift_across_the_line_is_warned_of_and_misleads_nothing():
    engine, runs = Search(100, Settings(threshold=90)), 0
    while (index := engine.next(Costs(600, 30))) is not None:
        runs += 1
        value = (100.0 if index < 70 else 80.0) * (1.0 if runs < 16 else 0.8)
        engine.tell(Observation(index, value, 30.0 * runs))
    outcome = engine.outcome()
    assert blamed(outcome) == [[70]]
    assert outcome.warnings == ["drifted"]
