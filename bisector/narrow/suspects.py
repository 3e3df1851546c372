"""The `suspects` shortcut: profile the ends, and weigh each commit by how its diff meets that."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from bisector.candidates.source import Candidate, Source
from bisector.core.cache import digest
from bisector.core.errors import Failure, UserError
from bisector.core.events import Explained, Run
from bisector.core.evidence import Evidence, Row, evidence
from bisector.history import diffs
from bisector.measure.measurer import Variant
from bisector.narrow import profiling, smaller
from bisector.narrow.profiling import BothSides
from bisector.narrow.task import Task
from bisector.profiles import clues
from bisector.profiles.clues import Clue
from bisector.strategy import Costs

_FEWEST = 8  # builds in a line: among fewer, a good guess saves next to nothing
_DEARER = 2  # times a run, that a build must cost for two profiles to pay,
_LEAST_SECONDS = 0.5  # and this much
_LIBRARY_ONLY = 0.01  # the weight left to a Python commit once the library is known to be the cause
_LISTED = 10


def _are_dear(costs: Costs) -> bool:
    return costs.build_seconds > max(_LEAST_SECONDS, _DEARER * costs.run_seconds)


def _is_long(source: Source, line: Sequence[Candidate]) -> bool:
    return len(set(map(source.group, line))) >= _FEWEST


def _profiles(sides: BothSides) -> list[Evidence]:
    """Each on its own: an old end may have no profiler, and yet be sampled."""
    items: list[Evidence] = []
    with suppress(UserError):
        if not sides.is_memory:
            items += profiling.python(sides)
        elif sides.task.project.wait:  # only for the operators that run, which `lean` needs
            profiling.python(sides)
    for look in (
        [profiling.allocations] if sides.is_memory else [profiling.native, profiling.kernels]
    ):
        with suppress(UserError):
            items += look(sides)
    return items


@dataclass
class Suspects:
    """Knows what got slower between two ends, once `learn` has been called."""

    task: Task
    variant: Variant
    found: list[Clue] | None = None
    operators: list[str] = field(default_factory=list)  # all that the workload was seen to use
    follows_library: bool = False

    def learn(self, source: Source, ends: Sequence[Candidate], change: float) -> None:
        """What is learnt is kept, so that a second search takes the same way through the cache."""
        request, cache = self.task.request, source.context.cache
        workload = (
            request.workload,
            request.run,
            request.args,
            request.param,
            self.task.journal.metric.name,
        )
        name = f"clues-{digest([end.rev for end in ends], workload, self.variant)}"
        if (known := cache.remembered(name)) is None:
            values = [
                r.value for r in self.task.journal.of(Run) if r.rev == ends[0].rev and r.value
            ]
            value = statistics.median(values) if values else None
            sides = BothSides(self.task, source, self.variant, (ends[0], ends[-1]), change, value)
            found = clues.clues(_profiles(sides), self.task.project.terms)
            known = [*(f"{c.name}\t{c.file}" for c in found), *profiling.operators(sides)]
            if found:  # what failed today may work the next time
                cache.remember(name, known)
        self.found = [Clue(*line.split("\t")) for line in known if "\t" in line]
        self.operators = [line for line in known if "\t" not in line]

    def weights(
        self,
        source: Source,
        line: Sequence[Candidate],
        low: int,
        high: int,
        change: float,
        costs: Costs,
    ) -> list[float] | None:
        """For the line's candidates from `low` to `high`, which differ by `change`: by a search at
        a smaller size, or else by their diffs. The others get none."""
        if "suspects" not in self.task.request.shortcuts:
            return None
        part = line[low : high + 1]
        found = self._by_diffs(source, part, costs, change)
        if size := smaller.size_to_try(self.task, source, self.variant, costs):
            found = smaller.weights(self.task, source, part, size, change, found) or found
        return found and [*[0.0] * (low + 1), *found[1:], *[0.0] * (len(line) - high - 1)]

    def _by_diffs(
        self, source: Source, line: Sequence[Candidate], costs: Costs, change: float
    ) -> list[float] | None:
        """The report is told which were suspected, and why."""
        pays = _are_dear(costs) or self.found is not None  # `lean` may have made the profiles
        if not (pays and _is_long(source, line)):
            return None
        if self.found is None:
            self.learn(source, (line[0], line[-1]), change)
        if not (found := self.found):
            return None
        meets = {at: clues.meeting(found, diff) for at, diff in self._diffs(source, line)}
        weights = clues.weigh(found, meets)
        for at in weights if self.follows_library else ():
            if source.group(line[at]) == source.group(line[at - 1]):
                weights[at] *= _LIBRARY_ONLY
        order = sorted((at for at in weights if weights[at]), key=lambda at: -weights[at])
        if order:
            self._explain(found, [(line[at], meets[at]) for at in order], len(meets))
        return [weights.get(at, 0.0) for at in range(len(line))]

    def beside(
        self,
        source: Source,
        line: Sequence[Candidate],
        low: int,
        high: int,
        step: int,
        costs: Costs,
    ) -> list[float] | None:
        """For what wins back the step at that position: those from `low` to `high` that touch its
        files."""
        part = line[low : high + 1]
        is_wanted = "suspects" in self.task.request.shortcuts
        if not (is_wanted and _are_dear(costs) and _is_long(source, part)):
            return None
        of_the_step = self._diffs(source, line[step - 1 : step + 1])
        own = {path for _, diff in of_the_step for path in diffs.files(diff)}
        shared = {low + at: own & diffs.files(diff) for at, diff in self._diffs(source, part)}
        touches = Counter(chain(*shared.values()))
        return [sum(1 / touches[path] for path in shared.get(at, ())) for at in range(len(line))]

    def _diffs(self, source: Source, line: Sequence[Candidate]) -> Iterator[tuple[int, str]]:
        """By position, from the second candidate on."""
        self.task.progress.doing("Reading the commits' diffs")
        submodules = self.task.project.submodules
        for at, one in enumerate(line[1:], 1):
            with suppress(Failure):  # a partial clone may lack the files
                if one.parent and one.blame:
                    yield at, diffs.with_submodules(submodules, one.parent, one.blame, source.heeds)

    def _explain(
        self, found: list[Clue], suspected: list[tuple[Candidate, list[int]]], among: int
    ) -> None:
        rows = []
        for candidate, meets in suspected[:_LISTED]:
            named = [clue.name for clue, how in zip(found, meets, strict=True) if how == 2]
            why = (
                f"its diff has {', '.join(named)}" if named else "it touches a file that got slower"
            )
            rows.append(Row(name=str(candidate.blame)[:10], before=None, after=why))
        summary = (
            "Shortcut `suspects`: the profiles point at "
            f"{', '.join(c.name for c in found)}. "
            f"The {len(suspected)} of {among} commits that touch that code were tried first. This "
            "chose the order only."
        )
        self.task.journal.add_once(
            Explained(None, "suspects", [evidence("suspects", summary, rows=rows)])
        )
