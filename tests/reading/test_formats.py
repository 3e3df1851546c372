"""What benchmark tools print, and what people print by hand."""

import json
import re
import time

import pytest

from bisector.reading.figures import Ambiguous, NoFigure, read

US, MS = 1e-6, 1e-3
PYTEST = """\
------------------------------ benchmark: 2 tests ------------------------------
Name (time in ms)          Min               Median            OPS (Kops/s)
--------------------------------------------------------------------------------
test_load[a b]          1.1000 (1.0)         1.2500 (1.0)            0.8000 (1.0)
test_dump           1,400.0000 (>1000.0)  1,500.5000 (>1000.0)       0.0007 (0.00)
--------------------------------------------------------------------------------
2 passed in 9.10s"""
ASV = """\
[25.00%] ··· suite.Sort.time_sort                                          ok
[25.00%] ··· ====== ============
               n
             ------ ------------
               10    1.50±0.1μs
              1000    220±9μs
             ====== ============

[50.00%] ··· suite.peakmem_list                                            64M"""
GOOGLE = """\
Benchmark                Time             CPU   Iterations UserCounters...
BM_Copy/8              4.00 ns         3.90 ns    100000000 bytes_per_second=2G/s
BM_Copy/8              6.00 ns         5.90 ns    100000000 bytes_per_second=1G/s
BM_Copy/8_mean         5.00 ns         4.90 ns            2
BM_Copy/8_stddev       1.41 ns         1.41 ns            2
BM_Fill<int, 2>        2.50 ms         2.40 ms          280"""
PROFILER = """\
Profile Statistics.
operator
=================
Name                Total Count        Time (ms)    Min Time (ms)    Max Time (ms)    Avg Time (ms)
----                -----------        ---------    -------------    -------------    -------------
dot                          20          50.0000           2.0000           3.0000           2.5000
DeleteVariable               40           0.4000           0.0100           0.0100           0.0100
"""
GO_JSON = "\n".join(
    json.dumps({"Action": "output", "Output": piece})
    for piece in ("BenchmarkEncode-8 \t", "  500\t  2400 ns/op\n")
)
ONE = {
    "timeit": ("50000 loops, best of 5: 4.25 usec per loop", 4.25 * US),
    "timeit, exponent": ("1 loop, best of 5: 1e+03 msec per loop", 1),
    "%timeit": ("1min 4s ± 310 ms per loop (mean ± std. dev. of 7 runs, 1 loop each)", 64),
    "%%time": ("CPU times: user 3 s, sys: 1 s, total: 4 s\nWall time: 750 ms", 0.75),
    "pyperf": (
        "* the maximum (9 ms) is 80% greater\nload: Mean +- std dev: 5.0 ms +- 0.9 ms",
        5 * MS,
    ),
    "hyperfine": ("Benchmark 1: ./a 3 s\n  Time (abs ≡):     1.250 s     [User: 1.1 s]", 1.25),
    "criterion": ("a/very/long/name\n          time:   [812.00 ps 820.50 ps 830.00 ps]", 820.5e-12),
    "criterion, JSON": ('{"id": "a", "typical": {"estimate": 40.0, "unit": "us"}}', 40 * US),
    "cargo bench": ("test a::b ... bench:   1,250 ns/iter (+/- 9,000) = 80 MB/s", 1.25 * US),
    "cargo bench, JSON": (
        '{ "type": "bench", "name": "a", "median": 1250, "deviation": 9 }',
        1.25 * US,
    ),
    "go, repeated": ("".join(f"BenchmarkA-4  10  {n} ns/op  9 MB/s\n" for n in (9, 4, 5)), 5e-9),
    "go, JSON": (GO_JSON, 2.4 * US),
    "GNU time": (
        "0.90user 0.10system 1:02.50elapsed 99%CPU (0avgtext+0avgdata 900maxresident)k",
        62.5,
    ),
    "POSIX time": ("real 2.75\nuser 2.00\nsys 0.10", 2.75),
    "zsh's time": ("./a  0.20s user 0.10s system 99% cpu 0.325 total", 0.325),
    "time, around a script": (
        "took 0.125 s\n\nreal\t0m9.000s\nuser\t0m1.000s\nsys\t0m1.000s",
        0.125,
    ),
    "the profiler": (PROFILER, 2.5 * MS),
    "the profiler, JSON": ('{"Time": {"operator": {"dot": {"Count": 2, "Avg": 2.5}}}}', 2.5 * MS),
    "the profiler, after a figure": (f"elapsed: 0.375 s\n{PROFILER}", 0.375),
    "a tuple": ("('time cost:', 0.625)", 0.625),
    "a dictionary": ("result {'loss': 0.1, 'time_ms': np.float64(12.5), 'ok': True}", 12.5 * MS),
    "a spread with the unit": ("forward: 3.50 ± 0.90 ms", 3.5 * MS),
    "a spread first": ("stddev 0.9 ms, average 3.5 ms, max 7.0 ms", 3.5 * MS),
    "a spread in brackets": ("latency 3.5 ms (+/- 0.9 ms)", 3.5 * MS),
    "percentiles": ("latency p99=9.5ms p90=6.5ms p50=4.5ms", 4.5 * MS),
    "percentiles, spelled": ("50th percentile: 4.5 ms\n99th percentile: 9.5 ms", 4.5 * MS),
    "statistics in a table": (
        "min (ms)  median (ms)  std (ms)\n1.0       2.0          0.5",
        2 * MS,
    ),
    "epochs in a table": ("Epoch  Loss  Time (s)\n1  0.9  9.0\n2  0.8  2.0\n3  0.7  2.0", 2),
    "epochs under headings": ("".join(f"Epoch {n}\n  time: 2.5 s\n" for n in (1, 2, 3)), 2.5),
    "memory": ("peak memory: 1.5 GB", 1536),
}
SEVERAL = {
    "pytest-benchmark": (PYTEST, {"test_load[a b]": 1.25 * MS, "test_dump": 1.5005}),
    "asv": (
        ASV,
        {
            "suite.Sort.time_sort 10": 1.5 * US,
            "suite.Sort.time_sort 1000": 220 * US,
            "suite.peakmem_list": 64e6 / 2**20,
        },
    ),
    "Google Benchmark": (GOOGLE, {"BM_Copy/8": 5e-9, "BM_Fill<int, 2>": 2.5 * MS}),
    "opperf": (
        "{'relu': [{'avg_time_forward_relu': 0.5, 'avg_time_backward_relu': 0.75, 'x': cpu(0)}]}",
        {"forward_relu": 0.5 * MS, "backward_relu": 0.75 * MS},
    ),
    "a ruled table": (
        "+---+---+\n| net | batch | img/s | time (s) |\n+---+---+\n"
        "| vgg | 1 | 20.5 | 9 |\n| vgg | 32 | 80.5 | 9 |\n+---+",
        {"vgg batch 1": 20.5, "vgg batch 32": 80.5},
    ),
    "an aligned table": (
        "Operator      Forward [us]   Backward [us]\nbatch norm    12.5 ± 1       30.0",
        {"batch norm Forward": 12.5 * US, "batch norm Backward": 30 * US},
    ),
    "commas": ("op,time_ms\nadd,0.5\nmul,0.75", {"add": 0.5 * MS, "mul": 0.75 * MS}),
    "headings": (
        "## resnet\nloading\ntime: 1.5 s\n## vgg\nloading\ntime: 2.5 s",
        {"resnet time": 1.5, "vgg time": 2.5},
    ),
    "two sizes": (
        "Batch 1:\n 10.5 img/s\nBatch 16:\n 90.5 img/s",
        {"Batch 1": 10.5, "Batch 16": 90.5},
    ),
}


