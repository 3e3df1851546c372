"""Keeps the user's working copy from standing in for the candidate's modules. For Python 3.

A module that would come from the working copy, by an editable install, PYTHONPATH or a script's own
folder, comes from the candidate instead. If the candidate lacks it, it isn't found, unless it is
part of the benchmark. A package that the candidate has but that is installed elsewhere is left
alone, and is recorded.
"""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + "/"
_LAYOUTS = ("", "src", "python", "lib")
_NOT_THE_PROJECT = ("test", "bench", "benchmark", "perf", "conftest", "setup", "doc", "example")
# A script in the working copy runs from a hidden copy in the candidate's checkout.
_COPY_MARK = "."


def _is_benchmarks(name):
    # type: (str) -> bool
    return name.split("_")[0].rstrip("s") in _NOT_THE_PROJECT


def _importer():
    # type: () -> str
    """The file whose import statement, or call of importlib, is being served."""
    frame = sys._getframe()  # type: Any
    machinery = ("importlib", "_frozen_importlib", "_mxbisect", "sitecustomize")
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(machinery):
        frame = frame.f_back
    return os.path.realpath(str(frame.f_code.co_filename))


class Redirector(object):
    busy = False

    def __init__(self, tree, working_copy, record):
        # type: (str, str | None, str | None) -> None
        self.tree, self.working_copy, self.record = tree, working_copy, record
        self._real_folders = {}  # type: dict[str, str]
        self._hiding = []  # type: list[Any]
        self._hidden = set()  # type: set[str]

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if self.busy or name.startswith("_mxbisect") or _is_benchmarks(name.partition(".")[0]):
            return None
        finder, usual = self._usual(name, path, target)
        if not usual or not usual.has_location:
            return usual
        origin = self._real(usual.origin)
        is_installed = "-packages/" in origin
        if origin.startswith(self.tree + "/") or (origin.startswith(_LIBRARY) and not is_installed):
            return usual
        places = [os.path.join(self.tree, layout, name) for layout in _LAYOUTS if path is None]
        files = [file for place in places for file in (place + "/__init__.py", place + ".py")]
        if self._is_users(origin):
            twin = self.tree + origin[len(str(self.working_copy)) :]
            own = next(filter(os.path.isfile, [twin] + files), None)
            if own:
                return __import__("importlib.util").util.spec_from_file_location(name, own)
            if self._is_the_projects(name, twin):
                self._hide(finder, usual.origin)
                return None
            return usual
        own = next(filter(os.path.isfile, files), None) if self.record else None
        if own and self.record:
            pair = [
                file[: -len("/__init__.py")] if file.endswith("/__init__.py") else file
                for file in (own, origin)
            ]
            with open(self.record, "ab") as stream:
                stream.write(os.fsencode("\0".join(pair)) + b"\n")
        return usual

    def _usual(self, name, path, target):
        # type: (str, Any, Any) -> tuple[Any, Any]
        """The finder that Python would use after this one, and what it finds."""
        self.busy = True
        try:
            start = sys.meta_path.index(self) if self in sys.meta_path else 0
            for finder in sys.meta_path[start:]:
                spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
                if spec:
                    return finder, spec
            return None, None
        finally:
            self.busy = False

    def _real(self, file):
        # type: (str) -> str
        """Each folder is resolved once, since imports may be what is being timed."""
        folder, name = os.path.split(file)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def _is_users(self, file):
        # type: (str) -> bool
        is_inside = self.working_copy and file.startswith(self.working_copy + "/")
        return bool(is_inside) and "-packages/" not in file and not file.startswith(self.tree + "/")

    def _is_the_projects(self, name, twin):
        # type: (str, str) -> bool
        """Whether a module that only the working copy has is neither a helper nor a dependency.

        `twin` is where the candidate would have it.
        """
        is_package = os.path.basename(twin).startswith("__init__.")
        parts = twin[len(self.tree) + 1 :].split("/")
        folders = parts[: -1 - name.count(".") - is_package]  # those of its entry on sys.path
        entry = "/".join([self.tree] + folders)
        parent = getattr(sys.modules.get(name.rpartition(".")[0]), "__file__", None)
        if parent:
            return not self._is_users(self._real(parent))
        if any(map(_is_benchmarks, folders)) or _is_benchmarks(name.rpartition(".")[2]):
            return False
        if not (os.path.isdir(entry) or "/".join(folders) in _LAYOUTS):
            return False  # such as the target of `pip install --target`
        importer = _importer()
        if self._is_users(importer):
            importer = self.tree + importer[len(str(self.working_copy)) :]
        elif not os.path.basename(importer).startswith(_COPY_MARK):
            return True
        # A script may have helpers beside it, but a package at the top is the project itself.
        return os.path.dirname(importer) != entry or (is_package and not folders)

    def _hide(self, finder, origin):
        # type: (Any, str) -> None
        """Python asks the other finders next, so the one that found the file must overlook it."""
        self._hidden.add(origin)
        if finder not in self._hiding:
            self._hiding.append(finder)
            find_spec = finder.find_spec

            def overlooking(*arguments, **options):
                # type: (Any, Any) -> Any
                spec = find_spec(*arguments, **options)
                return None if spec and spec.origin in self._hidden else spec

            finder.find_spec = overlooking
