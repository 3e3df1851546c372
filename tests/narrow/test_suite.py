"""Suites on a real history whose runs are made up: what is blamed, and what that costs."""

import math
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from support.fakes import fake_task
from support.repos import Repo

from bisector.core.events import Run, Surveyed
from bisector.measure.measurer import Variant
from bisector.narrow import stages, suite
from bisector.strategy import Search

NAMES = [f"b{number}" for number in range(12)]


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    made = Repo(tmp_path_factory.mktemp("suite") / "repo")
    made.line = [made.commit({"src": number}) for number in range(33)]
    return made


def followed(folder, repo, changes, names=NAMES, ends=(0, -1), **options):
    """`changes` has, for a commit's number, the factor of each benchmark's speed."""

    def speed(rev):
        past = [factors for at, factors in changes.items() if at <= repo.line.index(rev)]
        speeds = {name: 100 * math.prod(f.get(name, 1) for f in past) for name in names}
        return {name: value for name, value in speeds.items() if value}

    seeded = patch.object(stages, "secrets", SimpleNamespace(randbits=lambda _: 0))
    with seeded, fake_task(folder, repo, speed, **options) as task:
        revs = [repo.line[at] for at in ends]
        *_, known = suite.follow(task, Variant(), task.project.commits(revs), *revs)
        table = task.journal.of(Surveyed)[-1].benchmarks if names[1:] else []
        return SimpleNamespace(
            blamed={
                repo.line.index(one.step.commit): sorted(b["name"] for b in one.benchmarks)
                for one in known.culprits(known.findings())
            },
            moved={row["name"]: row["status"] for row in table if row["status"] != "same"},
            verdict=known.verdict(),
            searched=[metric.name for metric in known.searched],
            runs=len(task.journal.of(Run)),
        )


def test_a_benchmark_that_two_commits_slow_is_laid_on_both(tmp_path, repo):
    changes = {5: {"b1": 0.3, "b2": 0.8}, 20: {"b2": 0.8, "b3": 0.9}, 25: {"b4": 2, "b5": 0}}
    found = followed(tmp_path, repo, changes)
    assert found.blamed == {5: ["b1", "b2"], 20: ["b2", "b3"]}
    slower = dict.fromkeys(["b1", "b2", "b3"], "slower")
    assert found.moved == {**slower, "b4": "faster", "b5": "missing"}
    assert found.searched == ["b1", "b2"]


def test_ten_benchmarks_that_one_commit_slows_take_the_runs_of_one(tmp_path, repo):
    one = followed(tmp_path / "one", repo, {9: {"b0": 0.6}})
    ten = followed(tmp_path / "ten", repo, {9: {"b0": 0.6} | dict.fromkeys(NAMES[1:10], 0.8)})
    assert (ten.blamed, ten.searched) == ({9: NAMES[:10]}, ["b0"])
    assert ten.runs <= one.runs


def test_a_loss_that_is_won_back_is_no_benchmark_of_its_commit(tmp_path, repo):
    found = followed(tmp_path, repo, {9: {"b0": 0.5, "b1": 0.5}, 20: {"b1": 2}})
    assert (found.blamed, found.moved) == ({9: ["b0"]}, {"b0": "slower"})


def test_the_fixes_of_a_suite_are_found_in_the_same_way(tmp_path, repo):
    changes = {4: {"b0": 2, "b1": 1.5}, 11: {"b2": 0.5}, 28: {"b3": 1.3}}
    assert followed(tmp_path, repo, changes, find="fix").blamed == {4: ["b0", "b1"], 28: ["b3"]}


def test_where_the_bad_end_is_the_older_each_missing_fix_is_named(tmp_path, repo):
    found = followed(tmp_path, repo, {4: {"b0": 2, "b1": 1.5}, 28: {"b3": 1.3}}, ends=(-1, 0))
    assert found.blamed == {4: ["b0", "b1"], 28: ["b3"]}
    assert found.moved == dict.fromkeys(["b0", "b1", "b3"], "slower")


def test_a_level_suite_needs_no_run_beyond_those_that_clear_its_table(tmp_path, repo):
    """Under a filter those are of a few benchmarks, and a search would make whole ones."""
    with patch.object(Search, "next", side_effect=AssertionError("a search was begun")):
        found = followed(tmp_path, repo, {})
    assert (found.verdict, found.moved) == ("no_regression", {})
    assert found.runs <= 2 * 8
