"""Samples every thread of a run with perf, from the host, so that containers need no rights."""

import os
import re
import select
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bisector.builds import conda
from bisector.core.context import Context
from bisector.core.errors import Failure, UserError
from bisector.core.output import capture, first_error, result
from bisector.runners.base import Finished, Job
from bisector.runners.family import Family
from bisector.watch.symbols import Symbols

_PER_SECOND = 997  # a prime, so as not to keep step with any timer
_RECORD = ("record", "--event=cpu-clock:u", f"--freq={_PER_SECOND}", "--clockid=monotonic", "-N")
_GATE = 'until [ -e "$0" ]; do sleep 0.02; done; exec "$@"'
_PATIENCE = 10.0  # seconds for perf to attach
_SAMPLE = re.compile(r" *([\d.]+): +([0-9a-f]+) (.*) \((.*)\)$")
_MAPPING = re.compile(r"PERF_RECORD_MMAP.*\[0x(\w+)\(0x(\w+)\) @ (\w+).*\]: \S*x\S* (/[^/].*)$")
_NO_FILE = re.compile(r"/perf-\d+\.map$")


class NoSampler(UserError):
    """This machine doesn't let a process be sampled."""


def find_perf(context: Context, scratch: Path) -> str:
    """The machine's own if that works, or else conda-forge's."""
    perf = shutil.which("perf")
    if not perf or capture([perf, "version"]).returncode:  # Ubuntu's is for one kernel only
        try:
            pins = conda.resolve(context.cache, ["linux-perf"])
            perf = str(conda.install(context.cache, pins, "perf", context.progress) / "bin/perf")
        except Failure as error:
            raise NoSampler("perf is not installed, and conda-forge's can't be had.") from error
    tried = capture([perf, *_RECORD, "--output", scratch / "perf.data", "true"])
    if tried.returncode:
        raise NoSampler(
            f"This machine doesn't allow sampling ({first_error(tried.stdout)}). perf needs "
            "kernel.perf_event_paranoid at 2 or less, and in a container CAP_PERFMON."
        )
    return perf


def sample(
    perf: str, job: Job, execute: Callable[[Job], Finished], scratch: Path
) -> tuple[dict[str, float], int | None]:
    """Processor seconds by function; over the steady state and with its steps, if it has one."""
    gate, data, family = scratch / "sampling", scratch / "perf.data", Family()
    for path in (gate, data):
        path.unlink(missing_ok=True)
    recorders: list[subprocess.Popen[bytes]] = []
    began, (orders, ordering), (hearing, answers) = time.monotonic(), os.pipe(), os.pipe()
    os.write(ordering, b"enable\n")

    def attach(_: object) -> None:
        """The run waits at its gate until perf says that it is sampling."""
        if not recorders and (pids := [pid for pid in family.members() if _is_gate(pid, gate)]):
            argv = [perf, *_RECORD, "--output", str(data), "--pid", ",".join(map(str, pids))]
            argv += ["--delay=-1", f"--control=fd:{orders},{answers}"]
            recorders.append(
                subprocess.Popen(argv, stdout=log, stderr=log, pass_fds=(orders, answers))
            )
        elif select.select([hearing], [], [], 0)[0] or time.monotonic() - began > _PATIENCE:
            gate.touch()

    gated = replace(job, argv=["sh", "-c", _GATE, str(gate), *job.argv], tick=attach)
    with (scratch / "perf.log").open("wb") as log:
        try:
            done = execute(family.marked(gated))
        finally:
            for recorder in recorders:
                with suppress(subprocess.TimeoutExpired):
                    recorder.wait(2)
                recorder.terminate()
                recorder.wait()
            for descriptor in (orders, ordering, hearing, answers):
                os.close(descriptor)
    if not data.exists():
        why = (scratch / "perf.log").read_text(errors="replace") or "its processes can't be seen"
        raise NoSampler(f"The run could not be sampled: {first_error(why)}")
    start, stop, steps = result(done.output).get("steady") or (0, 0, 0)
    seconds = _read(perf, data, start, stop) if steps else {}
    return (seconds, int(steps)) if seconds else (_read(perf, data, 0, float("inf")), None)


def _is_gate(pid: int, gate: Path) -> bool:
    with suppress(OSError):
        return bytes(gate) in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def _read(perf: str, data: Path, start: float, stop: float) -> dict[str, float]:
    argv = [perf, "script", "--input", str(data), "--fields=time,ip,sym,dso", "--show-mmap-events"]
    counts, symbols = Counter[str](), Symbols()
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, errors="replace"
    ) as script:
        for line in script.stdout or ():
            if mapped := _MAPPING.search(line):
                symbols.map(mapped[4], *(int(number, 16) for number in mapped.groups()[:3]))
            elif (hit := _SAMPLE.match(line)) and start <= float(hit[1]) <= stop:
                address, name, file = int(hit[2], 16), hit[3], hit[4]
                if name == "[unknown]":
                    file = (symbols.owner(address) if _NO_FILE.search(file) else None) or file
                    name = symbols.near(file, address)
                counts[f"{name}\t{Path(file).name}"] += 1
    return {name: count / _PER_SECOND for name, count in counts.items()}
