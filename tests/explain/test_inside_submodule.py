"""A culprit that moves the pins of two submodules."""

import pytest
from support.repos import BENCH, Repo, gitmodules, searching

LOOP = "for (i = 0; i < n; i++) memcpy(to[i], from[i], size);"


def search(cli, folder, **changes):
    """Each submodule gets its changed files in the second of three commits, all in one move."""
    top, subs = Repo(folder / "top"), {name: Repo(folder / name) for name in changes}
    files = {"bench.sh": BENCH, ".gitmodules": gitmodules(**{n: s.path for n, s in subs.items()})}
    top.commit(files, pins={n: sub.commit({"speed": 10}) for n, sub in subs.items()}, tag="v1.0")
    made = {}
    for name, sub in subs.items():
        sub.filler(1)
        made[name] = sub.commit(changes[name])
    top.commit(pins={name: sub.filler(1)[0] for name, sub in subs.items()})
    found = cli(*searching(top, "--evidence", "submodule")).report["culprits"][0]["submodule"]
    assert found["first_bad"] == made[found["path"]]
    stages = {stage["id"]: stage["title"] for stage in cli.events("stage") if stage["evidence"]}
    runs = [stages[run["stage"]] for run in cli.events("run") if run["stage"] in stages]
    return found["path"], [title.removeprefix("The commits of ") for title in runs]


@pytest.mark.parametrize(("slow", "other"), [("a", "b"), ("b", "a")])
def test_the_one_whose_loops_change_is_tried_first(cli, tmp_path, slow, other):
    changes = {slow: {"speed": 5, "copy.h": LOOP}, other: {"docs/loops.h": 9 * LOOP}}
    path, runs = search(cli, tmp_path, **changes)
    assert path == slow
    assert set(runs) == {slow}


@pytest.mark.full
def test_a_small_change_in_the_wrong_one_is_not_looked_into(cli, tmp_path):
    path, runs = search(cli, tmp_path, wrong={"speed": 9.6, "copy.h": LOOP}, right={"speed": 5})
    assert (runs[0], path) == ("wrong", "right")
    assert runs.count("wrong") < runs.count("right")
