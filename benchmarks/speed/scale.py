"""How time and memory grow with the number of images."""

import sys
from pathlib import Path

import synthetic_inputs
from timing import DERMCIL, BenchmarkInputs, BenchmarkResult, run_process

_TINY_BACKBONE = Path(__file__).with_name("tiny_backbone.py")


def _run_stages(directory: Path, count: int) -> dict[str, tuple[float, float]]:
    images = synthetic_inputs.generate_images(directory / "images", count)
    vectors = synthetic_inputs.generate_embeddings(directory / "noise-blobs.npz", count)
    manifest, cache = directory / "manifest.csv", directory / "cache.h5"
    embed = "embed", manifest, "--backbone", "dinov2-small", "-o", directory / "embedded.h5"
    return {
        "`prepare`": run_process(*DERMCIL, "prepare", "custom", images, "-o", manifest),
        "`embed`": run_process(sys.executable, _TINY_BACKBONE, *embed),
        "`embed`, all in the store": run_process(*DERMCIL, *embed),
        "`import`": run_process(*DERMCIL, "import", vectors, "-o", cache),
        "`evaluate`": run_process(*DERMCIL, "evaluate", cache, "-o", directory / "metrics.json"),
    }


def run_benchmark(inputs: BenchmarkInputs) -> BenchmarkResult:
    """Time each stage at two input sizes that differ by a factor of ten."""
    sizes = (300, 3000) if inputs.tiny else (10_000, 100_000)
    small, large = (_run_stages(inputs.temporary_directory / str(count), count) for count in sizes)
    growth, stage = max((large[name][0] / small[name][0], name) for name in small)
    small_memory, large_memory = small["`embed`"][1], large["`embed`"][1]
    return BenchmarkResult(
        "Scaling with the number of images",
        "Seconds per process, on generated files. `embed` uses a one-block random transformer, so "
        "its time is the overhead around the model. `evaluate` runs `default` in five folds.",
        ["stage", *(f"{count:,} images" for count in sizes)],
        [[name, f"{small[name][0]:.1f}", f"{large[name][0]:.1f}"] for name in small],
        f"Ten times the images take at most {growth:.1f}× the time ({stage}). The peak memory of "
        f"`embed` is {small_memory:,.0f} MB and {large_memory:,.0f} MB.",
    )
