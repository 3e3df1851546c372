"""Profiles of two candidates, from runs of their own that are never judged."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisector.candidates.source import Candidate, Source
from bisector.core.cache import digest, remove
from bisector.core.evidence import Evidence, evidence
from bisector.measure.measurer import Variant
from bisector.narrow.task import Task
from bisector.profiles.native import Samples, compare_samples
from bisector.profiles.python import compare_profiles, operators_in
from bisector.watch.sampling import NoSampler

_IS_PYTHON = re.compile(r"\b(i?python[\d.]*|pytest|asv|pyperf)\b|\.(py|ipynb)\b")
_HIDES_THE_PROFILER = re.compile(
    r"PYTHONPATH=(?!\S*PYTHONPATH)\S*|\benv -i\b|python[\d.]* -\w*[EIS]"
)


def python(
    task: Task, source: Source, variant: Variant, pair: Sequence[Candidate], change: float
) -> list[Evidence]:
    """By operator and Python function; nothing if the workload isn't Python."""
    before, after = folders = [_profiled(task, source, variant, side) for side in pair]
    if any(list(folder.iterdir()) for folder in folders):
        sign = 1 if _slowness(task, change) > 1 else -1
        items = compare_profiles(before, after, task.project.terms, task.request.metric, sign)
        # Only a project with an engine is expected to have operators.
        return [
            item
            for item in items
            if task.project.wait or item["step"] != "operators" or item["status"] == "done"
        ]
    command = task.request.run or ""
    if not _IS_PYTHON.search(command or task.request.workload or ""):
        return []
    why = "No Python process ended normally, so there is no profile."
    if hiding := _HIDES_THE_PROFILER.search(command):
        why = f"`{hiding[0]}` in --run hides the profiler, which is loaded through PYTHONPATH."
        why += " Add to that variable instead: PYTHONPATH=FOLDER:$PYTHONPATH."
    return [evidence("functions", why, "skipped", "s")]


def operators(task: Task, pair: Sequence[Candidate]) -> list[str]:
    """All that ran when `python` last profiled these."""
    return sorted({name for side in pair for name in operators_in(_folder(task, side))})


def _folder(task: Task, candidate: Candidate) -> Path:
    return task.journal.work / "scratch" / f"profile-{digest(candidate)}"


def _profiled(task: Task, source: Source, variant: Variant, candidate: Candidate) -> Path:
    task.progress.doing(f"Profiling {candidate.name}")
    folder = _folder(task, candidate)
    remove(folder)
    folder.mkdir()
    profiled = replace(variant, env={"MXBISECT_PROFILE": str(folder)})
    task.journal.log(
        candidate.log_name, "profile", task.measurer.observe(source, candidate, profiled)
    )
    return folder


def native(
    task: Task, source: Source, variant: Variant, pair: Sequence[Candidate], change: float
) -> list[Evidence]:
    """By C and C++ function; nothing if the project has none."""
    if not source.is_native(pair[-1]):
        return []
    task.progress.doing("Sampling both sides")
    try:
        before, after = (Samples(*task.measurer.sample(source, side, variant)) for side in pair)
    except NoSampler as error:
        return [evidence("native", str(error), "skipped", "s")]
    return [compare_samples(before, after, _slowness(task, change))]


def _slowness(task: Task, change: float) -> float:
    """How many times longer the later side takes, from the change in the judged figure."""
    ratio = max(1 + change, 1e-9)
    return 1 / ratio if task.journal.metric.higher_is_better else ratio
