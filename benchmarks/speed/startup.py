"""Commands whose time is dominated by start-up."""

import subprocess
import sys
from pathlib import Path

import synthetic_inputs
from ruamel.yaml import YAML
from timing import DERMCIL, BenchmarkInputs, BenchmarkResult, run_process

_IMPORTS = "import numpy, h5py, pandas; from sklearn.model_selection import StratifiedGroupKFold"
_IMPORT_COMMAND = (sys.executable, "-c", _IMPORTS)


def _create_workspace(directory: Path) -> None:
    """Create a workspace with one small pair, and run all its stages."""
    run_process(*DERMCIL, "init", directory)
    source = synthetic_inputs.generate_embeddings(directory / "noise-blobs.npz", 140)
    run_process(*DERMCIL, "configure", source.name, cwd=directory)
    yaml = YAML()
    params = yaml.load(directory / "params.yaml")
    params.update(split="holdout", baselines=["slda"], tasks={"blobs": "a,b/c,d/e,f,g"})
    yaml.dump(params, directory / "params.yaml")
    run_process("dvc", "repro", cwd=directory)


def run_benchmark(inputs: BenchmarkInputs) -> BenchmarkResult:
    """Time three commands, each with a baseline that does only the unavoidable work."""
    directory, repeats = inputs.temporary_directory / "workspace", 1 if inputs.tiny else 3
    _create_workspace(directory)
    evaluate = ["evaluate", str(inputs.cache.absolute()), "--classifier", "nmc"]
    evaluate += ["-o", str(inputs.temporary_directory / "metrics.json")]
    commands = {
        "`dermcil evaluate --classifier nmc`": (*DERMCIL, *evaluate),
        "`dermcil --help`": (*DERMCIL, "--help"),
        "`dvc repro` with all stages up to date": ("dvc", "repro"),
    }
    baselines = {
        "importing NumPy, h5py, pandas and scikit-learn's splitter": _IMPORT_COMMAND,
        "`dvc --version`": ("dvc", "--version"),
        "`dvc status`": ("dvc", "status"),
    }
    result = BenchmarkResult(
        "Start-up time",
        f"Seconds per process, the minimum of {repeats} runs. `evaluate` runs five folds on "
        "`--cache`. The DVC workspace has one pair, imported from an embedding file.",
        ["command", "seconds", "baseline", "seconds", "ratio"],
    )
    for title, baseline in zip(commands, baselines, strict=True):
        pair = commands[title], baselines[baseline]
        runs = [[run_process(*argv, cwd=directory)[0] for argv in pair] for _ in range(repeats)]
        seconds, baseline_seconds = map(min, zip(*runs, strict=True))
        cells = [title, f"{seconds:.2f}", baseline, f"{baseline_seconds:.2f}"]
        result.rows.append([*cells, f"{seconds / baseline_seconds:.2f}×"])
    argv = [sys.executable, "-X", "importtime", *DERMCIL[1:], *evaluate]
    lines = subprocess.run(argv, capture_output=True, text=True, check=True).stderr.splitlines()
    has_torch = "torch" in {line.rpartition("|")[2].strip() for line in lines}
    result.summary = f"This `evaluate` {'imports' if has_torch else 'does not import'} torch."
    return result
