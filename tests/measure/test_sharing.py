"""Two copies that take turns, and meet outside their own folders."""

import math
import os
import random
import socket
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.repos import project

from bisector.core import assets
from bisector.measure.holding import TwoWays, agree, are_level
from bisector.measure.sharing import Contacts
from bisector.measure.tally import Patience
from bisector.measure.turns import Side, Terms, Unpaired, by_slices, by_steps
from bisector.runners.base import Job
from bisector.runners.local import LocalRunner

SITE = assets.WORKLOADS / "site"
DATABASE = """\
import lib, sqlite3
db = sqlite3.connect("bench.db")
db.executescript("drop table if exists t; create table t(x)")
db.executemany("insert into t values (?)", [(n,) for n in range(lib.ROWS)])
db.commit()
def step():
    db.execute("select sum(x * x) from t").fetchone()"""
SCRATCH_FILE = """\
import lib, pathlib
file = pathlib.Path("rows.txt")
file.write_text("1 " * lib.ROWS)
def step():
    sum(map(int, file.read_text().split()))"""
UNSEEN = """\
import lib, os
os.system("ln -sfn %d link" % lib.ROWS)
def step():
    sum(range(int(os.readlink("link"))))"""
full = pytest.mark.full


@pytest.mark.parametrize(
    ("bench", "why"),
    [
        (DATABASE, "share the file {}/bench.db"),
        pytest.param(SCRATCH_FILE, "share the file {}/rows.txt", marks=full),
        pytest.param(UNSEEN, "compare otherwise in turns", marks=full),
    ],
    ids=["database", "scratch file", "unseen"],
)
def test_copies_that_would_measure_the_same_thing_make_whole_runs(cli, tmp_path, bench, why):
    rows = {1: {"lib.py": "ROWS = 5000"}, 2: {"lib.py": "ROWS = 50000"}}
    repo = project(tmp_path / "p", 2, rows)
    (cli.cwd / "steps.py").write_text(bench)
    flags = ["--repo", repo.path, "--runner", "local", "--workload", "steps.py", "--rounds", "3"]
    result = cli("compare", repo.revs[1], "main", *flags)
    assert why.format(cli.cwd) in result.text and not any(r["pair"] for r in cli.events("run"))
    assert result.report["measurements"][1]["versus"]["change"] < -0.6


@full
@pytest.mark.parametrize("command", ["run", "compare"])
def test_a_small_slowdown_that_unseen_sharing_hides_is_not_cleared(cli, tmp_path, command):
    """At 4.5% the first pair still agrees with its whole runs."""
    repo = project(tmp_path / "p", 2, {1: {"lib.py": "ROWS = 1000"}, 2: {"lib.py": "ROWS = 1045"}})
    waits = 'time.sleep(int(os.readlink("link")) / 20000)'
    steps = UNSEEN.replace('sum(range(int(os.readlink("link"))))', waits)
    (cli.cwd / "steps.py").write_text(f"import time\n{steps}")
    ends = ["main^", "main"] if command == "compare" else ["--good", "main^", "--bad", "main"]
    flags = ["--repo", repo.path, "--runner", "local", "--workload", "steps.py"]
    result = cli(command, *ends, *flags, *["--evidence", "none"] * (command == "run"))
    assert "whole runs instead of taking turns" in result.text
    if command == "run":
        assert result.blamed == [[repo.revs[2]]]
    else:
        assert result.report["measurements"][1]["versus"]["change"] < -0.03


def cleared(hidden, noise):
    """The share of 300 all-clears in turns that whole runs bear out, and the pairs it takes."""
    chance, found = random.Random(0), []
    for _ in range(300):
        losses = []
        while (is_level := are_level(losses, min_change=0.03, risk=0.01)) is None:
            losses.append(hidden + chance.gauss(0, noise) - chance.gauss(0, noise))
        found.append((is_level, len(losses)))
    return [sum(column) / len(found) for column in zip(*found, strict=True)]


def test_whole_runs_bear_out_equal_builds_quickly_and_a_hidden_loss_hardly_ever():
    assert cleared(0.0, 0.01) == pytest.approx([1, 3.3], abs=0.2)
    assert cleared(0.05, 0.01)[0] == 0 and cleared(0.15, 0.1)[0] < 0.01


