"""Two jobs that take turns, so that both meet the machine in the same moments.

The one that waits is stopped, with all its threads and children. That also lets both be at the one
path: only the one whose turn it is has its folder there.
"""

import math
import os
import random
import select
import struct
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bisector.measure.sharing import Contacts
from bisector.measure.tally import Patience, Tally, Turn
from bisector.runners.base import Finished, Job, Runner
from bisector.runners.family import Family
from bisector.runners.pausing import Guard, Pauser
from bisector.watch.memory import MemoryWatch

_SLICE = 0.01  # seconds
_CUT = 0.015  # seconds of a step at a time: more than a turn of short steps takes
_GATE = 'echo > "$0/up"; read -r _ < "$0/down"; "$@"; status=$?; echo > "$0/up"; exit $status'
_LOOKING = 0.05  # of a side's time, that may go to looking at its memory between its turns
_STALLED = "it made no progress, as when it waits for the other's lock or port"
_POLL = 0.05  # seconds between looks at a side that hasn't answered
_UNWATCHED = 0.5  # seconds before those begin, so that they disturb no ordinary turn


class Unpaired(Exception):
    """The pair was broken off, by the side with this index if by either."""

    def __init__(self, side: int | None, why: str) -> None:
        self.side = side
        super().__init__(why)


@dataclass(frozen=True)
class Side:
    """A job, whose paths hold only inside `placed()`."""

    job: Job
    placed: Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Terms:
    """What a pair is played under."""

    scratch: Path
    longest: float = math.inf  # seconds, of the runs so far
    follow: Callable[[Family], object] = lambda family: None  # told of each side's processes


class Player:
    """One side under way. `seconds` is the time that it has had the machine for."""

    def __init__(self, index: int, side: Side, folder: Path, guard: Guard) -> None:
        self.index, self.side, self.folder = index, side, folder
        self.seconds, self.turns, self.waits = 0.0, 0, 0
        self.step_seconds: float | None = None  # where that is known better than by its own clock
        self.family, self.contacts, self.patience = Family(), Contacts(), Patience()
        self.pauser, self.memory = Pauser(self.family, guard), MemoryWatch(self.family, False)
        self.ending: Future[Finished] = Future()
        self._next_look = 0.0
        folder.mkdir()
        for name in ("up", "down"):
            os.mkfifo(folder / name)
        self._up, self._down = (os.open(folder / name, os.O_RDWR) for name in ("up", "down"))
        self._stopped = os.open(folder / "stopped", os.O_WRONLY | os.O_CREAT, 0o644)
        self._stopped_for, self._stopped_at = 0.0, time.monotonic()

    def close(self) -> None:
        for descriptor in (self._up, self._down, self._stopped):
            os.close(descriptor)

    @property
    def done(self) -> Finished:
        return replace(self.ending.result(), seconds=self.seconds)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self.side.placed():
            began = time.monotonic()
            self._stopped_for += began - self._stopped_at
            os.pwrite(self._stopped, struct.pack("d", self._stopped_for), 0)
            self.pauser.resume()
            yield
            self._stopped_at = self.pauser.stop()
            self.seconds += self._stopped_at - began
            self._look()
        self.turns += 1

    def _look(self) -> None:
        """While both sides stand still, so that it costs neither any time."""
        if self.seconds >= self._next_look:
            began = time.thread_time()
            self.memory.look()
            self._next_look = self.seconds + (time.thread_time() - began) / _LOOKING
        if self.turns.bit_count() <= 1:  # ever more seldom
            self.contacts.look(self.family.members())

    def start_clock(self) -> None:
        self.seconds = self._next_look = 0.0

    def say(self, word: bytes) -> None:
        os.write(self._down, word)

    def has_spoken(self, within: float) -> bool:
        return bool(select.select([self._up], [], [], within)[0])

    def hear(self, within: float = math.inf) -> bytes:
        """Nothing if it computes for longer than that. A wait would go on while it is stopped, so
        it is sat out."""
        for _ in self._polls(self.has_spoken, min(within, _POLL)):
            if self.ending.done():
                raise Unpaired(self.index, f"exit status {self.ending.result().status}")
            if within < math.inf and not self.pauser.is_waiting():
                return b""
        return os.read(self._up, 100)

    def finish(self) -> None:
        for _ in self._polls(lambda seconds: bool(wait([self.ending], seconds).done), _POLL):
            pass
        self.ending.result()

    def _polls(self, has_happened: Callable[[float], bool], every: float) -> Iterator[None]:
        """Yields until it has. Raises Unpaired if it seems to wait for the stopped side."""
        self.patience.begin()
        began = last = time.monotonic()
        while not has_happened(every):
            yield
            now = time.monotonic()
            counts = now > began + _UNWATCHED and self.family.members()  # not an engine's time
            if counts and self.patience.runs_out(now - last, self.pauser.is_waiting()):
                raise Unpaired(self.index, _STALLED)
            last = now


