"""Each step that says why, from the command line to its sentence."""

import subprocess
import sys

import pytest
from support.repos import project, searching
from support.wheels import wheel_python

PYTHON = sys.executable


def why(cli, tmp_path, before, after, *flags, run=f"{PYTHON} -B bench.py"):
    """Searches a history whose last commit puts the files `after` over those `before`."""
    repo = project(tmp_path / "p", 2, {1: before, 2: after})
    result = cli(*searching(repo, "--min-change", "50%", *flags, good=repo.revs[1], run=run))
    assert result.blamed == [[repo.revs[2]]]
    return result


def test_a_cost_that_became_quadratic(cli, tmp_path):
    bench = (
        'awk -v n="$N" -v p=%d \'BEGIN { printf "took %%.6f s\\n", 0.01 + (n / 10) ^ p / 100 }\''
    )
    files = [{"bench.sh": bench % power} for power in (1, 2)]
    flags = ["--scale", "N=160", "--evidence", "scaling"]
    result = why(cli, tmp_path, *files, *flags, run="sh bench.sh")
    said = "The cost was linear, and is now quadratic (N = 10 to "
    assert result.evidence("scaling")["summary"].startswith(said)
    assert result.report["culprits"][0]["scaling"] == pytest.approx({"before": 1, "after": 2}, 0.05)
    assert 'class="log-log"' in (result.out / "report.html").read_text()


@pytest.mark.full
def test_a_suite_at_several_sizes_needs_no_more_runs(cli, tmp_path):
    bench = 'for n in 10 100 1000 10000; do echo "sort/$n: $((%d * n)).0$(($$ %% 9)) ms"; done'
    files = [{"bench.sh": bench % times} for times in (1, 3)]
    result = why(cli, tmp_path, *files, "--evidence", "scaling", run="sh bench.sh")
    assert "3 times as high at every size, and is linear" in result.evidence("scaling")["summary"]


@pytest.mark.full
def test_a_new_import_is_named_with_its_importer(cli, tmp_path):
    before = {"bench.py": "import lib", "lib.py": ""}
    after = {"lib.py": "import units", "units.py": "import time; time.sleep(0.6)"}
    found = why(cli, tmp_path, before, after, "--evidence", "imports").evidence("imports")
    assert ": units, which lib imports, is new, and takes 6" in found["summary"]


HANDLER = """\
cache = {}
def handle(n):
    reply = bytes(100000) + b'x'
    %s
for n in range(1000):
    handle(n)"""
GROWING = """\
#include <cstring>
#include <unistd.h>
#include <vector>
std::vector<std::vector<char>> kept;
__attribute__((noinline)) void remember(int n) { kept.emplace_back(n, 'x'); }
int main() { for (int i = 0; i < 100; i++) { remember(%d); usleep(5000); } }"""


@pytest.mark.full
def test_the_line_that_holds_the_memory(cli, tmp_path):
    files = [{"bench.py": HANDLER % line} for line in ("pass", "cache[n] = reply")]
    flags = ["--metric", "peak_memory", "--evidence", "allocations"]
    summary = why(cli, tmp_path, *files, *flags).evidence("allocations")["summary"]
    assert summary.startswith("At the peak, what handle (bench.py:3) allocates went from 0")
    assert "to 95." in summary


@pytest.mark.full
def test_the_function_that_holds_the_memory_in_cpp(mx, tmp_path, runner):
    files = [{"main.cc": GROWING % size} for size in (10, 1 << 20)]
    flags = ["--build", "g++ -O1 -g main.cc -o main", *runner, "--metric", "peak_memory"]
    flags += ["--evidence", "allocations", *(["--toolchain", "gcc=12"] * ("docker" in runner))]
    result = why(mx, tmp_path, *files, *flags, run="sh -c './main; true'")
    summary = result.evidence("allocations")["summary"]
    assert summary.startswith("At the peak, what remember (main.cc) allocates went from"), summary
    assert "to 100 MiB" in summary and "still growing" in summary


