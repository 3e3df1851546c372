"""The command's --max-time, which ends its builds, its runs and its waits for a lock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bisector.core.errors import Cancelled

passed = threading.Event()


@contextmanager
def after(seconds: float | None) -> Iterator[None]:
    """Sets `passed` once the block has lasted this long."""
    timer = threading.Timer(seconds or 0, passed.set)
    timer.daemon = True
    if seconds:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        passed.clear()


def check() -> None:
    if passed.is_set():
        raise Cancelled
