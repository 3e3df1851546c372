"""The one function that gives a verdict."""

import pytest

from bisector.strategy.verdict import decide


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        ({"culprits": [True, True]}, "culprit"),
        ({"culprits": [True, False]}, "range"),
        ({"culprits": [True], "is_doubted": True, "has_slide": True}, "culprit"),
        ({"has_slide": True}, "gradual"),
        ({"has_slide": True, "is_cleared": True}, "gradual"),
        ({"has_slide": True, "is_doubted": True}, "inconclusive"),
        ({"is_cleared": True}, "no_regression"),
        ({"is_cleared": True, "is_doubted": True}, "inconclusive"),
        ({"is_search": False, "is_cleared": True}, "measured"),
        ({}, "inconclusive"),
    ],
)
def test_finished_work(facts, verdict):
    assert decide(is_finished=True, **facts) == verdict


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        ({"culprits": [True]}, "culprit"),
        ({"culprits": [False]}, "range"),
        ({"is_cleared": True}, "inconclusive"),
        ({"has_slide": True}, "inconclusive"),
        ({"is_search": False}, "inconclusive"),
    ],
)
def test_unfinished_work_can_blame_but_not_clear(facts, verdict):
    assert decide(is_finished=False, **facts) == verdict
