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
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import builds_bench
import histories
from support import operators
from support.repos import Repo
from support.wheels import SHARED_CACHE, wheel_folder

# Instantiating templates is most of what MXNet's operator files cost.
HEAVY = """\
namespace {
template <int N> __attribute__((noinline)) float kernel(float *x, int n) {
  for (int i = 0; i < n; i++) x[i] = x[i] * N + x[(i * N) % n];
  return x[0] + kernel<N - 1>(x, n);
}
template <> float kernel<0>(float *, int) { return 0; }
__attribute__((used)) float entry(float *x, int n) { return kernel<30>(x, n); }
}"""
PROFILER = """
class nd:
    waitall = sign = ones = staticmethod(lambda *_: None)
class profiler:
    seen = {}
    set_config = set_state = staticmethod(lambda *_, **__: None)
    dumps = staticmethod(lambda: "operator\\n=\\n" + "".join(
        "%s 1 %.4f \\n" % row for row in profiler.seen.items()))
def invoke(name, invoke=invoke):
    began = time.time()
    invoke(name)
    profiler.seen[name] = profiler.seen.get(name, 0) + 1000 * (time.time() - began)"""
LIBRARY = """\
def parse():
    return sum(range({size})) + {parse}
def render():
    return {render}"""
BASE = "include/mxnet/base.h"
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


def operator_history(place: Path, seed: int) -> tuple[operators.WithOperators, list[str], str]:
    """The mix of commits of v0.8.0..v0.9.5, with 100 operator files of which 15 are needed."""
    place.mkdir()
    repo, chance = operators.WithOperators(place, 100, 11, HEAVY), random.Random(seed)
    package = operators.PACKAGE.format(pause=0) + PROFILER
    # Its own header keeps each history from finding the other's objects in ccache.
    first = {"python/mxnet/__init__.py": package, BASE: f'const char kBase[] = "{place}";'}
    revs = [repo.commit(first, pins={"cub": None})]
    kinds = [kind for kind, count in builds_bench.MIX.items() for _ in range(count)]
    chance.shuffle(kinds)
    at = chance.choice([number for number, kind in enumerate(kinds) if kind == "src"])
    for number, kind in enumerate(kinds):
        name, cost = ("layer1", 40) if number == at else (chance.choice(repo.names), None)
        files = {
            "src": repo.operator(name, cost, number) if kind == "src" else {},
            "python": {"python/mxnet/other.py": f"VERSION = {number}"},
            "docs": {"docs/index.md": number},
        }.get(kind, {BASE: f'const char kBase[] = "{place} {number}";'})
        revs.append(repo.commit(files))
    return repo, revs, revs[at + 1]


def lean(folder: Path) -> None:
    totals = Counter[str]()
    for seed in range(3):
        seconds = {}
        for shortcuts in ("lean", "all"):
            repo, revs, culprit = operator_history(place := folder / f"{shortcuts}{seed}", seed)
            flags = ["--workload", repo.script, "--shortcuts", shortcuts, "--min-change", "25%"]
            report, _ = search(folder, repo.path, revs[0], *flags)
            assert blamed(report) == [culprit], report["notes"]
            seconds[shortcuts] = report["seconds"]["building"]
        (place / "workload.py").write_text(
            "print(50 if '* 40;' in open('src/operator/nn/layer1.cc').read() else 100)"
        )
        seconds["git"] = sum(builds_bench.git_bisect(place, revs, culprit))
        totals.update(seconds)
        print(f"lean, history {seed}: {of_gits(seconds)}", flush=True)
    print(f"lean, in all: {of_gits(totals)}")


def of_gits(seconds: Mapping[str, float]) -> str:
    return "; ".join(f"{way} {s:.0f} s, {s / seconds['git']:.3f}" for way, s in seconds.items())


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
    cases = {case.__name__: case for case in (mix, suspects, lean, cheap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(cases))
    for name in parser.parse_args().cases or cases:
        with tempfile.TemporaryDirectory(prefix="shortcuts-bench-") as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
