"""`dvc repro` of one pair, in this environment and in an earlier release's."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML
from timing import BenchmarkInputs, BenchmarkResult, measure_time

# Put on PATH as `dermcil`. It appends each command's time and arguments to a file.
TIMER = """#!/bin/bash
TIMEFORMAT="%R $*"
{{ time {executable} "$@" 2>&3; }} 3>&2 2>>{log}
"""


def run_pipeline(
    environment: Path, source: Path, directory: Path, overrides: dict[str, object]
) -> tuple[pd.Series, pd.Series]:
    """Run a new workspace in `directory`; return its seconds by stage, and its metrics."""
    (timer := directory / "dermcil").parent.mkdir()
    paths = {"executable": environment / "bin/dermcil", "log": directory / "times"}
    timer.write_text(TIMER.format(**{key: shlex.quote(str(path)) for key, path in paths.items()}))
    timer.chmod(0o700)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["PATH"] = f"{directory}:{environment / 'bin'}:{variables['PATH']}"
    (workspace := directory / "workspace").mkdir()

    def run_command(*command: object) -> float:
        """Return the CPU seconds of `command` and its child processes."""
        start, argv = sum(os.times()[2:4]), list(map(str, command))
        subprocess.run(argv, cwd=workspace, env=variables, stdout=subprocess.DEVNULL, check=True)
        return sum(os.times()[2:4]) - start

    run_command("dermcil", "init", ".")
    run_command("dermcil", "configure", source)
    YAML().dump(YAML().load(workspace / "params.yaml") | overrides, workspace / "params.yaml")
    paths["log"].unlink()
    total, cpu_seconds = measure_time(lambda: run_command("dvc", "repro"))
    lines = map(str.split, paths["log"].read_text().splitlines())
    seconds = {stage: float(elapsed) for elapsed, _, stage, *_ in lines}
    seconds |= {"DVC": total - sum(seconds.values()), "total": total, "CPU time": cpu_seconds}
    [rows] = json.loads((workspace / "reports/rows.json").read_bytes()).values()
    return pd.Series(seconds), pd.json_normalize(rows).iloc[0].astype(float)


def run_benchmark(inputs: BenchmarkInputs) -> BenchmarkResult:
    """Run the rows of the earlier release's params.yaml in both, and compare the metrics."""
    old, new = (inputs.temporary_directory / name for name in ("old", "new"))
    source = inputs.embeddings.absolute()
    old_seconds, old_rows = run_pipeline(inputs.released.absolute(), source, old, {})
    params = YAML().load(old / "workspace/params.yaml")
    overrides = {key: params[key] for key in ("baselines", "ablation", "spread")}
    seconds, rows = run_pipeline(Path(sys.prefix), source, new, overrides)
    times = pd.DataFrame({"old": old_seconds, "new": seconds}).loc[seconds.index].dropna()
    differences = (rows - old_rows).loc[old_rows.dropna().index].abs()
    return BenchmarkResult(
        "`dvc repro` against release 0.1.0",
        f"One pair, imported from `{source.name}`, with the rows of that release. The times are "
        "seconds of wall-clock time. The last row is the user and system time of all cores.",
        ["stage", "release 0.1.0", "this release", "speed-up"],
        [[name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.1f}×"] for name, a, b in times.itertuples()],
        f"{(differences == 0).sum()} of the {len(differences)} metrics in `rows.json` are equal. "
        f"The largest difference is {differences.max():.2f}.",
    )
