"""The remaining commands, each on a small and a large input."""

from pathlib import Path

import synthetic_inputs
from timing import DERMCIL, BenchmarkInputs, BenchmarkResult, run_process


def _time_commands(directory: Path, commands: dict[str, str]) -> dict[str, str]:
    return {
        name: f"{run_process(*DERMCIL, *arguments.split(), cwd=directory)[0]:.1f}"
        for name, arguments in commands.items()
    }


def _time_cache_commands(directory: Path, count: int) -> dict[str, str]:
    source = directory / "noise-blobs.npz"
    for seed, name in enumerate("ab"):
        synthetic_inputs.generate_embeddings(source, count, layers=True, seed=seed)
        run_process(*DERMCIL, "import", source, "-o", directory / f"{name}.h5")
    run_process(*DERMCIL, "learn", "b.model", "b.h5", cwd=directory)
    commands = {
        "`learn` from a cache": "learn a.model a.h5",
        "`predict` a cache": "predict a.model b.h5 -o predictions.csv",
        "`merge`": "merge a.model b.model -o both.model",
        "`info` of a model": "info both.model",
        "`info` of a cache": "info a.h5",
    }
    return _time_commands(directory, commands)


def _time_image_commands(directory: Path, count: int, inputs: BenchmarkInputs) -> dict[str, str]:
    synthetic_inputs.copy_images(inputs.images, directory / "images", count)
    synthetic_inputs.copy_images(inputs.images, directory / "tenth", count // 10)
    run_process(*DERMCIL, "prepare", "custom", "tenth", cwd=directory)
    backbone = "dinov2-small" if inputs.tiny else "clip"
    embed = f"embed manifest.csv --backbone {backbone} -o c.h5"
    commands = {
        "`learn` from images, `dinov2-small`": "learn i.model images --backbone dinov2-small",
        "`predict` images, `dinov2-small`": "predict i.model images",
        f"`embed` a tenth of the images, `{backbone}`": embed,
        "the same with `--precision int8`": f"{embed} --precision int8",
        "`store`": "store",
    }
    return _time_commands(directory, commands)


def run_benchmark(inputs: BenchmarkInputs) -> BenchmarkResult:
    """Time each command as a separate process."""
    sizes = [(140, 20)] if inputs.tiny else [(140, 20), (10_000, 200)]
    columns = []
    for sample_count, image_count in sizes:
        (directory := inputs.temporary_directory / str(sample_count)).mkdir()
        seconds = _time_cache_commands(directory, sample_count)
        columns.append(seconds | _time_image_commands(directory, image_count, inputs))
    result = BenchmarkResult(
        "Other commands",
        "Seconds per process. The caches are generated, with 8 × 384 values per image. "
        "`fetch` is omitted, because its time depends on the network.",
        ["command", *("{:,} cached samples, or {} images".format(*size) for size in sizes)],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
    )
    setup = {"`init`": "init workspace", "`generate`": "generate demo"}
    configure = {"`configure`": "configure --dataset demo --backbone clip"}
    seconds = _time_commands(inputs.temporary_directory, setup)
    seconds |= _time_commands(inputs.temporary_directory / "workspace", configure)
    result.rows += [[*item, "fixed size"][: len(result.columns)] for item in seconds.items()]
    return result
