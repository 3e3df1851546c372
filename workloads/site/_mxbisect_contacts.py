"""Records each file that is opened and each server that is called. For unjudged runs, from 3.8 on.

An entry is the flags of `open` or the word `server`, a space, the name, and a zero byte.
"""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


def _entry(event, arguments):
    # type: (str, Any) -> str | None
    if event == "socket.connect":
        address = arguments[1]
        return "server %s" % ("%s:%s" % address[:2] if isinstance(address, tuple) else address)
    name, flags = arguments[0], arguments[2] if event == "open" else os.O_RDWR
    if isinstance(name, int) or name in ("", ":memory:"):
        return None
    return "%d %s" % (flags, os.path.realpath(os.fsdecode(name)))


def start(path):
    # type: (str) -> None
    seen = set()  # type: set[str | None]

    def hook(event, arguments):
        # type: (str, Any) -> None
        if event in ("open", "sqlite3.connect", "socket.connect") and arguments[0] != path:
            entry = _entry(event, arguments)
            if entry and entry not in seen:
                seen.add(entry)
                with open(path, "ab") as record:
                    record.write(os.fsencode(entry.replace("\0", "@")) + b"\0")

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(hook)
