"""Weights, the short way to a large drop, and builds that take turns."""

import random

import pytest
from simulated import blamed

from bisector.strategy import Costs, Observation, Search, Settings, search


def builds_for(culprit, weights, n=257, seed=0):
    chance, built = random.Random(seed), set()

    def measure(index):
        built.add(index)
        return (70 if index >= culprit else 100) * chance.gauss(1, 0.01)

    assert blamed(search(n, measure, weights=weights)) == [[culprit]]
    return len(built)


def suspecting(*suspects, n=257):
    return [float(index in suspects) for index in range(n)]


def test_three_suspects_that_hold_the_culprit_take_six_builds_at_most():
    for seed in range(20):
        suspects = random.Random(seed).sample(range(1, 257), 3)
        assert builds_for(suspects[0], suspecting(*suspects)) <= 6


def test_three_suspects_that_mislead_take_thirteen_at_most():
    for seed in range(60):
        culprit, *suspects = random.Random(seed).sample(range(1, 257), 4)
        assert builds_for(culprit, suspecting(*suspects)) <= 13


@pytest.mark.parametrize("weights", [[0] * 257, [1e308] * 257, [2.0**-n for n in range(257)]])
def test_any_weights_lead_to_the_culprit(weights):
    assert builds_for(200, weights) <= 16


@pytest.mark.parametrize("weights", [[1], [1, -1, 1], [1, float("nan"), 1]])
def test_weights_that_make_no_sense_are_refused(weights):
    with pytest.raises(ValueError, match="weights must be 3 numbers"):
        search(3, lambda index: 1.0, weights=weights)


def cheaply(measure, n=65):
    return search(n, measure, build_seconds=0, run_seconds=1)


def test_a_machine_with_two_speeds_far_apart_seldom_gets_a_commit_blamed():
    chance = random.Random(0)
    outcomes = []
    for _ in range(400):
        engine, costs = Search(9, Settings()), Costs(0, 1)
        for at, value in enumerate([100.0, 25.0]):
            engine.tell(Observation(8 * at, value, at))
        while engine.is_sprinting(costs):
            engine.tell(Observation(engine.next(costs), chance.choice([100.0, 25.0]), 0))
        outcomes.append(engine.outcome().verdict)
    assert outcomes.count("culprit") <= 8


@pytest.mark.parametrize("second", [0.5, 0.9])
def test_a_second_step_beside_a_large_one_is_still_found(second):
    chance = random.Random(1)
    outcome = cheaply(
        lambda i: (0.2 if i >= 40 else 1) * (second if i >= 9 else 1) * chance.gauss(1, 0.005)
    )
    assert blamed(outcome) == [[9], [40]]


def test_one_stall_on_the_bad_end_blames_nobody():
    chance, stalls = random.Random(2), [0.2]
    outcome = cheaply(
        lambda i: (stalls.pop() if i == 64 and stalls else 1) * chance.gauss(1, 0.005)
    )
    assert outcome.verdict == "no_regression"


@pytest.mark.parametrize(("drop", "expected"), [(0.95, [[20]]), (1.0, [])])
def test_pairs_see_five_percent_on_a_machine_that_swings_by_half(drop, expected):
    for seed in range(10):
        chance, engine, pairs = random.Random(seed), Search(33, Settings()), 0
        while pair := engine.next_pair(Costs(0, 1)):
            machine, pairs = chance.uniform(50, 100), pairs + 1
            speeds = (machine * (drop if i >= 20 else 1) * chance.gauss(1, 0.007) for i in pair)
            engine.tell_pair(*(Observation(i, v, 0) for i, v in zip(pair, speeds, strict=True)))
        assert blamed(engine.outcome()) == expected and pairs < 70


@pytest.mark.parametrize("culprit", range(1, 33, 2))
def test_a_step_that_looks_small_for_a_few_pairs_is_not_called_gradual(culprit):
    chance, engine, misread = random.Random(culprit), Search(33, Settings()), 0
    while pair := engine.next_pair(Costs(0, 1)):
        low, high = sorted(pair)
        drop = 0.05 * (low < culprit <= high)
        if drop and high - low <= 4 and (misread := misread + 1) <= 6:
            drop = 0.02
        slower = 1 - chance.gauss(drop, 0.003)
        engine.tell_pair(Observation(low, 1, 0), Observation(high, slower, 0))
    assert blamed(engine.outcome()) == [[culprit]]


def test_the_ends_meet_no_more_once_every_gap_is_a_culprit():
    chance, engine, pairs = random.Random(0), Search(3, Settings()), []
    while pair := engine.next_pair(Costs(0, 1)):
        pairs.append(sorted(pair))
        engine.tell_pair(*(Observation(i, 0.8**i * chance.gauss(1, 0.01), 0) for i in pair))
    assert blamed(engine.outcome()) == [[1], [2]]
    assert pairs.count([0, 2]) == 3 and pairs[:3] == [[0, 2]] * 3
