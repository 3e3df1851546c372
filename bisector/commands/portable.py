"""How someone who has only the report reproduces its finding."""

import os
from pathlib import Path
from typing import Any

from bisector.commands import command_lines
from bisector.commands.plan import Plan
from bisector.core import secrets
from bisector.core.files import read_text
from bisector.core.records import Portable
from bisector.core.request import OPTIONS
from bisector.history.repository import is_url, page_of

_LARGEST = 6000  # bytes of a file that is put in the report


def _as_typed(repo: str, cwd: str) -> str:
    """The way to a repository from where the command was given, or its full path if it is far."""
    relative = os.path.relpath(repo, cwd)
    return repo if relative.startswith("../../") else relative


def portable(plan: Plan, **changes: Any) -> Portable:
    """Paths on this machine become plain names, and small files come along."""
    request = plan.context.request
    paths: list[Path] = []

    def plain(path: str) -> str:
        paths.append(Path(request.cwd, path))
        return paths[-1].name

    for name, option in OPTIONS.items():
        if option.path and option.pasted and (value := changes.get(name, getattr(request, name))):
            changes[name] = list(map(plain, value)) if option.many else plain(value)
    if plan.workload.file:
        changes["workload"] = plain(str(plan.workload.file))
    if request.run:
        outside = [Path(word) for word in request.run.split() if word.startswith("/")]
        for path in (path for path in outside if path.suffix in (".py", ".sh") and path.is_file()):
            changes["run"] = changes.get("run", request.run).replace(
                str(path), f"$HERE/{plain(str(path))}"
            )
    if request.repo and not is_url(request.repo):
        changes["repo"] = page_of(plan.project.repo.url) or _as_typed(request.repo, request.cwd)
    command = command_lines.line(request, **changes)
    small = [path for path in paths if path.is_file() and path.stat().st_size <= _LARGEST]
    return Portable(
        command=command.replace("$HERE", "'\"$PWD\"'"),
        files={path.name: secrets.hide(read_text(path)) for path in small},
        lacking=[path.name for path in paths if path not in small],
    )
