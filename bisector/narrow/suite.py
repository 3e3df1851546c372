"""Follows every benchmark that got worse, with one turn of the loop for as many as it explains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bisector.candidates.source import Source, like
from bisector.core.events import Surveyed
from bisector.core.records import BenchmarkChange, Metric, Verdict
from bisector.measure.measurer import Variant
from bisector.narrow import benchmark, stages
from bisector.narrow.account import Account
from bisector.narrow.findings import Findings, Step
from bisector.narrow.lean_first import real_sources
from bisector.narrow.narrowing import narrow
from bisector.narrow.survey import Surveyor
from bisector.narrow.task import Task


@dataclass(frozen=True)
class Blamed:
    """A culprit, as the search for the first of its benchmarks found it."""

    step: Step
    account: Account
    metric: Metric
    benchmarks: list[BenchmarkChange]


@dataclass
class Accounts:
    """The searches of one workload: one, unless it is a suite. No I/O."""

    searched: dict[Metric, Account] = field(default_factory=dict)
    # By a step's two sides: the benchmarks that it made worse and that needed no search.
    beside: dict[tuple[str, str], list[BenchmarkChange]] = field(default_factory=dict)

    def findings(self) -> dict[Metric, Findings]:
        return {m: account.findings(m.higher_is_better) for m, account in self.searched.items()}

    def main(self, findings: dict[Metric, Findings]) -> Metric:
        """The one that speaks for all: the first with a culprit, or else with any doubt."""
        return min(
            findings, key=lambda m: (not findings[m].steps, findings[m].verdict == "no_regression")
        )

    def verdict(self) -> Verdict:
        findings = self.findings()
        return findings[self.main(findings)].verdict if findings else "inconclusive"

    def culprits(self, findings: dict[Metric, Findings]) -> list[Blamed]:
        found: dict[tuple[str, str], Blamed] = {}
        for metric, step in ((m, step) for m in findings for step in findings[m].steps):
            blamed = found.setdefault(step.sides, Blamed(step, self.searched[metric], metric, []))
            blamed.benchmarks.append(BenchmarkChange(name=metric.name, change=step.change.change))
        searched = {metric.name for metric in findings}
        for sides, blamed in found.items():
            blamed.benchmarks.extend(
                one for one in self.beside.get(sides, ()) if one["name"] not in searched
            )
        return list(found.values())


def follow(task: Task, variant: Variant, source: Source, good: str, bad: str) -> Iterator[Accounts]:
    """Yields all that is known, each time that this grows."""
    journal, known = task.journal, Accounts()

    def search() -> Iterator[Accounts]:
        for account in narrow(task, variant, source, good, bad):
            if journal.reading() and account.root.found:
                known.searched[journal.metric] = account
                yield known

    yield from search()
    if not (journal.of(Surveyed) and (ends := _ends(task, known.searched[journal.metric]))):
        return
    ends.settle()
    while name := _lay_on_the_steps(ends, known):
        yield known
        with journal.judging(name):
            yield from search()
        ends.settle()  # with the duels that the search has added
    yield known


def _ends(task: Task, account: Account) -> Surveyor | None:
    """Those of the line that had the last word, really built."""
    if not (line := account.root.line):
        return None
    old, new = line.candidates[0], line.candidates[-1]
    source = real_sources(line)[0] if line.real else line.source
    if line.real:
        old, new = (like(end, source.candidate(end.rev)) for end in (old, new))
    if line.source.kind == "commit":
        old, new = benchmark.pin([old, new], line.benchmark)
    return Surveyor(task.about(line.project), source, (old, new), line.variant, line.backwards)


def _lay_on_the_steps(ends: Surveyor, known: Accounts) -> str | None:
    """Notes which known step made which benchmark worse, and gives the worst that is left."""
    survey, followed = ends.survey(), ends.followed
    parts = (part for account in known.searched.values() for part in account.parts())
    steps = list({part.step.sides: part.step for part in parts}.values())
    hits, losses, is_explained = survey.attributed(
        [followed.losses(_duels(ends, step)) for step in steps]
    )
    for step, hit, loss in zip(steps, hits, losses, strict=True):
        signs = followed.signs * (-1 if step.backwards else 1)
        known.beside[step.sides] = [
            BenchmarkChange(name=followed.names[at], change=math.expm1(signs[at] * loss[at]))
            for at in sorted(np.flatnonzero(hit & ~followed.is_minor), key=lambda at: -loss[at])
        ]
    left = survey.worse & ~is_explained & ~followed.is_minor
    left &= ~np.isin(followed.names, [metric.name for metric in known.searched])
    return (
        followed.names[np.argmax(np.where(left, survey.losses.typical, 0))] if left.any() else None
    )


def _duels(ends: Surveyor, step: Step) -> list[stages.Duel]:
    places = stages.places(
        ends.journal, step.stage, step.position - 1, step.position + len(step.among) - 1
    )
    return stages.duels(ends.journal, places, step.backwards)
