"""What each shortcut saves, beside `git bisect run` or `--shortcuts none`. Ends and proofs
count."""

from __future__ import annotations

import argparse
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import against_git
import histories
from support.repos import Repo
from support.wheels import SHARED_CACHE, wheel_folder

LIBRARY = """\
def parse():
    return sum(range({size})) + {parse}
def render():
    return {render}"""
TIMED = "import time, lib\nt = time.time(); lib.parse(); print('%.6f s' % (time.time() - t))"


def search(folder: Path, repo: Path, good: str, *flags: object) -> tuple[dict[str, Any], float]:
    out, began = tempfile.mkdtemp(dir=folder), time.monotonic()
    ends = ["--repo", repo, "--good", good, "--bad", "main", "--runner", "local", "--out", out]
    report = histories.report(*ends, "--cache-dir", SHARED_CACHE, "--evidence", "none", *flags)
    return report, time.monotonic() - began


def blamed(report: dict[str, Any]) -> list[str]:
    return [culprit["first_bad"] for culprit in report["culprits"]]


def mix(folder: Path) -> None:
    """From the Python of 1.2.1 to that of 1.3.0, among commits whose builds would fail."""
    repo, block = Repo(folder / "mxnet"), "python/mxnet/gluon/block.py"
    ignore = shutil.ignore_patterns("__pycache__", ".compiled*", "*.so*", "tools", "COMMIT_HASH")

    def take(version: str) -> str:
        shutil.rmtree(repo.path / "python", ignore_errors=True)
        shutil.copytree(wheel_folder(version) / "mxnet", repo.path / "python/mxnet", ignore=ignore)
        repo.git("add", "-A")
        return (repo.path / block).read_text()

    def work(count: int) -> None:
        for _ in range(count):
            repo.filler(2, "src/engine.cc")
            repo.filler(1, "python/mxnet/notes.txt")

    old = take("1.2.1")
    repo.commit({"Makefile": "lib/libmxnet.so:\n\tfalse"}, tag="1.2.1")
    work(30)
    new, constructor = take("1.3.0"), r"(?s)(?<=super\(SymbolBlock, self\)).*?(?=\n    def )"
    repo.commit({block: re.sub(constructor, lambda _: re.findall(constructor, old)[0], new)})
    work(45)
    culprit = repo.commit({block: new})
    work(50)
    repo.git("tag", "1.3.0")
    report, seconds = search(
        folder, repo.path, "1.2.1", "--bad", "1.3.0", "--workload", "symbolblock"
    )
    compiles = [e for out in folder.glob("tmp*") for e in histories.events(out, "build")]
    count = sum(event["kind"] == "commit" for event in compiles)
    print(f"mix: right {blamed(report) == [culprit]}, {count} compiles, {seconds:.0f} s")


def library_history(
    folder: Path, seed: int, count: int, misleads: bool, size: int
) -> tuple[list[str], str]:
    """Three commits change `parse`. The culprit is one of them, or else changes only its data."""
    culprit, *others = random.Random(seed).sample(range(1, count + 1), 4)
    suspects = others if misleads else [culprit, *others[:2]]
    state = {"size": "int(open('size').read())", "parse": 0, "render": f"'{folder.name}'"}
    commits = [{"lib.py": LIBRARY.format(**state), "size": str(size), "run.py": TIMED}]
    for number in range(1, count + 1):
        state["parse" if number in suspects else "render"] = number
        state["size"] += " * 4" if number == culprit and not misleads else ""
        data = {"size": str(4 * size)} if number == culprit and misleads else {}
        commits.append({"lib.py": LIBRARY.format(**state), **data, "salt": f"{folder} {number}"})
    revs = histories.write(folder, commits)
    return revs, revs[culprit]


def suspects(folder: Path) -> None:
    for name, misleads, shortcuts in (
        ("named", False, "all"),
        ("misleads", True, "all"),
        ("none", False, "none"),
    ):
        builds = []
        for seed in range(3):
            repo = folder / f"{name}{seed}"
            revs, culprit = library_history(repo, seed, 256, misleads, 10**6)
            flags = ["--build", "sleep 1.1", "--run", f"{sys.executable} run.py"]
            report, _ = search(
                folder, repo, revs[0], *flags, "--shortcuts", shortcuts, "--min-change", "25%"
            )
            builds.append(report["counts"]["builds"] if blamed(report) == [culprit] else "wrong")
        print(f"suspects, {name}: builds {builds}", flush=True)


def cheap(folder: Path) -> None:
    """Nothing to build, and a fourfold drop."""
    revs, culprit = library_history(folder / "p", 0, 64, False, 2 * 10**7)
    run = f"{sys.executable} -B run.py"
    report, ours = search(folder, folder / "p", revs[0], "--run", run)
    assert blamed(report) == [culprit]
    line = report["threshold"]["value"]
    step = f"{run} | awk '{{ exit \\$1 > {line} }}'"
    script = f"for end in {revs[0]} {revs[-1]}; do git checkout -qf $end; {run}; done\n"
    script += f'git bisect start {revs[-1]} {revs[0]} && git bisect run sh -c "{step}"'
    began = time.monotonic()
    said = subprocess.check_output(script, shell=True, cwd=folder / "p", text=True)
    theirs, runs = time.monotonic() - began, report["counts"]["runs"]
    print(f"cheap: {runs} runs, {ours:.1f} s; git {2 + said.count('running')} runs, {theirs:.1f} s")


def main() -> None:
    cases = {case.__name__: case for case in (mix, suspects, cheap)}
    cases |= {"lean": against_git.both, "lean-ours": against_git.ours, "lean-git": against_git.git}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(cases))
    for name in parser.parse_args().cases or ("mix", "suspects", "lean", "cheap"):
        with tempfile.TemporaryDirectory(prefix="shortcuts-bench-") as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
