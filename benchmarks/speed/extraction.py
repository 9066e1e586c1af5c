"""CPU extraction against the best matrix product, a DataLoader loop and an unbatched loop."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from baselines import compare_readouts, get_builder, time_data_loader, time_dermcil
from synthetic_inputs import copy_images
from threadpoolctl import threadpool_limits
from timing import BenchmarkInputs, BenchmarkResult, measure_time

from dermcil.backbones import blocks, devices, onednn

# backbone: images for each core. The baselines get at least a third of them.
IMAGES = {
    "clip": 24,
    "panderm": 16,
    "panderm-base": 24,
    "clip-b32": 96,
    "dinov2-small": 96,
    "timm:resnet18.a1_in1k": 192,
}
# ViT-L/14: 24 blocks of 257 tokens, 1,024 wide, then the patches' projection
CLIP_OPERATIONS = 2 * (24 * 257 * 1024 * (12 * 1024 + 2 * 257) + 256 * 588 * 1024)


def measure_peak_flops(core_count: int, repeats: int) -> dict[str, float]:
    """Return each library's GFLOP/s with one product on each core, at the best of three shapes."""
    best: dict[str, float] = {}
    torch.set_num_threads(1)
    with threadpool_limits(1), ThreadPoolExecutor(core_count) as pool:
        for rows, inner, columns in [(1028, 1024, 4096), (1028, 4096, 1024), (2048, 2048, 2048)]:
            x, w = torch.randn(rows, inner), torch.randn(columns, inner)
            kernels: dict[str, Callable[[], object]] = {
                "torch's default": partial(torch.mm, x, w.T),
                "NumPy": partial(x.numpy().dot, w.numpy().T),
            }
            if onednn.is_available():
                kernels["oneDNN"] = partial(onednn.create_linear(w, None), x)
            for name, kernel in kernels.items():
                seconds = min(_time_on_each_core(pool, kernel, core_count) for _ in range(repeats))
                speed = core_count * 2 * rows * inner * columns / seconds / 1e9
                best[name] = max(best.get(name, 0), speed)
    torch.set_num_threads(core_count)
    return best


def _time_on_each_core(
    pool: ThreadPoolExecutor, kernel: Callable[[], object], core_count: int
) -> float:
    return measure_time(
        lambda: [job.result() for job in [pool.submit(kernel) for _ in range(core_count)]]
    )[0]


def _compare_speeds(name: str, files: list[Path], core_count: int) -> dict[str, float]:
    build, baseline_count = get_builder(name), max(len(files) // 3, min(len(files), 8))
    plain = build()
    speeds = {"authors": time_data_loader(plain, files[: max(1, baseline_count // 2)], 1, 0)[0]}
    speeds["loader"], exact = time_data_loader(plain, files[:baseline_count], 8, min(core_count, 2))
    quantisable = onednn.is_available() and blocks.is_fusable(plain.model)
    del plain
    speeds["float32"], vectors = time_dermcil(devices.build_runner(build, "float32"), files)
    assert compare_readouts(vectors, exact)[0].min() > 0.99999, f"{name} differs from plain torch"
    if quantisable and not name.startswith("panderm"):  # random weights tell nothing of rounding
        speeds["int8"], rounded = time_dermcil(devices.build_runner(build, "int8"), files)
        speeds["final"], speeds["layers"] = (
            float(c.mean()) for c in compare_readouts(rounded, vectors)
        )
    return speeds


def run_benchmark(inputs: BenchmarkInputs) -> BenchmarkResult:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    core_count = torch.get_num_threads()
    counts = {"dinov2-small": 4, "timm:resnet18.a1_in1k": 8} if inputs.tiny else IMAGES
    files = copy_images(
        inputs.images, inputs.temporary_directory, core_count * max(counts.values())
    )
    libraries = measure_peak_flops(core_count, 1 if inputs.tiny else 6)
    results = {
        name: _compare_speeds(name, files[: core_count * count], core_count)
        for name, count in counts.items()
    }
    result = BenchmarkResult(
        "Extraction on a CPU",
        "Images a second, from JPEG files to both readouts, with the model already loaded; "
        "[whole commands](#other-commands) include loading and the precision check. The "
        "unbatched loop is plain torch, as in the paper's code. The DataLoader has batches of 8. "
        "PanDerm has random weights, and `derm` is not timed. "
        "The float32 matrix product reaches, in "
        f"GFLOP/s: {', '.join(f'{name} {speed:.0f}' for name, speed in libraries.items())}.",
        [
            "backbone",
            "unbatched loop",
            "DataLoader",
            "float32",
            "int8",
            "int8's cosine",
            "in `layers`",
        ],
    )
    formats = dict.fromkeys(["authors", "loader", "float32", "int8"], ".2f")
    formats |= {"final": ".4f", "layers": ".4f"}
    for name, speeds in results.items():
        cells = [
            format(speeds[key], spec) if key in speeds else "" for key, spec in formats.items()
        ]
        result.rows.append([f"`{name}`", *cells])
    ratios = [speeds["float32"] / speeds["loader"] for speeds in results.values()]
    result.summary = (
        f"float32 is {min(ratios):.2f}× to {max(ratios):.2f}× as fast as the DataLoader."
    )
    if "clip" in results:
        speed, peak = results["clip"]["float32"] * CLIP_OPERATIONS / 1e9, max(libraries.values())
        result.summary += (
            f" With `clip` it reaches {speed:.0f} GFLOP/s, {speed / peak:.0%} of the best."
        )
    return result
