"""Runs a user's file that defines `step()`, and times that: FILE [ARGUMENTS]."""

import json
import os
import sys
import types

import _mxbisect_turns
from _mxbisect_queues import Queues
from _mxbisect_turns import clock

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

SECONDS, FEWEST = float(os.environ.get("MXBISECT_SECONDS", 1)), 3
BATCH = 0.002  # seconds of steps between readings of the clock, so that its cost doesn't count


def phase(name, steps=1):
    # type: (str, int) -> None
    profiler = sys.modules.get("_mxbisect_profiler")
    if profiler:
        profiler.begin(name, steps)


def main():
    # type: () -> None
    sys.argv = sys.argv[1:]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    module = sys.modules["benchmark"] = types.ModuleType("benchmark")
    module.__file__ = sys.argv[0]
    phase("init")
    began = clock()
    with open(sys.argv[0], "rb") as file:
        eval(compile(file.read(), sys.argv[0], "exec"), module.__dict__)
    init, step = clock() - began, module.step
    queues = Queues()

    def drained():
        # type: () -> float
        """The seconds that queued work goes on for, in whatever has been loaded by now."""
        queues.look()
        began = clock()
        queues.wait()
        return clock() - began

    def timed(count):
        # type: (int) -> float
        began = clock()
        for _ in range(count):
            step()
        queues.wait()
        return clock() - began

    init += drained()
    phase("first_batch")
    first, batch = timed(1) + drained(), 1
    phase("warm_up")
    while first < SECONDS and timed(batch) < BATCH:
        batch *= 2
    drained()
    phase("steady")
    began = clock()
    times = [timed(batch) for _ in _mxbisect_turns.steps(SECONDS, FEWEST, batch)]
    steady = [began, clock(), batch * len(times)]
    phase("end", batch * len(times))
    figures = {"throughput": batch * len(times) / sum(times), "init": init, "first_batch": first}
    figures["latency"] = 1000 * sorted(times)[len(times) // 2] / batch
    figures["compute"] = 1 / figures["throughput"]
    print(
        "\nMXBISECT_RESULT "
        + json.dumps({"workload": "step", "figures": figures, "steady": steady})
    )


if __name__ == "__main__":
    main()
