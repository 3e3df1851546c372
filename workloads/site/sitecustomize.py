"""Loaded by every measured Python, from 2.7 on, as its folder is on PYTHONPATH.

MXBISECT_PROBE names a file that gets a line with the folder of each `mxnet` imported.
MXBISECT_PROFILE names a folder that gets a profile from each process.
MXBISECT_QUEUES names a file that is made if a package which queues its work is imported.
MXBISECT_CLOCKS names a file for _mxbisect_clock.py.
MXBISECT_TREE turns on _mxbisect_imports.py.
"""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_PROBE = os.environ.get("MXBISECT_PROBE") and os.path.abspath(os.environ["MXBISECT_PROBE"])
_PROFILE = os.environ.get("MXBISECT_PROFILE")
_CLOCKS = os.environ.get("MXBISECT_CLOCKS")
_QUEUES = os.environ.get("MXBISECT_QUEUES")
if _CLOCKS:
    __import__("_mxbisect_clock").start(_CLOCKS)


def _append(path, line):
    # type: (str, Any) -> None
    try:
        with open(path, "ab") as stream:
            stream.write(line)
    except EnvironmentError:
        pass  # the measured program must go on; the missing line tells the tool enough


def _is_mxnet(name):
    # type: (str) -> bool
    if _QUEUES and name in ("mxnet", "jax"):
        _append(_QUEUES, b"")
    return name == "mxnet"


def _record(module):
    # type: (Any) -> None
    if not _PROBE or module is None:
        return
    folders = list(getattr(module, "__path__", ())) or [getattr(module, "__file__", "")]
    _append(_PROBE, getattr(os, "fsencode", str)(os.path.abspath(folders[0]) + "\n"))


def _tell(event, *arguments):
    # type: (str, Any) -> None
    if _PROFILE:
        getattr(sys.modules["_mxbisect_profiler"], event)(*arguments)


class _Watcher(object):
    """Sees `mxnet` being imported, and leaves finding and loading it to the usual machinery."""

    busy = False

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if self.busy or not _is_mxnet(name):
            return None
        self.busy = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next((spec for spec in specs if spec is not None), None)  # type: Any
        finally:
            self.busy = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self._watch(spec.loader)
        return spec

    def _watch(self, loader):
        # type: (Any) -> None
        """A spec may be asked for and never loaded, so only its execution counts."""
        execute = loader.exec_module

        def watched(module):
            # type: (Any) -> None
            if module.__name__ != "mxnet":
                execute(module)
                return
            _record(module)
            _tell("importing")
            execute(module)
            _tell("imported", module)

        loader.exec_module = watched


class _Python2Watcher(object):
    busy = False

    def find_module(self, name, path=None):
        # type: (str, Any) -> Any
        if self.busy or not _is_mxnet(name):
            return None
        self.busy = True
        try:
            return self if __import__("pkgutil").find_loader(name) else None
        finally:
            self.busy = False

    def load_module(self, name):
        # type: (str) -> Any
        self.busy = True
        try:
            _tell("importing")
            module = __import__(name)
        finally:
            self.busy = False
        _record(module)
        _tell("imported", module)
        return module


def _load_the_hidden_one():
    # type: () -> None
    """Run the sitecustomize that this one shadows, if there is one."""
    here = os.path.dirname(os.path.abspath(__file__))
    own = [(n, entry) for n, entry in enumerate(sys.path) if os.path.abspath(entry) == here]
    # Python 2 empties a module that nothing refers to.
    this = sys.modules["_mxbisect_site"] = sys.modules.pop("sitecustomize")
    for _, entry in own:
        sys.path.remove(entry)
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        for index, entry in own:
            sys.path.insert(index, entry)


if "_mxbisect_site" not in sys.modules:
    try:
        _load_the_hidden_one()
    finally:
        __import__("_mxbisect_workers").start()
        if os.environ.get("MXBISECT_TREE") and sys.version_info[0] > 2:
            _about = [os.environ.get("MXBISECT_" + n) for n in ("TREE", "WORKING_COPY", "BORROWED")]
            sys.meta_path.insert(0, __import__("_mxbisect_imports").Redirector(*_about))
        if _PROBE or _PROFILE or _QUEUES:
            _watcher = _Watcher() if sys.version_info[0] > 2 else _Python2Watcher()  # type: Any
            sys.meta_path.insert(0, _watcher)
        if os.environ.get("PYTHONPROFILEIMPORTTIME") and (3,) < sys.version_info < (3, 7):
            __import__("_mxbisect_importtime").start()
        if _PROFILE:
            __import__("_mxbisect_profiler").start()
