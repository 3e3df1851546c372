"""Old kernels on a new GPU may compute nonsense, and quickly. Such a build must not be timed."""

from dataclasses import replace

from bisector.candidates.source import Broken
from bisector.core import locks, output
from bisector.core.journal import Journal
from bisector.runners.base import Job, Runner

_WHY_NOT = {
    "random": "they are random",
    "float16": "float16 is too coarse",
    "cpu": "the workload fails on the CPU",
}


def with_the_cpu(journal: Journal, runner: Runner, job: Job) -> Broken | None:
    """Has a built-in workload's job compare its outputs on the two devices."""
    with locks.machine(measuring=True):  # it would spoil another search's runs on the GPU
        done = runner.run(replace(job, argv=[*job.argv, "--check"]))
    found = output.result(done.output)
    status = found.get("status")
    if status == "different":
        error = (
            f"its outputs differ from the CPU's by {found['distance']:.0%} of their size "
            "(`--param check=no` times it regardless)"
        )
        return Broken("computes wrongly on the GPU", error, done.output)
    # If it fails on the GPU, so will the run itself, which says how.
    if status not in ("same", "gpu") and not (job.cancel and job.cancel.is_set()):
        why = _WHY_NOT.get(str(status), "the check did not finish")
        journal.note(f"Some builds' outputs on the GPU weren't checked against the CPU's: {why}.")
    return None
