"""Watches the GPU through NVML for the length of a run."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
import pynvml

from bisector.core.gpus import Gpu, GpuRun, ask

_SAMPLE_SECONDS = 0.1
_LINGERING = 20  # samples for which the driver may still list a process that has ended
_THERMAL = 0x20 | 0x40  # the software and the hardware thermal slowdown
_MORE_MEMORY = 64 << 20  # bytes, and
_BUSIER = 10  # percentage points: a desktop wanders by less


class Watch:
    """Samples a GPU for the length of a `with` block. Only what begins or grows spoils the run.

    `is_ours(pid)` says whether a process of this machine belongs to the run; None if there is none.
    NVML's ids may be another namespace's, so they are trusted only once one of them is ours.
    """

    def __init__(self, gpu: Gpu, is_ours: Callable[[int], bool | None]) -> None:
        self.seen = GpuRun(gpu.model, gpu.driver)
        self._handle = ask("DeviceGetHandleByUUID", gpu.uuid)
        self._is_ours = is_ours
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._since = int(time.time() * 1e6)
        self._before, self._busy_before = self._processes() or {}, self._activity(0)
        self._memory_before, self._hot_before = self._memory(), self._is_hot()
        self._newcomers: dict[int, bool | None] = {}
        self._grown: set[int] = set()
        self._names = {pid: _name(pid) for pid in self._before}

    @property
    def spoiled(self) -> str | None:
        if self.seen.other_processes:
            others = ", ".join(self._names[pid] for pid in self.seen.other_processes)
            return f"another process was using the GPU: {others}"
        return "the GPU slowed down for heat" if self.seen.thermal_slowdown else None

    @property
    def standing(self) -> list[str]:
        """What was so before the run already, and so weighs on all candidates alike."""
        busy = [
            name for pid, name in self._names.items() if self._busy_before.get(pid, 0) > _BUSIER
        ]
        hot = ["The GPU was being slowed for heat before runs began."] if self._hot_before else []
        return [*hot, *(f"{name} was busy on the GPU before runs began." for name in busy)]

    def __enter__(self) -> "Watch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        trusted = any(self._newcomers.values())
        unknown = {p for p, ours in self._newcomers.items() if not trusted or ours is None}
        # The run has ended, so a process of unknown owner that stays wasn't its own.
        for _sample in range(_LINGERING):
            if unknown.isdisjoint(after := self._processes() or ()):
                break
            time.sleep(_SAMPLE_SECONDS)
        others = unknown.intersection(after)
        others |= {pid for pid, ours in self._newcomers.items() if trusted and ours is False}
        self.seen.other_processes = sorted(others | self._grown)
        if set(self._newcomers) - others or (self.seen.peak_memory and not self.spoiled):
            self.seen.used = True
        elif self._processes() is not None or self.seen.peak_memory == 0:
            self.seen.used = False

    def _watch(self) -> None:
        while self._handle is not None:
            self._sample()
            if self._stop.wait(_SAMPLE_SECONDS):
                return

    def _sample(self) -> None:
        rates = ask("DeviceGetUtilizationRates", self._handle)
        memory, before = self._memory(), self._memory_before
        readings = {
            "sm_mhz": ask("DeviceGetClockInfo", self._handle, pynvml.NVML_CLOCK_SM),
            "memory_mhz": ask("DeviceGetClockInfo", self._handle, pynvml.NVML_CLOCK_MEM),
            "temperature": ask("DeviceGetTemperature", self._handle, pynvml.NVML_TEMPERATURE_GPU),
            "utilisation": rates and rates.gpu,
            "peak_memory": None if memory is None or before is None else memory - before,
        }
        for name, value in readings.items():
            if value is not None:
                setattr(self.seen, name, max(value, getattr(self.seen, name) or 0))
        self.seen.thermal_slowdown |= self._is_hot() and not self._hot_before
        busy = self._activity(self._since)
        for pid, held in (self._processes() or {}).items():
            if pid in self._before:
                is_busier = busy.get(pid, 0) > self._busy_before.get(pid, 0) + _BUSIER
                if is_busier or held > self._before[pid] + _MORE_MEMORY:
                    self._grown.add(pid)
            elif pid not in self._newcomers:
                self._newcomers[pid], self._names[pid] = self._is_ours(pid), _name(pid)

    def _is_hot(self) -> bool:
        reasons = self._handle and ask("DeviceGetCurrentClocksEventReasons", self._handle)
        if reasons is None:
            reasons = self._handle and ask("DeviceGetCurrentClocksThrottleReasons", self._handle)
        return bool((reasons or 0) & _THERMAL)

    def _processes(self) -> dict[int, int] | None:
        """Each with the bytes that it holds, or 0 where NVML won't tell."""
        running = self._handle and ask("DeviceGetComputeRunningProcesses", self._handle)
        return None if running is None else {one.pid: one.usedGpuMemory or 0 for one in running}

    def _activity(self, microseconds: int) -> dict[int, int]:
        """The percentage of the GPU that each process has used since then."""
        samples = self._handle and ask("DeviceGetProcessUtilization", self._handle, microseconds)
        return {one.pid: one.smUtil for one in sorted(samples or (), key=lambda one: one.smUtil)}

    def _memory(self) -> int | None:
        memory = self._handle and ask("DeviceGetMemoryInfo", self._handle)
        return None if memory is None else int(memory.used)


def _name(pid: int) -> str:
    name = ask("SystemGetProcessName", pid)
    with suppress(psutil.Error):
        name = name or psutil.Process(pid).name()
    return f"{name or 'an unknown program'} (process {pid})"
