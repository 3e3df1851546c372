"""The search as a function of its observations, whichever those are."""

import random

import pytest
from simulated import QUIET, SHARED, History, Lab, blamed, replay

from bisector.strategy import Costs, Observation, Search, Settings

COSTS = Costs(600, 30)


def finish(engine, measure):
    """Run a search to its end; `measure` gives a value, None or "timeout"."""
    at = 0.0
    while (index := engine.next(COSTS)) is not None:
        value, at = measure(index), at + 30
        timed_out = value == "timeout"
        engine.tell(Observation(index, None if timed_out else value, at, timed_out))
    return engine.outcome()


@pytest.mark.parametrize("threshold", [None, 85.0])
def test_a_resumed_search_is_the_same_search(threshold):
    settings = Settings(threshold=threshold, seed=3)
    lab = Lab(History(60, {20: 0.75, 45: 0.8}, broken=frozenset({29, 30})), SHARED)
    lab.search(settings)
    live = Search(60, settings)
    for done, observation in enumerate(lab.journal):
        assert live.next(COSTS) == observation.index
        if done % 3 == 0:
            resumed = replay(60, lab.journal[:done], settings)
            assert resumed.next(COSTS) == observation.index
            assert resumed.outcome() == live.outcome()
        live.tell(observation)


def test_a_search_that_is_stopped_reports_the_culprits_it_has_confirmed():
    lab = Lab(History(200, {30: 0.6, 170: 0.8}), QUIET)
    lab.search()
    outcome = replay(200, lab.journal[:-4]).outcome()
    assert (outcome.verdict, blamed(outcome)) == ("inconclusive", [[30]])
    assert outcome.suspects[0] < 170 <= outcome.suspects[1]


def test_any_observations_at_all_are_accepted_and_the_search_still_ends():
    for seed in range(40):
        draw = random.Random(seed)
        n = draw.choice([2, 3, 8, 40])
        engine = Search(n, Settings(threshold=draw.choice([None, 1.0])))
        for _ in range(draw.randrange(40)):
            value = draw.choice([None, 1.0, 2.0, 10 ** draw.uniform(-9, 9)])
            timed_out = value is None and draw.random() < 0.5
            engine.tell(Observation(draw.randrange(n), value, draw.uniform(0, 1e4), timed_out))
            assert engine.outcome().verdict
            assert engine.remaining(COSTS)[1] >= 0
            assert all(0 <= index < n for index in engine.wanted(3, COSTS))
        assert finish(engine, lambda i, n=n: 2.0 if i < n // 2 else 0.5).reason != "unfinished"


def test_runs_that_were_not_side_by_side_blame_nothing():
    journal = [Observation(i // 20, 100.0 - 30 * (i // 20), 30.0 * i) for i in range(40)]
    assert finish(replay(2, journal), lambda i: 70.0).verdict == "no_regression"


def test_two_runs_with_a_long_pause_between_them_are_no_duel():
    times = [30, 60, 90, 120, 150, 90_000]
    values = [100.0, 100.0, 100.0, 100.0, 100.0, 100.0]
    journal = list(map(Observation, [0, 1, 1, 1, 1, 0], values, times))
    assert replay(2, journal).outcome().ends is None
    assert replay(2, [*journal[:-1], Observation(0, 100.0, 180)]).outcome().ends.change == 0


def test_the_order_of_a_duel_is_shuffled_by_the_seed():
    def order(seed):
        lab = Lab(History(2), QUIET)
        lab.search(Settings(seed=seed))
        return [run.index for run in lab.journal]

    assert order(1) == order(1) != order(2)
    assert set(order(1)[3::2]) == {0, 1}


def test_a_timeout_counts_as_slow():
    outcome = finish(Search(50, Settings()), lambda i: 100.0 if i < 17 else "timeout")
    assert blamed(outcome) == [[17]]
    assert outcome.warnings == ["timed_out"]


def test_a_build_that_finishes_is_not_blamed_for_following_one_that_times_out():
    def measure(index):
        return 100.0 if index < 10 else "timeout" if index < 30 else 1.0

    assert blamed(finish(Search(50, Settings()), measure)) == [[10]]


def test_a_good_end_that_times_out_stops_the_search():
    outcome = finish(Search(50, Settings()), lambda i: "timeout")
    assert (outcome.verdict, outcome.reason) == ("inconclusive", "good_end_times_out")


def test_a_build_that_stops_working_becomes_a_skip():
    runs = []

    def measure(index):
        runs.append(index)
        return None if index == 4 and runs.count(4) > 1 else 100.0 if index < 5 else 70.0

    assert blamed(finish(Search(9, Settings()), measure)) == [[4, 5]]


def test_an_index_outside_the_line_is_refused():
    with pytest.raises(ValueError, match="no candidate 5"):
        Search(5, Settings()).tell(Observation(5, 1.0, 0.0))