def _uneven(seconds: float) -> float:
    """So as to keep step with nothing."""
    return seconds * random.uniform(0.8, 1.2)


def _pass_on(stop: threading.Event | None, cancel: threading.Event, _: object) -> None:
    if stop and stop.is_set():
        cancel.set()


@contextmanager
def _players(
    runner: Runner, sides: Sequence[Side], terms: Terms, gate: Callable[[Job, Path], Job]
) -> Iterator[list[tuple[Player, bytes]]]:
    """Each is started alone, and stopped once it has said that it is ready."""
    cancel, started = threading.Event(), list[tuple[Player, bytes]]()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=terms.scratch)))
        guard, pool = stack.enter_context(Guard()), stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(cancel.set)
        for index in random.sample(range(2), 2):
            player = Player(index, sides[index], folder / str(index), guard)
            stack.callback(player.close)
            terms.follow(player.family)
            if started:  # the first has nobody to wait for
                player.patience = started[0][0].patience
                player.patience.limit(terms.longest)
            job = player.side.job
            job = replace(
                gate(job, player.folder),
                timeout=job.timeout and 5 * job.timeout,  # its clock runs on while it waits
                cancel=cancel,
                tick=partial(_pass_on, job.cancel, cancel),
            )
            with player.turn():
                player.ending = pool.submit(runner.run, player.family.marked(job))
                started.append((player, player.hear()))
                if not player.family.members():
                    raise Unpaired(None, "the engine's processes can't be seen from this machine")
        yield sorted(started, key=lambda one: one[0].index)


def by_steps(
    runner: Runner, sides: Sequence[Side], terms: Terms, enough: float, may_cut: bool
) -> list[Player]:
    """For jobs that speak as workloads/site/_mxbisect_turns.py does. See Tally for `enough`.

    Cores differ in speed, so each turn begins on the one where the last ended. If nothing but the
    processor works on a step, we `may_cut` a long one into several turns.
    """

    def told(job: Job, folder: Path) -> Job:
        return replace(job, env={**job.env, "MXBISECT_TURNS": str(folder)})

    with _players(runner, sides, terms, told) as started:
        players = [player for player, _ in started]
        seconds, fewest, _, core = started[0][1].split()
        tally = Tally(float(seconds), int(fewest), enough, sum(one.seconds for one in players))
        while not tally.is_complete():
            due = [(player, True) for player in random.sample(players, 2)]
            while due:
                player, begins = due.pop(0)
                with player.turn():
                    if begins:
                        player.say(core)
                    said = player.hear(_uneven(_CUT) if may_cut else math.inf)
                if said:
                    *numbers, core = said.split()
                    tally.add(player.index, Turn(*map(float, numbers)))
                else:
                    due.append((player, False))
        for player in players:
            player.step_seconds = tally.step_seconds(player.index)
            player.memory.look()
            with player.turn():
                player.say(b"q")
                player.finish()
        return players


def by_slices(runner: Runner, sides: Sequence[Side], terms: Terms) -> list[Player]:
    """For any commands. Each one's `seconds` is then what it would have taken alone."""

    def gated(job: Job, folder: Path) -> Job:
        return replace(job, argv=["sh", "-c", _GATE, str(folder), *job.argv])

    with _players(runner, sides, terms, gated) as started:
        players = [player for player, _ in started]
        for player in (going := list(players)):
            player.start_clock()
            player.say(b"\n")
        while going:
            length = _uneven(_SLICE)
            for player in random.sample(going, len(going)):
                with player.turn():
                    is_over = player.has_spoken(length) or player.ending.done()
                    player.waits += not is_over and player.pauser.is_waiting()
                if is_over:
                    going.remove(player)
                    player.pauser.resume()  # its shells
                    player.ending.result()
                elif player.seconds > player.patience.most:
                    raise Unpaired(player.index, _STALLED)
        return players
