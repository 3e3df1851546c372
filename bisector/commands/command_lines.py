"""Command lines that a person can paste, made from a request. No I/O."""

import shlex
from dataclasses import replace
from typing import Any

from bisector.core.option import Option
from bisector.core.request import OPTIONS, Request


def line(request: Request, **changes: Any) -> str:
    request, default = replace(request, **changes), Request()
    words = ["mxbisect"] if request.command == "run" else ["mxbisect", request.command]
    words += request.revs
    for name, option in OPTIONS.items():
        value = getattr(request, name)
        if option.pasted and option.is_for(request.command) and value != getattr(default, name):
            words += _spelled(option, value)
    return shlex.join([*words, "--", *request.args] if request.args else words)


def _spelled(option: Option, value: Any) -> list[str]:
    if value is True:
        return [option.flag]
    if option.many == "pairs":
        value = [f"{key}={item}" for key, item in value.items()]
    if option.many == "lines":
        value = value.split("\n")
    words = []
    for text in map(option.write or str, value if option.many else [value]):
        words += [f"{option.flag}={text}"] if text.startswith("-") else [option.flag, text]
    return words


def verify(out: object, rev: str = ".") -> str:
    return shlex.join(["mxbisect", "verify", str(out), *[rev] * (rev != ".")])


def resume(out: object) -> str:
    return shlex.join(["mxbisect", "resume", str(out)])
