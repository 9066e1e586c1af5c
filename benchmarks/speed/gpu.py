"""GPU extraction, from JPEG files to a file of vectors, against a DataLoader loop."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from baselines import ImageFiles
from PIL import Image
from synthetic_inputs import copy_images
from timing import BenchmarkInputs, BenchmarkResult, measure_time
from torch.utils.data import DataLoader

from dermcil.backbones import registry, vit
from dermcil.backbones.hub import resolve_weights_path
from dermcil.core.features import compute_cosines
from dermcil.extraction.extract import embed

# backbone, image size, image count
WORKLOADS = [
    ("clip", (600, 450), 30_000),
    ("dinov2-small", (600, 450), 10_000),
    ("dinov2-small", (4000, 3000), 2_000),
]
BATCH_SIZES = (32, 128)  # of the DataLoader; a trial on a tenth of the files selects one
REFERENCE_COUNT = 24


def write_photographs(source: Path, directory: Path, size: tuple[int, int]) -> Path:
    """Enlarge images to a phone's resolution, with noise that gives them its file size."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for path in sorted(source.glob("*.jpg"))[:4]:
        pixels = np.asarray(Image.open(path).resize(size), np.int16)
        pixels = pixels + rng.integers(-7, 8, (*size[::-1], 1), np.int16)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            directory / path.name, quality=92
        )
    return directory


def run_data_loader(
    backbone: str, files: list[Path], batch_size: int, output: Path, *, half: bool = True
) -> np.ndarray:
    """Load timm's model, embed the files under autocast, and save the final embeddings."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    spec = registry.resolve_backbone(backbone)
    runner = vit.load(replace(spec, weights=resolve_weights_path(spec.weights)))
    model = runner.model.to(device)
    worker_count = os.cpu_count() if half else 0
    loader = DataLoader(
        ImageFiles(runner, files),
        batch_size,
        num_workers=worker_count,
        pin_memory=device == "cuda",
        multiprocessing_context="fork" if worker_count else None,
    )
    with torch.inference_mode(), torch.autocast(device, torch.half, half and device == "cuda"):
        batches = [model(images.to(device, non_blocking=True)).float() for images in loader]
    np.save(output, embeddings := torch.cat(batches).cpu().numpy())
    return embeddings


def compare_workload(
    inputs: BenchmarkInputs, backbone: str, size: tuple[int, int], count: int
) -> list[str]:
    """Return one row of the table."""
    directory = inputs.temporary_directory / "gpu"
    directory.mkdir()
    os.environ["DERMCIL_STORE"] = str(directory / "store")
    source = inputs.images
    if size != (600, 450):
        source = write_photographs(source, directory / "photographs", size)
    files = copy_images(source, directory / "images", count)
    manifest = directory / "manifest.csv"
    manifest.write_text(
        "id,path,label,group\n" + "".join(f"{f.stem},{f},a,{f.stem}\n" for f in files)
    )
    run_loader = partial(run_data_loader, backbone, output=directory / "vectors.npy")
    exact = run_loader(files[:REFERENCE_COUNT], REFERENCE_COUNT, half=False)
    trial = files[: max(1, count // 10)]
    batch_size = min(
        BATCH_SIZES, key=lambda size: measure_time(partial(run_loader, trial, size))[0]
    )
    loader_seconds = measure_time(partial(run_loader, files, batch_size))[0]
    seconds, cache = measure_time(partial(embed, manifest, backbone, directory / "cache.h5"))
    cosine = compute_cosines(cache.vectors("final")[: len(exact)], exact).mean()
    shutil.rmtree(directory)
    speeds = [f"{count / duration:,.0f}" for duration in (loader_seconds, seconds)]
    workload = [f"`{backbone}`", "{:,} × {:,}".format(*size), f"{count:,}"]
    return [*workload, *speeds, f"{loader_seconds / seconds:.2f}×", f"{cosine:.5f}"]


def run_benchmark(inputs: BenchmarkInputs) -> BenchmarkResult:
    """Time every workload."""
    title = "Extraction on a GPU"
    if not (torch.cuda.is_available() or inputs.tiny):
        return BenchmarkResult(title, "This machine has no CUDA GPU.")
    workloads = [("dinov2-small", (800, 600), 2)] if inputs.tiny else WORKLOADS
    return BenchmarkResult(
        title,
        "Images a second, from JPEG files to a file of vectors, with default options. Both times "
        "include loading the model and exclude Python's imports. dermcil's also includes hashing, "
        "the precision check, the `layers` readout, the store and the cache. The DataLoader has "
        "a worker for each core, pinned memory, float16 autocast and the faster of two batch "
        "sizes. The photographs are dermoscopy images, enlarged, with added noise (3 MB a file). "
        "The cosine compares dermcil's embeddings with float32 and Pillow.",
        ["backbone", "pixels", "images", "DataLoader", "dermcil", "ratio", "cosine"],
        [compare_workload(inputs, *workload) for workload in workloads],
    )
