"""Foresees that a commit will fail to run as another did, which saves building it."""

import re
from collections.abc import Sequence
from functools import cache

from bisector.history.repository import Store

_FRAME = re.compile(r'^  File ".*\n {4}(\S.{7,})$', re.M)
_NAME = re.compile(r"""symbol: (\w{4,})|['"](\w{4,})['"]|[Oo]perator (\w{4,})""")


@cache
def _lines(store: Store, rev: str, text: str) -> list[str]:
    return sorted((store.git.maybe("grep", "-hIF", "-e", text, rev, "--") or "").splitlines())


def shares_fault(
    store: Store, rev: str, failed: str, error: str, log: str, working: Sequence[str]
) -> bool:
    """Looks in the sources for the last line of the traceback, and for the names in the error.

    Only a text that sets the failed commit apart from every working one counts.
    """
    telling = [
        text
        for text in (*_FRAME.findall(log)[-1:], *map("".join, _NAME.findall(error)))
        if all(_lines(store, failed, text) != _lines(store, other, text) for other in working)
    ]
    return bool(telling) and all(_lines(store, rev, t) == _lines(store, failed, t) for t in telling)
