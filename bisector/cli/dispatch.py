"""One function for each command."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bisector.cli import listings, resuming, settings
from bisector.cli.display import Display, console
from bisector.commands import check, command_lines, dry_run, folder, step, verify, watch
from bisector.commands import plan as plans
from bisector.core import journal, secrets
from bisector.core.cache import Cache
from bisector.core.errors import Failure, MachineFault, UserError
from bisector.core.request import Request
from bisector.report import terminal
from bisector.report.shape import Report
from bisector.report.text import plain
from bisector.report.write import as_json

_EXIT_CODES = {"no_regression": 3, "inconclusive": 4}


def dispatch(parsed: argparse.Namespace) -> int:
    secrets.forget()
    secrets.learn(os.environ)
    others = {"resume": _resume, "verify": _verify, "report": _report, "doctor": _doctor}
    others |= {"workloads": listings.workloads, "cache": listings.cache}
    if parsed.command in others:
        return others[parsed.command](settings.from_flags(parsed))
    request = resuming.with_secrets(settings.request_from(parsed))
    if request.command == "step":
        with Display().shown() as display:
            return step.run(request, display)
    if request.command == "watch":
        return _job(watch.as_search(request)) if request.dry_run else _watch(request)
    return _job(request)


@contextmanager
def _at_work(request: Request) -> Iterator[tuple[Cache, Display]]:
    if request.scheduler and find_spec("distributed") is None:
        raise UserError("--scheduler needs Dask. Install it with: pip install 'mxbisect[cluster]'")
    with (
        Display().shown() as display,
        closing(Cache(request.cache_dir, request.cache_limit)) as cache,
    ):
        yield cache, display


def _watch(request: Request) -> int:
    try:
        with _at_work(request) as (cache, display):
            report, code = watch.run(request, cache, display)
    except watch.Busy as busy:
        print(busy, file=sys.stderr)
        return check.NOT_SETTLED
    _show(report, Path(str(request.out)), request.json)
    check.summarise(Path(str(request.out)))
    return code


def _job(request: Request) -> int:
    out = None
    try:
        with _at_work(request) as (cache, display):
            if request.command == "check":
                request = check.as_search(request, cache, display)
            plan = plans.make(request, cache, display)
            if request.dry_run:
                return _print_plan(dry_run.describe(plan), request.json)
            out = folder.output_folder(plan)
            report = folder.run(plan, out)
    except (KeyboardInterrupt, MachineFault, OSError) as error:
        if out is None or not (out / journal.NAME).exists():
            raise
        go_on = f"Nothing is lost. To carry on: {command_lines.resume(out)}"
        if not isinstance(error, KeyboardInterrupt):
            raise MachineFault(f"{error}\n{go_on}") from error
        with suppress(Failure, OSError):
            _show(folder.rewrite(out), out, request.json)
        print(f"Interrupted. What is known is in {out / 'report.md'}\n{go_on}", file=sys.stderr)
        raise
    _show(report, out, request.json)
    if request.base or request.verifies:
        check.summarise(out)
        return check.exit_code(report)
    return _EXIT_CODES.get(report["verdict"], 0)


def _print_plan(facts: dict[str, str], as_data: bool) -> int:
    facts = {name: secrets.hide(value) for name, value in facts.items()}
    lines = "\n".join(plain(f"{name}: {value}") for name, value in facts.items())
    console().print(json.dumps(facts, indent=2) if as_data else lines, soft_wrap=True)
    return 0


def _show(report: Report, out: Path, as_data: bool) -> None:
    terminal.show(report, out, console(stderr=as_data))
    if as_data:
        sys.stdout.buffer.write(as_json(report).encode())


def _doctor(flags: dict[str, Any]) -> int:
    from bisector.cli import doctor  # which imports Docker's library

    return doctor.run(flags)


def _resume(flags: dict[str, Any]) -> int:
    return _job(resuming.request_in(Path(str(flags.pop("folder"))).absolute(), flags))


def _verify(flags: dict[str, Any]) -> int:
    out, rev = verify.search_in(Path(str(flags.pop("folder"))).resolve()), flags.pop("rev")
    return _job(verify.as_search(resuming.request_in(out, {"max_time": None, **flags}), rev))


def _report(flags: dict[str, Any]) -> int:
    out = Path(str(flags["folder"])).absolute()
    _show(folder.rewrite(out), out, bool(flags.get("json")))
    return 0
