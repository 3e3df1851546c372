"""Headers and compiler wrappers under which old MXNet compiles, unchanged, with today's CUDA."""

from pathlib import Path

from packaging.version import Version

from bisector.projects.mxnet.facts import FACTS, covers

_SHIMS = Path(__file__).with_name("shims")


def bridge_files(ends: tuple[Version, Version], has_cudnn: bool) -> dict[str, str]:
    """By name. They are the same for a whole line, so that they can make no step on it."""
    era = next(row for row in FACTS["bridge"]["eras"] if covers(row, *ends))
    major, minor, patch = era["cudnn"].split(".")
    numbers = {"MAJOR": major, "MINOR": minor, "PATCHLEVEL": patch}
    headers = ["old_cuda.h", *["old_cudnn.h"] * has_cudnn, *era.get("headers", ())]
    lines = [f"#define MXBISECT_CUDNN_{part} {number}\n" for part, number in numbers.items()]
    lines += [f'#include "{name}"\n' for name in headers]
    wrapper = (_SHIMS / "compiler.sh").read_text("utf-8")
    files = {name: (_SHIMS / name).read_text("utf-8") for name in headers}
    return files | {"bridge.h": "".join(lines), "g++": wrapper, "nvcc": wrapper}
