"""Two builds that take turns."""

import json
import os
import signal
import sys
from contextlib import nullcontext
from itertools import pairwise
from statistics import median

import psutil
import pytest
from support.cli import until
from support.repos import project, searching

from bisector.core import assets
from bisector.measure.tally import Tally, Turn, enough, retimed
from bisector.measure.turns import Side, Terms, by_steps
from bisector.runners.base import Job
from bisector.runners.local import LocalRunner

QUIET = ["--evidence", "none", "--min-change", "20%"]
SPIN = "awk -v n=$(cat cost) 'BEGIN { for (i = 0; i < 250000 * n; i++) s += i }'"
PYTHON = f"{sys.executable} -S -c"
STEP = """\
import os, threading, time
import lib
ticks = []
def tick():
    while True:
        time.sleep(0.002)
        ticks.append(time.time())
threading.Thread(target=tick, daemon=True).start()
def step():
    lib.work()
    assert os.path.getsize(lib.__file__) == lib.SIZE
    with open(os.environ["MXBISECT_DATA"] + "/%s" % os.environ["MXBISECT_FAMILY"], "a") as log:
        log.write("".join("%r\\n" % ticks.pop() for _ in list(ticks)))
"""
HOLDS_A_PORT = """\
import os, socket
held = socket.socket(socket.AF_UNIX)
held.bind(chr(0) + os.environ["MXBISECT_DATA"][-60:])
sum(range(1500000 * int(open("cost").read())))"""
WATCHES_THE_CLOCK = """\
import time
end = time.time() + 0.03 * int(open("cost").read())
while time.time() < end: pass"""


def library(count):
    text = f"def work():\n    sum(range({count}))\nSIZE = 000"
    return {"lib.py": text.replace("SIZE = 000", f"SIZE = 0x{len(text) + 2:02x}")}


@pytest.fixture
def repo(tmp_path):
    """Its drop is well short of one that single whole runs would settle."""
    changes = {1: {"cost": 5, **library(60000)}, 3: {"cost": 8, **library(96000)}}
    repo = project(tmp_path / "p", 4, changes)
    repo.git("tag", "-f", "v1.0", repo.revs[1])
    return repo


def paired(cli):
    return [run for run in cli.events("run") if run["pair"]]


def test_a_file_that_defines_step_takes_turns_each_with_its_own_files(cli, repo):
    (cli.cwd / "steps.py").write_text(STEP)
    flags = ["--repo", repo.path, "--good", "v1.0", "--bad", "main", "--runner", "local"]
    result = cli(*flags, "--workload", "steps.py", *QUIET)
    assert result.blamed == [[repo.revs[3]]] and len(paired(cli)) > 10
    assert result.report["metric"]["unit"] == "steps/s"
    # A thread of the side that waits would have ticked every 2 ms.
    logs = [
        sorted(map(float, log.read_text().split())) for log in (cli.out / "work/data").iterdir()
    ]
    pauses = [sum(b - a > 0.009 for a, b in pairwise(log)) for log in logs]
    assert sum(count >= 5 for count in pauses) >= len(paired(cli)) * 0.9


@pytest.mark.full
def test_a_command_is_sliced_with_its_children(cli, repo, runner):
    result = cli(*searching(repo, *QUIET, *runner, run=f"({SPIN}); true"))
    assert result.blamed == [[repo.revs[3]]] and len(paired(cli)) > 10, result.text
    assert 0.25 < result.report["culprits"][0]["change"] < 1  # 1.6 times the work, plus the start


@pytest.mark.full
def test_turns_that_are_asked_for_are_taken_however_large_the_drop(cli, tmp_path):
    repo = project(tmp_path / "p", 2, {1: {"cost": 2}, 2: {"cost": 12}})
    result = cli(*searching(repo, *QUIET, "--pairing", "turns", good=repo.revs[1], run=SPIN))
    assert result.blamed == [[repo.revs[2]]]
    assert cli.events("run")[2:9] == paired(cli)[:7]  # only the ends' first runs are whole


@pytest.mark.full
def test_a_built_in_workload_takes_turns_in_a_comparison(mx, runner):
    flags = ["--builds", "wheels", "--workload", "op", "--param", "seconds=0.2", "--rounds", "3"]
    result = mx("compare", "1.2.1", "1.9.1", *flags, *runner)
    assert len(paired(mx)) == 4 and result.report["measurements"][1]["versus"]