def test_only_what_is_read_and_changes_counts(tmp_path):
    (tmp_path / "data").write_text("")
    os.utime(tmp_path / "data", (0, 0))
    (tmp_path / "own").mkdir()
    script = """import os, socket, sqlite3, sys
open("data", "r+").read(); open("log", "a").write("x"); open("/proc/self/stat").read()
for name in "kept", "deleted", "own/file":
    open(name, "w").write("x"); open(name).read()
os.remove("deleted"); sqlite3.connect(":memory:")
socket.create_connection(("127.0.0.1", int(sys.argv[1])))
try: open("missing")
except OSError: pass"""
    record, contacts = tmp_path / "own/record", Contacts()
    env = {"PYTHONPATH": str(SITE), "MXBISECT_CONTACTS": str(record)}
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert LocalRunner().run(Job([sys.executable, "-Bc", script, str(port)], tmp_path, env)).ok
        with socket.create_connection(("127.0.0.1", port)):
            (held := Contacts()).look([os.getpid()])
    contacts.take(record.read_bytes())
    files = {f"the file {tmp_path / name}" for name in ("kept", "deleted")}
    server = f"the server at 127.0.0.1:{port}"
    assert contacts.changing([tmp_path / "own"], [Path("/")]) == {*files, server}
    assert server in held.changing([], [])


def verdicts(hidden, seen, noise):
    """Of 300 searches whose turns show `seen`, and whose whole runs show `hidden` more."""
    chance, found = random.Random(0), []
    for _ in range(300):
        trials = []
        while not trials or (verdict := agree(trials, 0.03, False)) is None:
            changes = chance.gauss(seen, 0.02), chance.gauss(seen + hidden, noise)
            trials.append(TwoWays(*((1.0, math.exp(change)) for change in changes)))
        found.append((verdict, len(trials)))
    return [sum(column) / len(found) for column in zip(*found, strict=True)]


def test_a_change_that_turns_hide_is_noticed_and_noise_is_not_taken_for_one():
    assert verdicts(0.7, 0.0, 0.15)[0] == 0 and verdicts(0.15, 0.0, 0.02)[0] < 0.02
    assert verdicts(0.7, 0.2, 0.1)[0] == verdicts(-0.5, 0.5, 0.05)[0] == 0
    assert verdicts(0.0, 0.0, 0.02) == pytest.approx([1, 1.1], abs=0.1)
    kept, trials = verdicts(0.0, 0.0, 0.1)
    assert kept > 0.96 and trials < 2.5


@pytest.mark.full
@pytest.mark.parametrize(
    ("waiting", "longest"),
    [
        ("fcntl.flock(lock, fcntl.LOCK_EX)", 1000),
        pytest.param("while is_taken(): time.sleep(0.05)", 1000, marks=full),
        pytest.param("while is_taken(): pass", 0.2, marks=full),
    ],
    ids=["blocks", "polls", "spins"],
)
def test_a_copy_that_waits_for_the_others_lock_is_noticed(tmp_path, waiting, longest):
    (tmp_path / "steps.py").write_text(f"""import fcntl, time
lock = open("lock", "w")
def is_taken():
    try: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError: return True
{waiting}
def step(): pass""")
    job = Job([sys.executable, str(SITE / "_mxbisect_step.py"), "steps.py"], tmp_path, timeout=20)
    with pytest.raises(Unpaired, match="no progress"):
        by_steps(LocalRunner(), [Side(job, nullcontext)] * 2, Terms(tmp_path, longest), 1.0, False)


def test_a_workload_may_idle_for_as_long_as_it_does_alone():
    patience = Patience()
    assert not any(patience.runs_out(1.0, True) for _ in range(30))
    patience.limit(longest_run=100)
    patience.begin()
    assert [patience.runs_out(1.0, True) for _ in range(100)].index(True) == 62


def test_a_sliced_command_keeps_its_status_and_its_peak_memory(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)  # as in conda's and uv's Pythons
    script = "x = b'x' * (40 << 20); sum(range(3000000)); raise SystemExit(7)"
    side = Side(Job([sys.executable, "-Sc", script], tmp_path), nullcontext)
    for player in by_slices(LocalRunner(), [side, side], Terms(tmp_path)):
        assert player.done.status == 7 and 40 < player.memory.peak < 70
