"""Tells whoever waits for a `check` how long it is likely to take."""

from bisector.commands.plan import Plan
from bisector.core.cache import digest
from bisector.core.events import Built, Event, Run
from bisector.core.journal import Journal
from bisector.report.figures import duration

_FEW, _MANY = 12, 80  # runs that clear a branch, on a quiet machine and on a busy one


class Forecast:
    """A listener of the journal. It begins from the last check's times, which the cache keeps."""

    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._context, self._journal = plan.context, journal
        request = plan.context.request
        self._key = (
            f"times-{digest(request.repo, request.package, request.build, plan.workload.title)}"
        )
        self._builds = sum(not plan.source.is_built(end) for end in plan.candidates())
        self._build, self._run = map(float, plan.context.cache.remembered(self._key) or (0, 0))
        self._is_timed = False

    def begin(self) -> None:
        if self._run:
            self._say("Going by the last check", self._builds)
        else:
            self._context.progress.say(
                f"Expect it to take as long as {_FEW} to {_MANY} runs of the benchmark, once both "
                "ends are built. The first run is being timed."
            )

    def __call__(self, event: Event) -> None:
        if self._is_timed or not (isinstance(event, Run) and event.value):
            return
        builds, expected = [built.seconds for built in self._journal.of(Built)], self._run
        self._is_timed, self._run, self._build = True, event.seconds, max(builds or [self._build])
        self._context.cache.remember(self._key, [str(self._build), str(self._run)])
        if not expected / 2 < self._run < expected * 2:
            self._say("Going by the first run", max(0, self._builds - len(builds)))

    def _say(self, basis: str, builds: int) -> None:
        limit = self._context.request.max_time
        few, many = (max(1, builds * self._build + runs * self._run) for runs in (_FEW, _MANY))
        text = f"{basis}, expect about {duration(few)}, or {duration(many)} on a busy machine."
        if limit and limit < many:
            text += f" --max-time ends it after {duration(limit)}."
        self._context.progress.say(text)
