"""The scripts of a history that the user's commands name."""

import os
import posixpath
from collections.abc import Iterable, Sequence

from bisector.core.inputs import SCRIPT_BYTES, words
from bisector.history.repository import Store


def text_of(store: Store, revs: Sequence[str], commands: Iterable[str]) -> str:
    """All of them in one, as each of these commits has them."""
    named = {posixpath.normpath(word) for command in commands for word in words(command)}
    named |= {"Makefile"} if "make" in named else set()
    asked = (
        f"{rev}:{name}\n" for rev in revs for name in named if not name.startswith(("/", ".."))
    )
    listing = store.git.maybe("cat-file", "--batch-check", stdin=os.fsencode("".join(asked))) or ""
    rows = (row.split() for row in listing.splitlines() if not row.endswith(" missing"))
    blobs = {row[0] for row in rows if row[1] == "blob" and int(row[2]) <= SCRIPT_BYTES}
    wanted = "".join(f"{blob}\n" for blob in blobs).encode()
    return (store.git.maybe("cat-file", "--batch", stdin=wanted) or "") if blobs else ""
