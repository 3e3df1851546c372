"""Functions' names that stay the same across versions of Python, of the code, and of its place."""

import dis
import hashlib
import os
import sys
import types

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_WORKLOADS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


class Namer(object):
    """`defined` has each function of the files that it has met, with a digest of its code."""

    def __init__(self, first_folder):
        # type: (str) -> None
        self.first_folder = first_folder
        self.defined = {}  # type: dict[str, dict[str, str]]
        self.files = {}  # type: dict[str, tuple[str, list[tuple[str, types.CodeType]]]]
        self.known = {}  # type: dict[Any, Any]
        roots = {os.path.abspath(os.path.join(first_folder, entry)) for entry in sys.path}
        self.roots = sorted(map(_text, roots | {first_folder}), key=len, reverse=True)

    def __call__(self, filename, name, line):
        # type: (str, str | None, int) -> tuple[str, str] | None
        """The qualified name and the file of the function that begins at this line; with no
        `name`, of the one that has the line. None for the tool's own and for importlib."""
        key = filename, name, line
        if key not in self.known:
            self.known[key] = self._find(*key)
        return self.known[key]  # type: ignore[no-any-return]

    def learn(self, shown):
        # type: (str) -> None
        """A file by the name that it had on another build. One that isn't here defines nothing."""
        paths = [os.path.join(root, shown) for root in self.roots]
        self._find(next(iter(filter(os.path.isfile, paths)), ""), "", 0)
        self.defined.setdefault(shown, {})

    def _find(self, filename, name, line):
        # type: (str, str | None, int) -> tuple[str, str] | None
        if not filename or filename.startswith("<"):
            return None if "importlib" in filename else (name or "<module>", "")
        path = os.path.abspath(os.path.join(_text(self.first_folder), filename))
        if path.startswith(_text(_WORKLOADS)):
            return None
        if path not in self.files:
            root = next((r for r in self.roots if path.startswith(r + os.sep)), None)
            shown = os.path.relpath(path, root or os.path.dirname(path))
            self.files[path] = shown, _functions(path)
            self.defined[shown] = {full: _digest(code) for full, code in self.files[path][1]}
        shown, functions = self.files[path]
        for full, code in reversed(functions):  # the innermost first
            if (code.co_name, code.co_firstlineno) == (name, line):
                return full, shown
            if not name and line in dict(dis.findlinestarts(code)).values():
                return full, shown
        return name or "<module>", shown


def _text(path):
    # type: (Any) -> Any
    return path.decode("utf-8", "replace") if isinstance(path, bytes) else path


def _functions(path):
    # type: (str) -> list[tuple[str, types.CodeType]]
    try:
        with open(path, "rb") as stream:
            return _within(compile(stream.read(), "<source>", "exec", 0, True), "")
    except (EnvironmentError, SyntaxError, TypeError, ValueError):
        return []


def _within(code, prefix):
    # type: (types.CodeType, str) -> list[tuple[str, types.CodeType]]
    found = []
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            found.append((prefix + inner.co_name, inner))
            found += _within(inner, prefix + inner.co_name + ".")
    return found


def _digest(code):
    # type: (types.CodeType) -> str
    """The same if only its place, its comments or its strings have changed."""
    constants = [
        _digest(one) if isinstance(one, types.CodeType) else one
        for one in code.co_consts
        if isinstance(one, (types.CodeType, int, float))
    ]
    return hashlib.sha256(repr((code.co_code, code.co_names, constants)).encode()).hexdigest()[:8]
