"""Sees that a package which the candidate has is imported from there. For Python 3.

One that would come from the user's working copy, by an editable install or a script's own folder,
comes from the candidate instead. One that is installed elsewhere is left be, and is recorded.
"""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + "/"
_LAYOUTS = ("", "src", "python", "lib")
_NOT_THE_PROJECT = ("test", "bench", "benchmark", "perf", "conftest", "setup", "doc", "example")


class Redirector(object):
    busy = False

    def __init__(self, tree, working_copy, record):
        # type: (str, str | None, str | None) -> None
        self.tree, self.working_copy, self.record = tree, working_copy, record

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if path is not None or self.busy or name.split("_")[0].rstrip("s") in _NOT_THE_PROJECT:
            return None
        places = [os.path.join(self.tree, layout, name) for layout in _LAYOUTS]
        files = [file for place in places for file in (place + "/__init__.py", place + ".py")]
        own = next(filter(os.path.isfile, files), None)
        usual = own and self._usual(name, target)
        if not own or not usual or not usual.has_location:
            return None
        origin = os.path.realpath(usual.origin)
        is_installed = "-packages/" in origin
        if origin.startswith(self.tree + "/") or (origin.startswith(_LIBRARY) and not is_installed):
            return None
        if self.working_copy and origin.startswith(self.working_copy + "/") and not is_installed:
            return __import__("importlib.util").util.spec_from_file_location(name, own)
        if self.record:
            pair = [
                file[: -len("/__init__.py")] if file.endswith("/__init__.py") else file
                for file in (own, origin)
            ]
            with open(self.record, "ab") as stream:
                stream.write(os.fsencode("\0".join(pair)) + b"\n")
        return None

    def _usual(self, name, target):
        # type: (str, Any) -> Any
        self.busy = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, None, target) for finder in finders)
            return next(filter(None, specs), None)
        finally:
            self.busy = False
