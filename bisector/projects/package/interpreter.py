"""How runs get their Python."""

import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from bisector.builds import conda
from bisector.core.context import Context

OURS = f"{sys.version_info.major}.{sys.version_info.minor}"
_RUNTIME = ("libgomp", "libgfortran5", "libstdcxx-ng")  # which wheels take for granted


@dataclass(frozen=True)
class Interpreter:
    """The machine's own, or one from conda-forge that containers can mount."""

    version: str
    executable: Path
    prefix: Path | None  # conda's


def obtain(context: Context, version: str, may_be_ours: bool) -> Interpreter:
    if may_be_ours and version in (OURS, platform.python_version()):
        return Interpreter(version, Path(sys.base_prefix, "bin", f"python{OURS}"), None)
    pins = conda.resolve(context.cache, [f"python={version}", "_openmp_mutex * *gnu", *_RUNTIME])
    prefix = conda.install(context.cache, pins, f"Python {version}", context.progress)
    return Interpreter(version, prefix / "bin/python", prefix)
