"""Writes what one process did, as JSON in the folder MXBISECT_PROFILE.

MXBISECT_PROFILE_OF says what to look at: `time`, which is the default, `memory` or `calls`.
MXBISECT_METRIC names the judged figure. A built-in workload names its phases with `begin`, and only
the judged one is timed. Any other program is timed from MXNet's import on, or else from its start.
MXBISECT_FILES lists, as JSON, files whose functions are to be described even if none is sampled.
"""

import atexit
import os

import _mxbisect_spy

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_FOLDER = os.path.abspath(os.environ.get("MXBISECT_PROFILE", ""))
_FIRST_FOLDER = os.getcwd()
_METRIC = os.environ.get("MXBISECT_METRIC")
_PHASE = _METRIC if _METRIC in ("import", "init", "first_batch") else "steady"
_PID = os.getpid()


class _Stopwatch(object):
    """Python's stacks, and MXNet's operators."""

    def __init__(self):
        # type: () -> None
        # Operators that run in bulk would be timed as one.
        for mode in ("TRAIN", "INFERENCE"):
            os.environ.setdefault("MXNET_EXEC_BULK_EXEC_" + mode, "0")
        self.phase = None  # type: str | None
        self.steps = 0
        self.mx = None  # type: Any
        self.operators = None  # type: dict[str, list[float]] | None
        self.timing_operators = False
        self.why_no_operators = "the program didn't import MXNet"
        self.spy = _mxbisect_spy.Spy(os.path.join(_FOLDER, str(_PID)))
        self.spy.start()

    def begin(self, phase, steps_done):
        # type: (str, int) -> None
        if self.phase == _PHASE:
            self.steps = steps_done if _PHASE == "steady" else 1
        self.phase = phase
        self.spy.stop()
        self.time_operators(phase == _PHASE == "steady")
        if phase == _PHASE:
            self.spy.start()

    def imported(self, mx):
        # type: (Any) -> None
        self.mx = mx
        if self.phase is None:
            self.time_operators(True)
            if _METRIC != "wall":
                self.spy.start()
            # Registered after MXNet's own handler, so it runs before the engine shuts down.
            atexit.register(self.stop)

    def time_operators(self, on):
        # type: (bool) -> None
        if on == self.timing_operators or self.mx is None:
            return
        import _mxbisect_operators

        trace = os.path.join(_FOLDER, "%d.trace" % _PID)
        try:
            if on:
                _mxbisect_operators.start(self.mx, trace)
            else:
                self.operators = _mxbisect_operators.stop(self.mx, trace)
            self.timing_operators = on
        except Exception as error:  # a profiler that fails must not fail the program
            self.timing_operators = False
            absent = not hasattr(self.mx, "profiler") or "USE_PROFILER" in str(error)
            self.why_no_operators = (
                "this build of MXNet has no profiler"
                if absent
                else "MXNet's profiler failed: " + str(error).partition("\n")[0][:200]
            )

    def stop(self):
        # type: () -> None
        if os.getpid() == _PID:
            self.spy.stop()
            self.time_operators(False)

    def report(self):
        # type: () -> dict[str, Any]
        self.stop()
        self.spy.close()
        from _mxbisect_names import Namer

        namer = Namer(_FIRST_FOLDER)
        for shown in __import__("json").loads(os.environ.get("MXBISECT_FILES", "[]")):
            namer.learn(shown)
        return {
            "steps": None if self.phase is None else self.steps,
            "stacks": self.spy.stacks(namer),
            "why_no_stacks": self.spy.refusal,
            "defined": namer.defined,
            "operators": self.operators,
            "why_no_operators": self.why_no_operators,
        }


_watching = None  # type: Any


def start():
    # type: () -> None
    global _watching
    if not os.path.isdir(_FOLDER):
        os.makedirs(_FOLDER)
    atexit.register(_finish)
    what = os.environ.get("MXBISECT_PROFILE_OF")
    if what == "memory":
        _watching = __import__("_mxbisect_allocations").Holders(_FIRST_FOLDER)
    elif what == "calls":
        _watching = __import__("_mxbisect_calls").Calls(os.environ["MXBISECT_OPERATOR"])
    else:
        _watching = _Stopwatch()


def begin(phase, steps_done):
    # type: (str, int) -> None
    if isinstance(_watching, _Stopwatch):
        _watching.begin(phase, steps_done)


def importing():
    # type: () -> None
    if os.environ.get("MXBISECT_PROFILE_OF") == "calls":
        os.environ["MXNET_ENABLE_CYTHON"] = "0"  # whose classes can't be watched


def imported(mx):
    # type: (Any) -> None
    if hasattr(_watching, "imported"):
        _watching.imported(mx)


def _finish():
    # type: () -> None
    if os.getpid() != _PID:
        return
    report = _watching.report()
    import json

    path = os.path.join(_FOLDER, str(_PID))
    with open(path + ".part", "w") as stream:
        json.dump(report, stream)
    os.rename(path + ".part", path + ".json")
