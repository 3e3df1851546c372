"""Prints what `-X importtime` does, under a Python 3 that is too old to have that."""

import os
import sys
import time

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


def start():
    # type: () -> None
    machinery = sys.modules["_frozen_importlib"]  # type: Any
    load, inner = machinery._find_and_load, [0.0]  # the time in each open import's own imports

    def timed(name, import_):
        # type: (str, Any) -> Any
        if name in sys.modules:
            return load(name, import_)
        began = time.perf_counter()
        inner.append(0.0)
        try:
            return load(name, import_)
        finally:
            whole = 1e6 * (time.perf_counter() - began)
            own = whole - inner.pop()
            inner[-1] += whole
            line = "import time: %d | %d | %s%s\n" % (own, whole, "  " * len(inner), name)
            os.write(2, line.encode("utf-8"))

    machinery._find_and_load = timed
