"""Many benchmarks judged from the same duels."""

import math

import numpy as np
import pytest

from bisector.strategy import Survey

LEAST = math.log(1.03)


def noise(chance, kind, shape):
    """Of one run each."""
    core = chance.normal(0, 0.005, shape)
    if kind == "stalls":
        return core + (chance.random(shape) < 0.1) * chance.exponential(0.3, shape)
    return core + (chance.random(shape) < 0.5) * 0.3 * (kind == "two speeds")


def duels(chance, losses, rounds, kind="calm"):
    shape = rounds, len(losses)
    return losses + noise(chance, kind, shape) - noise(chance, kind, shape)


def surveyed(losses, kind="calm", rounds=60):
    survey = Survey([LEAST] * len(losses), 0.99)
    for duel in duels(np.random.default_rng(0), np.array(losses), rounds, kind):
        survey.tell(duel)
        if not survey.open.any():
            break
    return survey


@pytest.mark.parametrize("kind", ["calm", "stalls", "two speeds"])
def test_among_thousands_none_moves_by_luck(kind):
    survey = surveyed([0.0] * 2000, kind, rounds=40)
    assert not (survey.worse | survey.better).any()


@pytest.mark.parametrize("kind", ["calm", "stalls", "two speeds"])
def test_a_loss_just_over_the_least_is_never_cleared(kind):
    assert not surveyed([1.1 * LEAST] * 300, kind).cleared.any()


def test_each_is_put_on_its_side_and_its_interval_holds_it():
    losses = [0.0, 0.7, -0.7, 0.06, 0.005]
    survey = surveyed(losses)
    assert survey.worse.tolist() == [False, True, False, True, False]
    assert survey.better.tolist() == [False, False, True, False, False]
    assert survey.cleared.tolist() == [True, False, True, False, True]
    assert (abs(survey.losses.typical - losses) < survey.margin).all()


@pytest.mark.parametrize("level", [2, 3000])
def test_plain_losses_take_few_duels_however_large_the_suite(level):
    survey = surveyed([0.4] * 10 + [0.0] * level, rounds=9)
    assert survey.worse.tolist() == [True] * 10 + [False] * level


def test_a_machine_with_two_speeds_moves_none_by_a_run_of_luck():
    """Among so many, some are slow in each of their first duels."""
    survey = surveyed([0.0] * 50_000, "two speeds", rounds=9)
    assert (survey.losses.typical > 0.29).any()
    assert not (survey.worse | survey.better).any()


def test_one_that_runs_lack_stays_open_and_holds_up_no_other():
    survey = surveyed([0.0, math.nan, 0.5], rounds=12)
    assert survey.open.tolist() == [False, True, False]


def test_a_loss_is_laid_on_the_places_that_made_it_and_a_rest_is_left_open():
    survey, chance = surveyed([0.7, 0.3, 0.5, 0.2, 0.0]), np.random.default_rng(1)
    places = [[0.7, 0.3, 0.2, 0, 0.2], [0, 0, 0, 0, -0.2]]
    hits, _, is_explained = survey.attributed([duels(chance, np.array(at), 4) for at in places])
    assert [hit.tolist() for hit in hits] == [[True, True, True, False, False], [False] * 5]
    assert is_explained.tolist() == [True, True, False, False, False]
