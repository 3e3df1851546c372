"""Which of the code that a lean build leaves unoptimised is busy after all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from bisector.candidates.source import Candidate
from bisector.candidates.standins import Lean
from bisector.measure.measurer import Variant
from bisector.narrow.profiling import BothSides
from bisector.narrow.task import Task
from bisector.runners.base import Execute, Finished, Job
from bisector.watch import sampling

_BUSY = 0.02  # of a run's time; optimised, such a part would take a tenth of that


def busy_parts(samples: Mapping[str, float], cold: Mapping[str, str], lasted: float) -> set[str]:
    """Against the time on the clock if that is less, since many threads may wait for one."""
    seconds = defaultdict[str, float](float)
    for key, time in samples.items():
        seconds[cold.get(key.partition("\t")[0], "")] += time
    whole = min(lasted, sum(samples.values()))
    return {part for part, time in seconds.items() if part and time > _BUSY * whole}


def sampled(
    task: Task, perf: str, source: Lean, variant: Variant, ends: Sequence[Candidate]
) -> set[str]:
    """The parts that are busy at either end."""
    sides = BothSides(task, source, variant, (ends[0], ends[-1]), 0.0)
    contained, only_steps = source.runner.name == "docker", sides.is_about_steps

    def look(job: Job, execute: Execute, folder: Path) -> tuple[dict[str, float], float]:
        made = list[Finished]()

        def noted(job: Job) -> Finished:
            made.append(execute(job))
            return made[-1]

        found = sampling.samples_of(perf, job, noted, folder, contained, only_steps, mangled=True)
        steady = sampling.steady_state(made[0].output) if only_steps else None
        return found.seconds, steady[1] - steady[0] if steady else made[0].seconds

    looked = zip(sides.pair, sides.each("samples", look), strict=True)
    return {
        part
        for end, (samples, lasted) in looked
        for part in busy_parts(samples, source.cold_functions(end), lasted)
    }
