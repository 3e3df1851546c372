"""A measurer that is narrowed to some of a suite's benchmarks."""

from contextlib import closing

import pytest
from support.repos import project

from bisector.commands import plan as plans
from bisector.core.cache import Cache
from bisector.core.journal import Journal
from bisector.core.progress import Progress
from bisector.core.request import Request
from bisector.measure.measurer import Variant
from bisector.narrow.work_difference import Sides, difference

SUITE = """\
echo 'Benchmark Time CPU Iterations'
for name in $(cat names); do
    echo $name | grep -Eq "%s" && echo "$name ${name#BM_}0 ns 1 ns 100"
done; true"""


@pytest.fixture
def suite(tmp_path):
    """Gives a measurer, and what makes a run of a commit: the second lacks a benchmark."""
    with (
        closing(Cache(tmp_path / "cache")) as cache,
        closing(Journal(tmp_path / "out", Progress())) as journal,
    ):

        def made(pattern):
            names = {1: {"names": "BM_1 BM_2 BM_3"}, 2: {"names": "BM_1 BM_2"}}
            repo = project(tmp_path / "p", 2, names, SUITE % pattern)
            ends = {"repo": str(repo.path), "good": repo.revs[1], "bad": "main"}
            request = Request(cwd=str(tmp_path), run="sh bench.sh", runner="local", **ends)
            plan = plans.make(request, cache, Progress())

            def run(measurer, at):
                return measurer.measure(plan.source, plan.candidates()[at], Variant())

            return plan.measurer(journal), run

        yield made


def printed(run):
    return [name for name in run.figures if name.startswith("BM_")]


def test_it_runs_only_those_and_is_compared_only_with_its_like(suite):
    whole, run = suite("$BENCHMARK_FILTER")
    assert whole.only(["BM_2"]) is None  # nothing is known of the tool yet
    first, two = run(whole, 0), run(whole.only(["BM_3", "BM_2"]), 0)
    assert printed(two) == ["BM_2", "BM_3"] and two.value == pytest.approx(30e-9)
    assert difference(Sides([first], [two]), None) is None
    lacking = run(whole.only(["BM_2", "BM_3"]), 1)
    assert printed(lacking) == ["BM_1", "BM_2"] and whole.only(["BM_2"])
    assert difference(Sides([first, two], [lacking]), None).trait.name == "BM_3"


def test_a_filter_that_loses_a_benchmark_is_given_up(suite):
    whole, run = suite("${BENCHMARK_FILTER:+nothing}")
    run(whole, 0)
    assert printed(run(whole.only(["BM_2"]), 0)) == ["BM_1", "BM_2", "BM_3"]
    assert whole.only(["BM_2"]) is None
