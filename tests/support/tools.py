"""The benchmark tools that a machine may lack."""

import shutil
import subprocess

import pytest

OPTIONAL = "hyperfine", "go", "rustc", "cargo", "/usr/bin/time"


def skip_without(program):
    """g++ is asked for in order to build with Google Benchmark, so it must have that library."""
    if program == "g++":
        header = b"#include <benchmark/benchmark.h>"
        if subprocess.run(
            ["g++", "-E", "-xc++", "-"], input=header, capture_output=True
        ).returncode:
            pytest.skip("Google Benchmark is not installed")
    elif program in OPTIONAL and not shutil.which(program):
        pytest.skip(f"{program} is not installed")