@pytest.mark.parametrize("name", ONE)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_one_figure(name, ending):
    text, value = ONE[name]
    first = read(text.replace("\n", ending) + ending, wall_seconds=99)
    judged = next(iter(first.metrics.values()))
    assert first.figures[judged.name] == pytest.approx(value) and not judged.higher_is_better
    assert read(text, wall_seconds=99, form=first.form).figures.items() >= first.figures.items()


@pytest.mark.parametrize("name", SEVERAL)
def test_several_benchmarks(name):
    text, values = SEVERAL[name]
    first = read(text + "\n", wall_seconds=99, several=True)
    assert {name: first.figures[name] for name in first.choices} == pytest.approx(values)
    for name in values:
        for form in (first.form, None):
            assert (
                next(iter(read(text + "\n", wall_seconds=99, form=form, metric=name).metrics))
                == name
            )


@pytest.mark.parametrize("name", ["a ruled table", "commas", "pytest-benchmark", "two sizes"])
def test_where_it_must_ask_each_choice_has_a_pattern_that_picks_it(name):
    text, values = SEVERAL[name]
    with pytest.raises(Ambiguous) as asked:
        read(text + "\n", wall_seconds=99)
    patterns = re.findall(r"--extract '(.*)'", str(asked.value))
    picked = [next(iter(read(text, wall_seconds=9, extract=p).figures.values())) for p in patterns]
    scale = next(iter(values.values())) / picked[0]
    assert [value * scale for value in picked] == pytest.approx(list(values.values()))


def test_a_benchmark_that_is_gone_has_no_figure():
    form = read("BenchmarkOld-2 5 10 ns/op", wall_seconds=1).form
    with pytest.raises(NoFigure):
        read("BenchmarkNew-2 5 10 ns/op", wall_seconds=1, form=form)


def test_a_search_that_was_stopped_keeps_its_figure():
    form = 'line:["time passed in #", "time", "s", false]'
    assert read(PYTEST, wall_seconds=1, form=form).figures["time"] == 9.1


@pytest.mark.full
@pytest.mark.parametrize(
    "line", ['{"a\n', "a (ms)  b\n1  ", "x\n1.5 s\n", "{'a': 1,\n ", " " * 99, "1 ± "]
)
def test_hostile_output_is_read_in_a_time_that_grows_with_its_length(line):
    def seconds(size):
        began = time.process_time()
        read(line * (size // len(line)), wall_seconds=1, several=True)
        return time.process_time() - began

    assert seconds(400_000) < 12 * seconds(100_000) + 1
