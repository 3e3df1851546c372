"""A Measurer that starts no process, for fast tests of what is done with its runs."""

import random
from contextlib import closing, contextmanager

from packaging.version import Version

from bisector.builds.toolchain import Toolchain
from bisector.candidates.releases import Releases
from bisector.candidates.source import Install
from bisector.core.cache import Cache
from bisector.core.context import Context
from bisector.core.events import FirstReading, Run
from bisector.core.journal import Journal
from bisector.core.progress import Progress
from bisector.core.records import Metric
from bisector.core.request import Request
from bisector.history.repository import Origin
from bisector.measure.measurer import Trace
from bisector.narrow.task import Task
from bisector.projects.git import GitProject
from bisector.runners.choice import RunnerChoice


class FakeMeasurer:
    """`speed(rev)` is a candidate's throughput, or None if it is broken; for a suite, a table of
    them. Runs vary by 0.5%."""

    def __init__(self, journal, speed):
        self.journal, self.speed, self.chance = journal, speed, random.Random(0)

    def measure(self, source, candidate, variant):
        if (speed := self.speed(candidate.rev)) is None:
            log = self.journal.log(candidate.log_name, "build", "broken")
            return Run(candidate.rev, candidate.kind, "skipped", reason="did not build", log=log)
        speeds = speed if isinstance(speed, dict) else {"throughput": speed}
        figures = {name: value * self.chance.gauss(1, 0.005) for name, value in speeds.items()}
        if not self.journal.reading():
            metrics, choices = (
                [Metric(n, "", True) for n in speeds],
                list(speeds) * (len(speeds) > 1),
            )
            self.journal.add(FirstReading(None, metrics, False, "", "", 1, choices=choices))
        value = figures.get(self.journal.chosen) or next(iter(figures.values()))
        return Run(candidate.rev, candidate.kind, "measured", value, figures, seconds=1.0)

    def only(self, names):
        return None

    def takes_turns(self):
        return False

    def trace(self, source, candidate, variant):
        return Trace(
            self.measure(source, candidate, variant).value
            if candidate.spoiled_but is None
            else None
        )

    def forget(self, source, candidate):
        pass


class FakeReleases(Releases):
    """These versions, with no index behind them."""

    def __init__(self, context, *versions):
        super().__init__(context, RunnerChoice(None), "fake", list(map(Version, versions)))

    def listed(self):
        return list(map(Version, self.revs))

    def _toolchain(self, version):
        return Toolchain()

    def group(self, candidate):
        return candidate.rev

    def is_built(self, candidate):
        return False

    def ready(self, candidate):
        return Install()

    def describe(self):
        return {}


@contextmanager
def fake_task(folder, repo, speed, kind=GitProject, **options):
    """A task on a real repository, whose runs come from `speed`."""
    request, progress = Request(runner="local", **options), Progress()
    with closing(Cache(folder / "cache")) as cache, closing(Journal(folder, progress)) as journal:
        project = kind(Context(request, cache, progress), Origin(str(repo.path), cache, progress))
        yield Task(request, project, FakeMeasurer(journal, speed), journal, progress)