@pytest.mark.full
def test_a_search_for_memory_first_tries_the_commit_that_touches_the_holder(cli, tmp_path):
    changes = {1: {"bench.py": HANDLER % "pass"}, 9: {"bench.py": HANDLER % "cache[n] = reply"}}
    repo = project(tmp_path / "p", 12, changes)
    flags = ["--build", "sleep 3", "--metric", "peak_memory", "--evidence", "none"]
    result = cli(*searching(repo, *flags, good=repo.revs[1], run=f"{PYTHON} -B bench.py"))
    assert [row["name"] for row in result.evidence("suspects")["rows"]] == [repo.revs[9][:10]]


SUITE = """\
import lib
def test_unique(benchmark):
    benchmark(lib.unique, range(1500))
def test_total(benchmark):
    benchmark(lib.total, range(1500))"""
LIBRARY = """\
def total(xs):
    return sum(x for x in xs)
def unique(xs):
    seen = %s
    for x in xs:
        if x not in seen:
            seen.%s(x)"""


@pytest.mark.full
def test_under_pytest_benchmark_only_the_judged_one_is_profiled(cli, tmp_path):
    before = {"test_lib.py": SUITE, "lib.py": LIBRARY % ("set()", "add")}
    run = f"{PYTHON} -B -m pytest -q -p no:cacheprovider --benchmark-max-time=0.1"
    flags = ["--metric", "test_unique", "--evidence", "profile,reproducer"]
    result = why(cli, tmp_path, before, {"lib.py": LIBRARY % ("[]", "append")}, *flags, run=run)
    found = result.evidence("functions")
    assert found["summary"].startswith("unique (lib.py), whose code changed, went from"), found
    assert "in one call of the benchmark" in found["summary"] and "total" not in str(found["rows"])
    assert 'class="flame"' in (result.out / "report.html").read_text()
    assert result.evidence("reproducer")["code"] == f"{run} -k test_unique"


NETWORK = """\
import mxnet as mx
from mxnet import autograd, gluon
net = gluon.nn.HybridSequential()
net.add(gluon.nn.Conv2D(32, 1), gluon.nn.MaxPool2D(3, 2), gluon.nn.GlobalAvgPool2D())
net.initialize()
%s
x = mx.nd.random.uniform(shape=(8, 3, 71, 71))
def step():
    with autograd.record():
        y = net(x)
    y.backward()"""


@pytest.mark.full
def test_max_pooling_is_cut_out_of_its_network(mx, tmp_path):
    (script := tmp_path / "net.py").write_text(NETWORK % "net.hybridize()")
    ends = ["--good", "1.6.0", "--bad", "1.7.0", "--builds", "wheels", "--runner", "local"]
    flags = ["--min-change", "30%", "--evidence", "profile,native,reproducer"]
    result = mx(*ends, "--workload", script, *flags)
    code = result.evidence("reproducer")["code"]
    assert "mx.sym.Pooling(" in code and "(8, 32, 71, 71)" in code and "pool_type='max'" in code
    assert code in (result.out / "report.md").read_text()
    assert "Pooling" in result.evidence("native")["summary"]
    python, env = wheel_python("1.7.0")
    file = result.out / result.report["culprits"][0]["reproducer"]
    assert subprocess.check_output([python, file], env=env).endswith(b" ms\n")


@pytest.mark.full
def test_pillows_wheel_bundles_a_libjpeg_that_was_not_optimised(mx, tmp_path):
    (script := tmp_path / "decode.py").write_text(
        "import io, os\nfrom PIL import Image\ndata = io.BytesIO()\n"
        "Image.frombytes('RGB', (400, 400), os.urandom(480000)).save(data, 'JPEG')\n"
        "def step():\n    Image.open(io.BytesIO(data.getvalue())).load()\n"
    )
    ends = ["--package", "pillow", "--good", "5.0.0", "--bad", "5.1.0", "--builds", "wheels"]
    flags = ["--runner", "local", "--min-change", "20%", "--evidence", "native,features"]
    summary = mx(*ends, "--workload", script, *flags).evidence("libraries")["summary"]
    assert summary.startswith("libjpeg was optimised and now is not optimised"), summary
    assert "The time went into libjpeg" in summary
