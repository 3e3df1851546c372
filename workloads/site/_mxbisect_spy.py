"""Has py-spy, which MXBISECT_PY_SPY names, sample this process for a part of its life.

Little is imported until it has stopped, so that the program's own imports cost what they do.
"""

import os
import time

MYPY = False
if MYPY:
    from typing import Any, Callable  # noqa: F401

# In the background, so that it is no child for the program to wait for. It says who it is, and then
# waits at a gate until it is allowed to read this process.
_COMMAND = (
    'sh -c \'echo $$; exec "$MXBISECT_PY_SPY" record --pid %d --output "$0.stacks" --rate 499 '
    "--format raw --function --full-filenames --threads --idle --nonblocking "
    '<"$0.gate"\' "$MXBISECT_STEM" >"$MXBISECT_STEM.said" 2>&1 &'
)
_SIGINT, _PR_SET_PTRACER = 2, 0x59616D61
_PATIENCE = 20  # seconds for it to write its samples
_WAITING = ("threading.py", "queue.py", "Queue.py", "selectors.py", "concurrent/futures/thread.py")


class Spy(object):
    """Its files' paths begin with `stem`."""

    def __init__(self, stem):
        # type: (str) -> None
        self.stem = "%s-%f" % (stem, time.time())  # a process that calls exec keeps its id
        self.pid, self.seconds = 0, 0.0
        self.refusal = ""
        for suffix in (".gate", ".said"):
            os.mkfifo(self.stem + suffix)

    def start(self):
        # type: () -> None
        """What was sampled before is forgotten."""
        self.stop()
        os.environ["MXBISECT_STEM"] = self.stem
        if os.system(_COMMAND % os.getpid()):
            self.refusal = "no shell could be started"
            return
        self.said = open(self.stem + ".said", "rb")  # noqa: SIM115
        pid = int(self.said.readline())
        _let_in(pid)
        open(self.stem + ".gate", "w").close()
        for line in iter(self.said.readline, b""):
            if b"Sampling process" in line:
                self.pid, self.began, self.refusal = pid, time.time(), ""
                return
            self.refusal = self.refusal or line.decode("utf-8", "replace").strip()
        self.said.close()

    def stop(self):
        # type: () -> None
        if not self.pid:
            return
        self.seconds = time.time() - self.began
        select, deadline = __import__("select").select, time.time() + _PATIENCE
        try:
            while time.time() < deadline:
                os.kill(self.pid, _SIGINT)  # again and again, as it is deaf in its first moments
                if select([self.said], [], [], 0.05)[0] and not os.read(self.said.fileno(), 4096):
                    break
        except (OSError, ValueError):
            pass  # it has ended, or the program has closed our files
        self.said.close()
        self.pid = 0

    def close(self):
        # type: () -> None
        for suffix in (".gate", ".said"):
            os.remove(self.stem + suffix)

    def stacks(self, namer):
        # type: (Callable[[str, str, int], Any]) -> list[Any]
        """Each stack that was seen: its functions from the outermost, its samples and seconds."""
        import re

        if self.refusal or not os.path.exists(self.stem + ".stacks"):
            return []
        with open(self.stem + ".stacks", "rb") as stream:
            text = stream.read().decode("utf-8", "replace")
        os.remove(self.stem + ".stacks")
        threads = {}  # type: dict[str, int]
        working, waiting = [], []  # type: (list[Any], list[Any])
        for thread, stack, count in re.findall(r"(?m)^([^;\n]*);?(.*) (\d+)$", text):
            threads[thread] = threads.get(thread, 0) + int(count)
            frames = re.findall(r"(.*?) \((.*?)(?::(\d+))?\)(?:;|$)", stack)
            if not frames or any(file.endswith("_mxbisect_profiler.py") for _, file, _ in frames):
                continue
            names = [namer(file, name, int(line or 0)) for name, file, line in frames]
            kind = waiting if frames[-1][1].endswith(_WAITING) else working
            kind.append(([name for name in names if name], int(count)))
        # A thread that waits for another would count that one's time again.
        kept = working + (waiting if len(threads) == 1 else [])
        each = self.seconds / max(list(threads.values()) + [1])
        return [[names, count, count * each] for names, count in kept if names]


def _let_in(pid):
    # type: (int) -> None
    """Ubuntu's kernels let only a process's ancestors read it, and one other that it names."""
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as scope:
            if scope.read().strip() == "1":
                ctypes = __import__("ctypes")
                ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)
    except (EnvironmentError, ImportError):
        pass  # if it is refused, py-spy says so