@pytest.mark.parametrize(
    ("run", "why"),
    [
        ("sleep 0.$(printf %02d $(cat cost)); sleep 0.03", "sleeps or waits"),
        pytest.param(f"{PYTHON} '{HOLDS_A_PORT}'", "beside another", marks=pytest.mark.full),
        pytest.param(
            f"{PYTHON} '{WATCHES_THE_CLOCK}'", "another time in turns", marks=pytest.mark.full
        ),
    ],
    ids=["sleeps", "fights", "watches the clock"],
)
def test_what_turns_would_misjudge_makes_whole_runs_with_a_note(cli, repo, run, why):
    result = cli(*searching(repo, *QUIET, run=run))
    assert result.blamed == [[repo.revs[3]]]
    assert why in next(note for note in result.report["notes"] if "whole runs" in note)


@pytest.mark.full
def test_a_command_that_times_itself_is_never_sliced(cli, repo):
    run = f"{SPIN}; echo $((1000 / $(cat cost))).5 img/s"
    assert cli(*searching(repo, *QUIET, run=run)).blamed and not paired(cli)
    flags = searching(repo, "--pairing", "turns", "--out", cli.cwd / "other", run=run)
    assert cli(*flags).refused("times itself")


@pytest.mark.full
def test_whole_runs_can_be_asked_for(cli, repo):
    assert cli(*searching(repo, *QUIET, "--pairing", "runs", run=SPIN)).blamed and not paired(cli)


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_stopped_process_is_left_behind(cli, repo, runner, number):
    def ours():
        every = psutil.process_iter(["environ", "status"])
        data = str(cli.out / "work/data")
        return [p for p in every if (p.info["environ"] or {}).get("MXBISECT_DATA") == data]

    def stopped():
        return [process for process in ours() if process.info["status"] == "stopped"]

    flags = searching(
        repo, *QUIET, *runner, "--pairing", "turns", run=SPIN.replace("250000", "600000")
    )
    process = cli.start(*flags)
    until(lambda: paired(cli) and stopped())
    os.kill(process.pid, number)
    cli.finish(process)
    until(lambda: not stopped(), seconds=20)
    assert cli("resume", cli.out, "--max-time", "1s").status == 4


STEPPER = """\
import ctypes, json, os, time
from _mxbisect_turns import clock, steps
core, seen = ctypes.CDLL(None).sched_getcpu, []
def compute(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
{before}
for _ in steps(0, {count}):
    first, began, own = core(), time.monotonic(), clock()
    {step}
    seen.append(dict(began=began, own=clock() - own, wall=time.monotonic() - began))
    seen[-1].update(first=first, last=core(), free=sorted(os.sched_getaffinity(0)))
print(json.dumps(seen))"""


def stepped(folder, step, may_cut, count=3, before=""):
    """What both sides saw of each step, in the order in which those began."""
    argv = [sys.executable, "-c", STEPPER.format(step=step, count=count, before=before)]
    side = Side(Job(argv, folder, {"PYTHONPATH": str(assets.WORKLOADS / "site")}), nullcontext)
    players = by_steps(LocalRunner(), [side, side], Terms(folder), 0.0, may_cut)
    seen = [one for player in players for one in json.loads(player.done.output)]
    return sorted(seen, key=lambda one: one["began"])


def overlaps(seen):
    return sum(new["began"] < old["began"] + old["wall"] for old, new in pairwise(seen))


def test_a_long_step_is_cut_into_turns_and_its_clock_leaves_out_the_others(tmp_path):
    seen = stepped(tmp_path, "compute(0.2)", may_cut=True)
    assert overlaps(seen) == 3
    assert all(0.15 < one["own"] < one["wall"] - 0.1 for one in seen)
    assert not overlaps(stepped(tmp_path, "compute(0.05)", may_cut=False))


def test_a_step_is_never_cut_while_it_waits(tmp_path):
    seen = stepped(tmp_path, "compute(0.03); time.sleep(0.2); compute(0.03)", may_cut=True)
    # On a busy machine, a wait may begin between the look at a process and its stop.
    assert overlaps(seen) and median(one["own"] for one in seen) > 0.24


