"""The benchmarks take too long for CI, so this checks only that their imports resolve."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
IMPORT_SCRIPT = """
import importlib, pkgutil
for module in pkgutil.walk_packages(["."]):
    if not module.name.endswith(("__main__", "avalanche_check")):  # Avalanche is not a dependency
        print(importlib.import_module(module.name).__name__)
"""


@pytest.mark.parametrize(("directory", "example"), [(".", "presets"), ("speed", "runtimes")])
def test_every_benchmark_module_imports(directory, example):
    command = [sys.executable, "-c", IMPORT_SCRIPT]
    process = subprocess.run(command, cwd=BENCHMARKS / directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert example in process.stdout.split()
