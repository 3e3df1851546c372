"""The GPUs as NVML sees them from the host. Any query may be refused, and then gives None."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pynvml

from bisector.core.errors import UserError


def ask(query: str, *args: object) -> Any:
    try:
        return getattr(pynvml, f"nvml{query}")(*args)
    except (pynvml.NVMLError, AttributeError):
        return None


@dataclass(frozen=True)
class Gpu:
    """One device, and the driver that runs it."""

    index: int  # among those that are visible
    uuid: str  # NVML and CUDA number the GPUs differently, so this is what names one
    model: str
    driver: str
    capability: str | None  # such as "8.6"


def named(gpus: Sequence[Gpu]) -> str:
    return "; ".join(f"gpu:{gpu.index}, {gpu.model}" for gpu in gpus)


def find_gpus() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves, in its order. Empty where there is no driver."""
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError, OSError):
        return []
    cards = [_devices_on(index) for index in range(ask("DeviceGetCount") or 0)]
    chosen = visible(cards, os.environ)
    return [replace(gpu, index=index) for index, gpu in enumerate(chosen)]


def _devices_on(index: int) -> list[Gpu]:
    """The card; or in MIG mode, where only they can compute, its instances."""
    if (card := ask("DeviceGetHandleByIndex", index)) is None:
        return []
    handles = [card]
    if (ask("DeviceGetMigMode", card) or [0])[0]:
        places = range(ask("DeviceGetMaxMigDeviceCount", card) or 0)
        handles = [ask("DeviceGetMigDeviceHandleByIndex", card, place) for place in places]
    capability = ".".join(map(str, ask("DeviceGetCudaComputeCapability", card) or ())) or None
    driver = ask("SystemGetDriverVersion") or ""
    return [
        Gpu(index, uuid, ask("DeviceGetName", handle) or "unknown GPU", driver, capability)
        for handle in handles
        if handle is not None and (uuid := ask("DeviceGetUUID", handle))
    ]


def visible(cards: list[list[Gpu]], env: Mapping[str, str]) -> list[Gpu]:
    """As CUDA reads the variable: numbers or the starts of UUIDs, up to the first that is wrong."""
    every = [gpu for card in cards for gpu in card]
    if (setting := env.get("CUDA_VISIBLE_DEVICES")) is None:
        return every
    chosen: list[Gpu] = []
    for name in map(str.strip, setting.split(",")):
        if not name.isdecimal():
            named = [gpu for gpu in every if name[4:] and gpu.uuid.startswith(name)]
        elif len({gpu.model for gpu in every if not gpu.uuid.startswith("MIG-")}) > 1 and (
            env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        ):
            raise UserError(
                f"CUDA_VISIBLE_DEVICES={setting} is ambiguous, since CUDA and NVML number unlike "
                "GPUs differently. Give a UUID from `nvidia-smi -L`, or set "
                "CUDA_DEVICE_ORDER=PCI_BUS_ID."
            )
        else:
            named = cards[int(name)][:1] if int(name) < len(cards) else []
        if len(named) != 1:
            break
        chosen += named
    return chosen


@dataclass
class GpuRun:
    """What the GPU did during one run."""

    model: str
    driver: str
    sm_mhz: int | None = None  # these five are the highest seen
    memory_mhz: int | None = None
    temperature: int | None = None
    utilisation: int | None = None
    peak_memory: int | None = None  # bytes on the device, above what was there before
    other_processes: list[int] = field(default_factory=list)  # that began or grew meanwhile
    thermal_slowdown: bool = False  # that began meanwhile
    used: bool | None = None  # None where NVML won't tell
    least_free: int | None = None  # bytes
