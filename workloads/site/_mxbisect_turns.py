"""When to make a step: for a set time, or in turns with another process.

MXBISECT_TURNS names a folder with two pipes. This side writes a line to `up` when it is ready, and
after each turn. The tool answers on `down`, with the core on which the next turn is to begin, or
with `q` for no more. It may stop this process in the middle of a step, and keeps the seconds that
it has been stopped for in the file `stopped`.
"""

import mmap
import os
import resource
import struct
import sys
import time

MYPY = False
if MYPY:
    from typing import Any, Iterator  # noqa: F401

TURN = 0.01  # seconds at least: the caches are the other side's at first
ALONE = 0.95  # of the process's time: idle threads wake briefly after each stop
MOST_CORES = 8192  # that Linux can be built for
_now = getattr(time, "perf_counter", time.time)
_stopped = None  # type: Any


def clock():
    # type: () -> float
    """Stands still while this process is stopped."""
    while _stopped:
        before, now = _stopped[:], _now()
        if before == _stopped[:]:
            return now - float(struct.unpack("d", before)[0])
    return _now()


def steps(seconds, fewest, batch=1):
    # type: (float, int, int) -> Iterator[None]
    """Yields once for each batch of steps, until there have been enough seconds and steps."""
    folder = os.environ.pop("MXBISECT_TURNS", None)
    if folder:
        return _in_turns(folder, seconds, fewest, batch)
    return _alone(seconds, fewest)


def _alone(seconds, fewest):
    # type: (float, int) -> Iterator[None]
    began, made = clock(), 0
    while made < fewest or clock() - began < seconds:
        yield
        made += 1


def _in_turns(folder, seconds, steps, batch):
    # type: (str, float, int, int) -> Iterator[None]
    import ctypes  # Python 2 has no os.sched_setaffinity

    global _stopped
    with open(folder + "/stopped", "rb") as file:
        _stopped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    libc = ctypes.CDLL(None)
    up, down = os.open(folder + "/up", os.O_WRONLY), os.open(folder + "/down", os.O_RDONLY)
    computed = 0.0
    while True:
        os.write(up, ("%r %d %r %d\n" % (seconds, steps, computed, libc.sched_getcpu())).encode())
        core = os.read(down, 100).strip()
        if not core.isdigit():
            return
        _move(libc, ctypes.c_ubyte * (MOST_CORES // 8), int(core))
        before, began, steps = _usage(), clock(), 0
        for _ in _alone(TURN, 1):
            steps += batch
            yield
        seconds, computed = clock() - began, _computed_since(before)


def _usage():
    # type: () -> list[float]
    """How often this thread has waited, and the processor's time for it and for the process."""
    if sys.version_info[0] < 3:
        return []
    clocks = time.CLOCK_THREAD_CPUTIME_ID, time.CLOCK_PROCESS_CPUTIME_ID
    waits = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    return [waits] + [time.clock_gettime(one) for one in clocks]


def _computed_since(before):
    # type: (list[float]) -> float
    """This thread's time on a core; 0 if it waited, or if the job itself may have wanted that."""
    if not before:
        return 0.0
    waits, thread, process = [new - old for old, new in zip(before, _usage())]
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:  # it has no children
        return 0.0 if waits or thread < ALONE * process else thread
    return 0.0


def _move(libc, mask, core):
    # type: (Any, Any, int) -> None
    """Puts this thread on a core, if it may use that, and leaves it as free as it was."""
    allowed, only = mask(), mask()
    byte, bit = divmod(core, 8)
    libc.sched_getaffinity(0, len(allowed), allowed)
    if allowed[byte] >> bit & 1:
        only[byte] = 1 << bit
        libc.sched_setaffinity(0, len(only), only)
        libc.sched_setaffinity(0, len(allowed), allowed)