def test_a_turn_begins_on_the_core_where_the_last_ended_and_may_use_them_all(tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    wanders = f"os.sched_setaffinity(0, [{cores}[core() == {cores[0]} and -1]])"
    step = f"compute(0.011); {wanders}; os.sched_setaffinity(0, {cores})"
    seen = stepped(tmp_path, step, may_cut=False, count=40)
    follows = [new["first"] == old["last"] for old, new in pairwise(seen)]
    assert sum(follows) > 0.8 * len(follows)  # the scheduler may move it on at any moment
    seen = stepped(tmp_path, "compute(0.011)", may_cut=False)
    assert all(one["free"] == cores for one in seen)


def test_quick_steps_are_counted_singly_however_each_side_batches_them(tmp_path, monkeypatch):
    counts, add = [], Tally.add
    monkeypatch.setattr(Tally, "add", lambda *told: (counts.append(told[-1].steps), add(*told)))
    (tmp_path / "quick.py").write_text("def step(): pass")
    argv = [sys.executable, str(assets.WORKLOADS / "site/_mxbisect_step.py"), "quick.py"]
    by_steps(
        LocalRunner(), [Side(Job(argv, tmp_path), nullcontext)] * 2, Terms(tmp_path), 1.0, False
    )
    assert sum(counts) > 1000 * len(counts) > 0


def rounds_taken(ratios, enough=0.01, starting=2.0):
    tally = Tally(seconds=1.0, fewest=3, enough=enough, starting=starting)
    for count, ratio in enumerate(ratios, 1):
        tally.add(0, Turn(0.01, 1))
        tally.add(1, Turn(0.01 * ratio, 1))
        if tally.is_complete():
            return count


def test_a_pair_ends_early_only_when_more_turns_would_tell_little():
    assert rounds_taken([1.0, 1.01] * 99) == 25
    assert rounds_taken([0.7, 1.3] * 99) >= 100
    assert rounds_taken([4.0, 6.0] * 99) <= 10


def test_a_pair_that_was_quick_to_start_gives_way_to_another_sooner():
    assert rounds_taken([0.9, 1.1] * 99, starting=2.0) >= 100
    assert 25 < rounds_taken([0.9, 1.1] * 99, starting=0.1) < 60


def test_a_pair_that_was_slow_to_start_is_kept_warm_only_while_its_ratio_is_unclear():
    assert 390 < rounds_taken([0.7, 1.4] * 999, starting=8.0) < 410
    assert rounds_taken([1.0, 1.01] * 999, starting=8.0) == 25
    assert rounds_taken([400, 500], starting=80.0) is None  # too few steps
    assert rounds_taken([400, 500, 400, 500], starting=80.0) == 3


def step_times(*rounds):
    tally = Tally(seconds=1.0, fewest=3, enough=0.01, starting=1.0)
    for both in rounds:
        for side, (seconds, computed) in enumerate(both):
            tally.add(side, Turn(seconds, 1, computed))
    return tally.step_seconds(0), tally.step_seconds(1)


def test_time_that_others_took_is_shared_only_where_both_sides_just_computed():
    disturbed = [(30, 10), (11, 11)], [(10, 10), (33, 11)]
    assert step_times(*disturbed) == (20, 22)
    assert step_times(*disturbed, [(10, 10), (32, 0)]) == (1.5 * 30 / 3, 1.5 * 54 / 3)
    assert step_times([(30, 10), (11, 0)], [(10, 10), (22, 0)]) == (None, None)
    figures = {"throughput": 2, "compute": 3, "data_wait": 1, "init": 5}
    assert retimed(figures, 2) == {"throughput": 4, "compute": 1.5, "data_wait": 0.5, "init": 5}


def test_steps_that_spin_for_a_set_time_keep_the_clocks_time():
    assert step_times([(10, 3), (11, 11)], [(10, 10), (11, 5)]) == (None, None)


SPINNER = "import hashlib, threading; data = bytes(1 << 26); threading.Thread(daemon=True, target="
SPINNER += "lambda: [hashlib.sha512(data) for _ in range(99)]).start()"


@pytest.mark.parametrize(
    ("before", "step", "only_computes"),
    [
        ("", "pass", True),
        ("", "time.sleep(0.0001)", False),
        (SPINNER, "compute(0.05)", False),
        ("import subprocess; child = subprocess.Popen('true')", "pass", False),
    ],
    ids=["computes", "waits", "another thread", "a child"],
)
def test_only_a_lone_thread_that_never_waits_tells_its_processor_time(
    tmp_path, monkeypatch, before, step, only_computes
):
    told, add = [], Tally.add
    monkeypatch.setattr(Tally, "add", lambda *turn: (told.append(turn[-1]), add(*turn)))
    stepped(tmp_path, f"compute(0.011); {step}", may_cut=False, before=before)
    assert (median(turn.computed for turn in told) > 0.01) == only_computes
    assert only_computes or not median(turn.computed for turn in told)


def test_pairs_that_scatter_anyway_are_not_measured_finely():
    assert enough(0.04, []) == enough(0.04, [[0.0, 0.1], [0.3]]) == 0.01
    assert enough(0.04, [[0.5, 0.501] * 5]) == 0.01
    assert enough(0.04, [[0.0, 0.06, 0.0], [0.5, 0.56, 3.0]]) == pytest.approx(0.03)
