"""Turns a candidate into a build, and a build into a run."""

import copy
import os
import random
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from bisector.candidates.source import Broken, Candidate, Install, Source
from bisector.core import locks
from bisector.core.context import Context
from bisector.core.errors import UserError
from bisector.core.events import Run, Unpatched
from bisector.core.inputs import NamedFiles
from bisector.core.journal import Journal
from bisector.core.output import first_error
from bisector.measure import agreement, borrowing, prepare
from bisector.measure.attempts import Attempts, Seen
from bisector.measure.clocks import Clocks
from bisector.measure.measurer import Arm, Probed, Trace, Variant
from bisector.measure.pairs import Pairs
from bisector.measure.shell import shell_argv
from bisector.measure.turns import Side, Unpaired
from bisector.measure.workload import Workload
from bisector.projects.base import Project
from bisector.runners.base import Execute, Finished, Job, Runner
from bisector.runners.local import LocalRunner

_FIRST_TIMEOUT = 3600.0
_MOST_PADDING = 4096  # bytes: a page


class ProcessMeasurer:
    """The real Measurer: each run is a process of the workload, under the source's runner."""

    def __init__(
        self,
        context: Context,
        journal: Journal,
        workload: Workload,
        project: Project,
        named: NamedFiles,
    ) -> None:
        self._context, self._journal, self._workload = context, journal, workload
        self._named = named
        self._attempts = Attempts(context, journal, workload, project.name)
        self._installs: dict[tuple[Source, Candidate], Install | Broken] = {}
        self._scratch = journal.work / "scratch"
        self._pairs = Pairs(self._attempts, self._scratch)
        self._clocks = Clocks(self._attempts, self._scratch / "clocks")
        self._whole: ProcessMeasurer | None = None  # from which this one was narrowed
        self._may_filter = True
        for name in ("data", "home", "scratch"):
            (journal.work / name).mkdir(parents=True, exist_ok=True)

    def close(self) -> None:
        """The journal removes the scratch files, since it knows which are ours."""

    def only(self, names: Sequence[str]) -> "ProcessMeasurer | None":
        whole, first = self._whole or self, self._journal.reading()
        if not (first and whole._may_filter):
            return None
        if not (workload := whole._workload.only(names, first.form)):
            return None
        narrowed = copy.copy(whole)
        narrowed._whole, narrowed._workload = whole, workload
        narrowed._attempts = replace(whole._attempts, workload=workload)
        return narrowed

    def measure(self, source: Source, candidate: Candidate, variant: Variant) -> Run:
        if not (whole := self._whole):
            return self._measure(source, candidate, variant)
        if not whole._may_filter:
            return whole.measure(source, candidate, variant)
        run = self._measure(source, candidate, variant)
        if run.status == "timed_out" or not (lost := set(self._workload.picked) - {*run.figures}):
            return run
        run = whole.measure(source, candidate, variant)
        if not lost.isdisjoint(run.figures):
            whole._may_filter = False
            self._journal.note("Each run has the whole suite, since the tool's filter didn't work.")
        return run

    def _measure(self, source: Source, candidate: Candidate, variant: Variant) -> Run:
        is_first = (source, candidate) not in self._installs
        install = self._ready(source, candidate)
        if isinstance(install, Broken):
            log = self._journal.log(candidate.log_name, "build", install.log)
            skipped = Run(candidate.rev, candidate.kind, "skipped", reason=install.reason)
            return msgspec.structs.replace(skipped, error=install.error, log=log)
        with source.placed(install), self._named.watched() if is_first else nullcontext():
            job = self._workload_job(source.runner, install, variant)
            job = replace(job, env={**job.env, **self._pairs.instead()})
            listening, lacks = self._clocks.listening(job), partial(source.is_lacking, candidate)
            run = self._attempts.attempt(
                source.runner, listening, candidate, install.package, lacks
            )
            if run.value:
                self._clocks.check(source.runner, job, run, variant.label)
        if run.status == "skipped" and source.adapt(candidate, self._journal.text(run.log)):
            del self._installs[source, candidate]
            return self._measure(source, candidate, variant)
        if run.status == "skipped" and install.moved and not self._whole:
            self._journal.note(
                "A worker's build didn't run on this machine, so it was built again here."
            )
            self.forget(source, candidate)
            return self.measure(source, candidate, variant)
        return run

    def takes_turns(self) -> bool:
        return self._pairs.are_sound()

    def measure_pair(self, source: Source, arms: Sequence[Arm]) -> list[Run]:
        sides, names = self._sides(source, arms), " and ".join(arm.candidate.name for arm in arms)
        self._context.progress.doing(f"Running {names} in turns")
        return self._pairs.measure(source, arms, sides)

    def bears_out(self, source: Source, arms: Sequence[Arm]) -> bool:
        sides = self._sides(source, arms)
        self._context.progress.doing("Holding the turns against whole runs")
        return self._pairs.bear_out(source, arms, sides)

    def _sides(self, source: Source, arms: Sequence[Arm]) -> list[Side]:
        sides = []
        for index, (candidate, variant) in enumerate(arms):
            if isinstance(install := self._ready(source, candidate), Broken):
                raise Unpaired(index, install.reason)
            with source.placed(install):
                job = self._workload_job(source.runner, install, variant)
            sides.append(Side(job, partial(source.placed, install)))
        return sides

    def forget(self, source: Source, candidate: Candidate) -> None:
        source.forget(candidate)
        self._installs.pop((source, candidate), None)

    def probe(
        self,
        source: Source,
        candidate: Candidate,
        variant: Variant,
        around: Callable[[Job, Execute], object],
    ) -> Probed:
        install, made = self._working(source, candidate), list[Seen]()

        def execute(job: Job) -> Finished:
            made.append(self._attempts.execute(source.runner, job))
            return made[-1].done

        with source.placed(install):
            around(self._workload_job(source.runner, install, variant), execute)
        reading = self._attempts.reading(made[0])
        figures = {name: reading.figures[name] for name in reading.metrics} if reading else {}
        return Probed(made[0].done, figures)

    def _working(self, source: Source, candidate: Candidate) -> Install:
        install = self._ready(source, candidate)
        if isinstance(install, Broken):
            raise UserError(f"{candidate.name} {install.reason}: {install.error}")
        return install

    def trace(self, source: Source, candidate: Candidate, variant: Variant) -> Trace:
        install, record = self._ready(source, candidate), self._scratch / "borrowed"
        if isinstance(install, Broken):
            return Trace(None)
        record.unlink(missing_ok=True)
        with source.placed(install):
            job = self._workload_job(source.runner, install, variant)
            job = replace(job, env={**job.env, "MXBISECT_BORROWED": str(record)})
            with borrowing.opened(install.working_copy, install.tree) as borrowed:
                seen = self._attempts.execute(source.runner, job)
            if install.tree:
                borrowed |= borrowing.imported(record, install.tree)
        return Trace(self._attempts.figure(seen), borrowed)

    def measure_outside(self, command: Candidate) -> Run:
        request, stop = self._context.request, self._context.out_of_time
        job = Job(shell_argv(command.rev), Path(request.cwd), request.env, cancel=stop)
        job = replace(job, timeout=self._timeout())
        return self._attempts.attempt(LocalRunner(), job, command)

    def _ready(self, source: Source, candidate: Candidate) -> Install | Broken:
        if (source, candidate) not in self._installs:
            self._context.check_time()
            if self._context.request.retry:
                source.forget(candidate)
            install = source.ready(candidate)
            for event in install.events:
                if self._journal.add_once(event) and isinstance(event, Unpatched):
                    self._context.progress.say(f"{event.patch} did not apply to {candidate.name}.")
            if isinstance(install, Install):
                with source.placed(install):
                    install = self._set_up(source.runner, install)
            self._installs[source, candidate] = install
        return self._installs[source, candidate]

    def _set_up(self, runner: Runner, install: Install) -> Install | Broken:
        """Fetch the data and compile the user's program, outside any measured run."""
        if command := self._context.request.prepare:
            job = self._job(runner, ["sh", "-c", command], install, Variant())
            with self._named.watched(once=True):
                prepare.once(self._context, self._journal, runner, job)
            prepare.link(self._context, self._journal, job.cwd)
        if argv := self._workload.compile(install, self._scratch):
            with locks.machine(measuring=False):
                done = runner.run(self._job(runner, argv, install, Variant()))
            if not done.ok:
                return Broken("the program did not compile", first_error(done.output), done.output)
        built_in, params = self._workload.built_in, self._context.request.param
        if self._context.gpu and built_in and built_in.checks_the_gpu(params):
            job = self._workload_job(runner, install, Variant())
            return agreement.with_the_cpu(self._journal, runner, job) or install
        return install

    def _timeout(self) -> float:
        """The user's, or else far longer than any run has needed."""
        seen = [run.seconds for run in self._journal.of(Run) if run.value]
        automatic = max(120.0, 30 * max(seen)) if seen else _FIRST_TIMEOUT
        return self._context.request.timeout or automatic

    def _workload_job(self, runner: Runner, install: Install, variant: Variant) -> Job:
        argv = self._workload.argv(install, variant, bool(self._context.gpu), self._scratch)
        return replace(self._job(runner, argv, install, variant), timeout=self._timeout())

    def _job(self, runner: Runner, argv: list[str], install: Install, variant: Variant) -> Job:
        context, work = self._context, self._journal.work
        job = self._workload.job(argv, install, variant, work)
        env, writes = dict(context.tuning), list(job.writes)
        # The size of the environment shifts the stack, and with it the speed; so it is never fixed.
        env["MXBISECT_PADDING"] = "x" * random.randrange(_MOST_PADDING)
        env["LC_NUMERIC"] = "C"
        if runner.name == "docker":
            env["HOME"] = str(work / "home")
        elif os.environ.get("LC_ALL"):  # which would overrule that
            env |= {"LANG": os.environ["LC_ALL"], "LC_ALL": ""}
        if install.tree and not install.package:
            env["MXBISECT_TREE"] = str(install.tree)
        if install.tree and install.working_copy:
            env["MXBISECT_WORKING_COPY"] = str(install.working_copy)
            twins = borrowing.redirected(
                {**os.environ, **job.env}, install.working_copy, install.tree
            )
            more = {name: [*job.prepend.get(name, ()), *twins[name]] for name in twins}
            job = replace(job, prepend={**job.prepend, **more})
        # A local run sees the user's own GPUs as it is.
        offered = context.offered if runner.name == "docker" else []
        gpus = ",".join(gpu.uuid for gpu in ([context.gpu] if context.gpu else offered))
        if gpus:  # compiling PTX takes minutes, so its result outlives the container
            kernels = context.cache.root / "kernels"
            kernels.mkdir(exist_ok=True)
            env |= {"CUDA_CACHE_PATH": str(kernels), "CUDA_CACHE_MAXSIZE": str(4 << 30)}
            writes.append(kernels)
        gpu, stop = gpus or None, context.out_of_time
        return replace(job, env={**env, **job.env}, writes=writes, gpu=gpu, cancel=stop)
