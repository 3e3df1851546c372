"""Makes a program's clocks wait for its queued work, and records each wait. For unjudged runs.

A line has, between tabs: the nanoseconds of the wait; those since the last reading; the owner of
the queue that took longest; the statement that waits for it; and where the clock was read.
"""

import ctypes
import datetime
import os
import sys
import threading
import time

from _mxbisect_queues import Queues

MYPY = False
if MYPY:
    from typing import Any, Callable  # noqa: F401

_LIBRARY = os.path.dirname(os.__file__)
_OURS = (os.path.dirname(__file__), "<timeit", "<frozen")
# These read clocks in the midst of their own work, where a wait may not even be allowed.
_FRAMEWORKS = ("mxnet", "jax", "torch", "triton", "cupy", "numba", "tensorflow")
_LOOK_EVERY = 0.05  # seconds, for new queues: starting one takes longer
_now = getattr(time, "perf_counter", time.time)


def _is_library(frame):
    # type: (Any) -> bool
    file = frame.f_code.co_filename
    is_standard = file.startswith(_LIBRARY) and "-packages" not in file[len(_LIBRARY) :]
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return bool(is_standard or file.startswith(_OURS) or package in _FRAMEWORKS)


class _Waiter(object):
    def __init__(self, record):
        # type: (str) -> None
        self.record = os.open(record, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.owner = (os.getpid(), threading.current_thread())
        self.queues = Queues()
        self.last, self.looked = _now(), 0.0

    def before_reading(self):
        # type: () -> None
        caller = sys._getframe(2)
        if "timeit" in os.path.basename(caller.f_code.co_filename):
            caller = self._outside_library(caller)
        elif _is_library(caller):
            return  # logging's time stamps and the like
        if self.owner != (os.getpid(), threading.current_thread()):
            return
        began = _now()
        if began > self.looked + _LOOK_EVERY:
            self.queues.look()
            self.looked = _now()
        waits, start = [], _now()
        for queue in self.queues.known:
            before = _now()
            queue.wait()
            waits.append((_now() - before, queue.owner, queue.statement))
        if waits:
            wait, file = _now() - start, os.path.basename(caller.f_code.co_filename)
            times = "%d\t%d\t" % (1e9 * wait, 1e9 * (wait + began - self.last))
            about = "%s\t%s\tat line %d of %s\n" % (max(waits)[1:] + (caller.f_lineno, file))
            os.write(self.record, getattr(os, "fsencode", str)(times + about))  # type: ignore[arg-type]
        self.last = _now()

    def _outside_library(self, frame):
        # type: (Any) -> Any
        while frame.f_back and _is_library(frame):
            frame = frame.f_back
        return frame

    def wrap(self, clock):
        # type: (Callable[..., Any]) -> Callable[..., Any]
        def waiting(*arguments, **more):
            # type: (Any, Any) -> Any
            self.before_reading()
            return clock(*arguments, **more)

        return _Unbound(waiting)


class _Unbound(object):
    """Like a built-in function, it doesn't become a method when a class keeps it."""

    def __init__(self, function):
        # type: (Callable[..., Any]) -> None
        self.call = function

    @property
    def __call__(self):
        # type: () -> Callable[..., Any]
        return self.call


def start(record):
    # type: (str) -> None
    waiter, process = _Waiter(record), ctypes.CDLL(None)
    if hasattr(process, "mxbisect_stands_back"):  # _mxbisect_clock.c
        ctypes.c_int.in_dll(process, "mxbisect_stands_back").value = 1
    for name in ("time", "perf_counter", "monotonic", "time_ns", "perf_counter_ns", "monotonic_ns"):
        if hasattr(time, name):
            setattr(time, name, waiter.wrap(getattr(time, name)))
    real = datetime.datetime
    clocks = {name: waiter.wrap(getattr(real, name)) for name in ("now", "utcnow")}
    setattr(datetime, "datetime", type("datetime", (real,), clocks))  # noqa: B010
