"""Whether a program stops its clock while its work is still queued. No I/O."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bisector.core.records import Metric

_LINE = re.compile(r"^(\d+)\t(\d+)\t([^\t\n]+)\t([^\t\n]+)\t(.+)\n", re.M)
_QUEUED = 0.3  # of the time between two readings of the clock, spent waiting for the queue
_ROUND_TRIP = 50_000  # nanoseconds: a wait for next to nothing takes less
_NOTICED = 10_000_000  # nanoseconds in all: less may be the scheduler's
_UNDERSTATED = 1.5  # more than one run differs from the next on a noisy machine
_SERIALISED = 2.5  # work that overlapped takes at most twice as long in turn, plus noise


@dataclass(frozen=True)
class Unwaited:
    """Where the clock is read with work queued, whose queue that is, and what waits for it."""

    owner: str
    statement: str
    where: str
    is_last: bool  # work is queued at the program's last reading too

    def understated(
        self, metrics: Iterable[Metric], plain: Mapping[str, float], waited: Mapping[str, float]
    ) -> list[Metric]:
        """A queue that stays as full throughout does no harm, so only a changed figure counts.

        A sound program may read its clock on the way, and the waits then slow it too.
        """
        limit, found = _UNDERSTATED if self.is_last else _SERIALISED, []
        for metric in metrics:
            if (old := plain.get(metric.name)) and (new := waited.get(metric.name)):
                found += [metric] * ((old / new if metric.higher_is_better else new / old) > limit)
        return found


def unwaited(record: str) -> Unwaited | None:
    """The place with the most work queued, from the lines of workloads/site/_mxbisect_clock.py."""
    every, late, is_last = Counter[str](), Counter[tuple[str, str, str]](), False
    for wait, since, owner, statement, where in _LINE.findall(record):
        every[where] += int(wait)
        if is_last := int(wait) > max(_ROUND_TRIP, _QUEUED * int(since)):
            late[owner, statement, where] += int(wait)
    for (owner, statement, where), total in late.most_common():
        if total > max(_NOTICED, every[where] / 2):
            return Unwaited(owner, statement, where, is_last)
    return None
