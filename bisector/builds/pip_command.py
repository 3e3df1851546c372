"""Recognises a command that does nothing but install the project in its folder. No I/O."""

import re
import shlex
from typing import NamedTuple

_INSTALLER = re.compile(r"(python[\d.]* -m |uv )?pip[\d.]* (-q+ )?install(?= )")
_PROJECT = re.compile(r"\./?(\[[\w,.-]*\])?")
_PACKAGE = re.compile(r"[A-Za-z][\w-]*(==[\w.]+)?")
_HARMLESS = re.compile(
    r"-(q+|v+|U|e)|--(quiet|verbose|upgrade|editable|force-reinstall|reinstall"
    r"|disable-pip-version-check|no-(deps|cache|cache-dir|compile|index|input|build-isolation))"
)


class PipCommand(NamedTuple):
    """How a project is installed."""

    installer: list[str]  # the words that install other packages in the same way
    is_editable: bool = False
    is_isolated: bool = True  # its backend sees only what the project declares for building


def recognise(command: str) -> PipCommand | None:
    """None if it may do more, or reads a list of requirements."""
    try:
        line = shlex.split(command)
    except ValueError:
        return None
    if "\n" in command.strip() or not (start := _INSTALLER.match(" ".join(line))):
        return None
    installer = start[0].split()
    rest = line[len(installer) :]
    others = [word for word in rest if not _PROJECT.fullmatch(word)]
    is_plain = all(_HARMLESS.fullmatch(word) or _PACKAGE.fullmatch(word) for word in others)
    if len(rest) - len(others) != 1 or not is_plain:
        return None
    installer += ["--no-index"] if "--no-index" in rest else []
    is_editable = "-e" in rest or "--editable" in rest
    return PipCommand(installer, is_editable, "--no-build-isolation" not in rest)
