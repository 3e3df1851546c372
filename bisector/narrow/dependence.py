"""Whether the runs depend on the candidates at all."""

import math
import statistics
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from bisector.candidates.source import Candidate
from bisector.core.cache import digest
from bisector.core.events import Built
from bisector.narrow import benchmark
from bisector.narrow.clearing import Clearing
from bisector.narrow.stage import Stage
from bisector.narrow.task import EndFails
from bisector.report.figures import percent

_SAME = math.log(1.25)  # a spoiled run's figure counts as unmoved within this, or the usual range
_RUNS_A_BUILD = 3
_RUNS_FOR_A_PAIR = 120


class DependenceChecks(Clearing):
    """These make a few runs of their own, and a build if both ends were built by --build."""

    def checks(self) -> list[Callable[[], str | None]]:
        for_commits = [self._borrowed, self._other_benchmark] if self.bad.kind == "commit" else []
        return [*for_commits, self._independent, self._last_build_serves]

    def _level(self, candidate: Candidate) -> float | None:
        value = self.task.measurer.trace(self.source, candidate, self.variant).value
        return math.log(value) if value else None

    def _gives_its_figure(self, spoiled_but: tuple[str, ...]) -> bool:
        level = self._level(replace(self.bad, spoiled_but=spoiled_but))
        return level is not None and min(self.levels) - _SAME < level < max(self.levels) + _SAME

    def _borrowed(self) -> str | None:
        """Twice, since an editor or an indexer may open a file just then."""
        if self.is_built_in:
            return None
        repo = self.task.project.repo
        same = {entry.path for entry in repo.entries(self.bad.rev)} - set(
            repo.changed_paths(self.bad.rev, self.good.rev)
        )
        for end in (self.good, self.bad):
            used = self.task.measurer.trace(self.source, end, self.variant).borrowed
            own = [path for path in used if path not in same and not benchmark.is_benchmark(path)]
            if own and own[0] in self.task.measurer.trace(self.source, end, self.variant).borrowed:
                return (
                    f"The runs don't measure the commits: on {end.name} they read {used[own[0]]}, "
                    f"and not that commit's own {own[0]}. Make the command use the checkout that "
                    "it starts in, by a relative path or by PYTHONPATH."
                )
        return None

    def _other_benchmark(self) -> str | None:
        """Do the ends differ with one version of what --run names, where none was tried yet?"""
        ends, old, new = [self.good, self.bad], self.good.rev, self.bad.rev
        changed = set(self.task.project.repo.changed_paths(new, old))
        changed.difference_update(benchmark.changing(self.task, old, new))
        if not (
            files := [path for path in benchmark.named(self.task, old, new) if path in changed]
        ):
            return None
        names = benchmark.listed(files)
        self.journal.note(f"{names}, which --run names, differs between the ends.")
        both = (*self.bad.pinned, *benchmark.version_at(self.task, new, files))
        if self._differ(f"The ends with one version of {names}", benchmark.pin(ends, both)):
            return (
                f"With the bad end's {names} on both ends, they do differ: a change to that "
                "file hides it. To search, give --run one copy of it by its absolute path."
            )
        return None

    def _differ(self, title: str, pair: list[Candidate]) -> bool:
        faster = self.request.find == "fix"
        with suppress(EndFails):
            return bool(
                Stage(self.task, self.source, title, pair, self.variant, faster, _RUNS_FOR_A_PAIR)
                .run()
                .steps
            )
        return False

    def _independent(self) -> str | None:
        if self.is_built_in or not self._gives_its_figure(()):
            return None
        return (
            f"The runs don't depend on the candidate: with every file of {self.bad.name} spoiled, "
            "the workload gives the same figure. It uses something else, such as your working copy "
            "or an installed version."
        )

    def _last_build_serves(self) -> str | None:
        """Build one end again, and see whether the *other* end's figure follows."""
        if not self.request.build or self.source.runner.name != "local":
            return None  # a container's build can write nowhere but in its tree
        cache = self.source.context.cache
        groups = [self.source.group(end) for end in (self.good, self.bad)]
        known = f"sound-{digest(groups, self.request.run, self.request.workload)}"
        if cache.remembered(known):
            return None
        built = [event.rev for event in self.journal.of(Built)]
        ends = [self.bad, self.good] if built[-1:] == [self.good.rev] else [self.good, self.bad]
        usual = self.levels[1:]  # the first run came before the other end was built
        margin = max(self.request.min_change, _range(usual))
        first = self._after_building(ends[0], ends[1])
        if built[-1:] != [ends[1].rev] or abs(first - statistics.median(usual)) > margin:
            gaps = [first - self._after_building(ends[1], ends[1])]
            if abs(gaps[0]) > margin:  # once more, since the machine may have drifted meanwhile
                gaps.append(self._after_building(ends[0], ends[1]) - first + gaps[0])
            if len(gaps) == 2 and gaps[0] * gaps[1] > 0 and abs(gaps[1]) > margin:
                return (
                    f"The last build serves every run: the figure of {ends[1].name} moves by "
                    f"{percent(math.expm1(abs(gaps[0])))} once {ends[0].name} has been built. "
                    "--build installs or writes outside its checkout; make it keep all inside."
                )
        cache.remember(known, ["yes"])
        return None

    def _after_building(self, built: Candidate, run: Candidate) -> float:
        again = replace(built, rebuild=uuid.uuid4().hex)
        self.source.ready(again)
        self.source.forget(again)
        levels = [level for _ in range(_RUNS_A_BUILD) if (level := self._level(run)) is not None]
        return statistics.median(levels or self.levels)


def _range(levels: list[float]) -> float:
    """From the tenth of the runs to nine tenths, which leaves out stalls."""
    cuts = statistics.quantiles(levels, n=10, method="inclusive") if levels[1:] else [0.0]
    return cuts[-1] - cuts[0]
