"""pyperf and asv scrub their workers' environment, through which the candidate is found."""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


class _PyperfWatcher(object):
    """Finds nothing. While pyperf is being imported, it makes --copy-env that tool's way."""

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> None
        package, _, module = name.partition(".")
        if module and package in ("pyperf", "perf"):
            utils = sys.modules.get(package + "._utils")  # type: Any
            if hasattr(utils, "create_environ"):
                utils.create_environ = lambda *_, **__: dict(os.environ)

    if sys.version_info[0] == 2:
        find_module = find_spec


def start():
    # type: () -> None
    os.environ.setdefault("ASV_PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    watcher = _PyperfWatcher()  # type: Any
    sys.meta_path.insert(0, watcher)
