"""Which lines made the memory that Python holds at its peak, by tracemalloc, from 3.4 on."""

import sys
import threading
import time

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_FRAMES = 8  # enough to get out of the standard library, mostly
_GROWTH = 1.1  # times what the last snapshot saw, at which to take another
_PAUSE = 0.005


class Holders(object):
    """tracemalloc knows the size of the peak but not its make-up, so a thread watches for it."""

    def __init__(self, first_folder):
        # type: (str) -> None
        self.first_folder, self.seen = first_folder, 1 << 18
        self.snapshot = None  # type: Any
        self.tracemalloc = None  # type: Any
        self.looking = threading.Lock()
        if sys.version_info >= (3, 4):
            self.tracemalloc = __import__("tracemalloc")
            self.tracemalloc.start(_FRAMES)
            watcher = threading.Thread(target=self._watch)
            watcher.daemon = True
            watcher.start()

    def _watch(self):
        # type: () -> None
        while self.tracemalloc.is_tracing():
            time.sleep(_PAUSE)
            self._look(_GROWTH)

    def _look(self, growth):
        # type: (float) -> None
        with self.looking:
            now = self.tracemalloc.get_traced_memory()[0]
            if now > growth * self.seen:
                self.snapshot = None
                self.seen, self.snapshot = now, self.tracemalloc.take_snapshot()

    def report(self):
        # type: () -> dict[str, Any]
        """For each place: the function, its file, the line and the bytes."""
        if not self.tracemalloc:
            return {"holders": []}
        self._look(1)
        with self.looking:
            self.tracemalloc.stop()
        from _mxbisect_names import Namer

        namer, holders = Namer(self.first_folder), []
        library = threading.__file__.rpartition("/")[0] + "/"
        for entry in self.snapshot.statistics("traceback") if self.snapshot else ():
            frames = list(entry.traceback)[:: -1 if sys.version_info >= (3, 7) else 1]
            # The line that asked the standard library for it says more than the library's own.
            frames.sort(key=lambda frame: _is_pythons(frame.filename, library))
            name = namer(frames[0].filename, None, frames[0].lineno)
            if name:
                holders.append([name[0], name[1], frames[0].lineno, entry.size])
        return {"holders": holders}


def _is_pythons(filename, library):
    # type: (str, str) -> bool
    return filename.startswith(("<", library)) and "-packages/" not in filename
