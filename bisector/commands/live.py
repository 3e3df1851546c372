"""Keeps the reports current while a search runs, and says the answer as soon as there is one."""

import math
import time
from collections.abc import Callable

from bisector.core.events import Concluded, Event, Explained
from bisector.core.journal import Journal
from bisector.core.progress import Progress
from bisector.report import redact, units, wording
from bisector.report.phrase import flat
from bisector.report.shape import Report

_SPARED = 20  # times what the last rewrite took: news of no weight waits for this long


class Live:
    """A listener of the journal. `publish(journal, running)` writes the reports."""

    def __init__(
        self, journal: Journal, progress: Progress, publish: Callable[[Journal, bool], Report]
    ) -> None:
        self._journal, self._progress, self._publish = journal, progress, publish
        self._named: dict[str, bool] = {}  # with whether each was provisional
        self._shape: object = []
        self._due = -math.inf

    def __call__(self, event: Event) -> None:
        if isinstance(event, Concluded):
            shape = [(part["kind"], part["last"]) for part in event.account if part["last"]]
            shape += [("culprit", one.first_bad) for one in event.culprits if one.provisional]
            is_news, self._shape = shape != self._shape, shape
            if is_news or time.monotonic() > self._due or (event.finished and event.culprits):
                self._announce(self._rewrite())
        elif isinstance(event, Explained) and event.items:
            self._rewrite()

    def _rewrite(self) -> Report:
        began = time.monotonic()
        report = self._publish(self._journal, True)
        self._due = time.monotonic() + _SPARED * (time.monotonic() - began)
        return report

    def _announce(self, report: Report) -> None:
        report = units.readable(redact.for_terminal(report))
        blamed = {culprit["first_bad"]: culprit for culprit in report["culprits"]}
        for rev in self._named.keys() - blamed.keys():
            self._progress.say(f"Taken back: later runs don't support blaming {rev[:10]}.")
        for rev in (rev for rev in blamed if rev not in self._named):
            self._progress.say(f"Found: {flat(wording.finding(report, blamed[rev]))}")
            self._progress.say(
                f"  It is in {self._journal.out / 'report.md'}, as is all that follows."
            )
        named = {rev: bool(culprit.get("provisional")) for rev, culprit in blamed.items()}
        for rev in (rev for rev in named if self._named.get(rev) and not named[rev]):
            self._progress.say(f"Confirmed: {flat(wording.finding(report, blamed[rev]))}")
        self._named = named
