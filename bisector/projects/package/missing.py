"""Which package has a module that the workload lacks, going by what the user has installed.

A module's name is never looked up on the index: anyone may have taken it there.
"""

import re
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions

from packaging.utils import canonicalize_name

from bisector.builds.index import Index
from bisector.core.output import capture
from bisector.core.versions import numbered

_MISSING = re.compile(r"No module named '(\w+)'")


def module_in(error: str) -> str | None:
    """Not a part of a package, which only another release of that would bring."""
    return found[1] if (found := _MISSING.search(error)) else None


def package_with(module: str, index: Index) -> str | None:
    """One of which the user's Python, or else ours, has a release from the index."""
    for one in distributions(path=list(_sites())):
        if _has(one, module) and _is_released(one, index):
            return canonicalize_name(one.metadata["Name"])
    return None


def _sites() -> Iterator[str]:
    theirs = []
    if python := shutil.which("python") or shutil.which("python3"):
        printed = capture([python, "-E", "-c", "import sys; print('\\n'.join(sys.path))"])
        theirs = printed.stdout.splitlines()
    return (folder for folder in (*theirs, *sys.path) if folder.endswith("-packages"))


def _has(one: Distribution, module: str) -> bool:
    declared = (one.read_text("top_level.txt") or "").split()
    own = rf"^{module}(/__init__\.py|\.py|(\.[\w-]+)?\.so),"
    return module in declared or bool(re.search(own, one.read_text("RECORD") or "", re.M))


def _is_released(one: Distribution, index: Index) -> bool:
    """What came from a folder or a URL may only share its name with a package on the index."""
    is_condas = (one.read_text("INSTALLER") or "").strip() == "conda"
    if one.read_text("direct_url.json") and not is_condas:
        return False
    version = numbered(one.version or "")
    return bool(version and index.files(one.metadata["Name"], version))
