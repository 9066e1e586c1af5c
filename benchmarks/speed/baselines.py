"""dermcil's extraction and its baselines, each from image files to both readouts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from timing import measure_time
from timm.data import create_transform
from torch.utils.data import DataLoader, Dataset

from dermcil.backbones import registry, timm_loader, vit
from dermcil.backbones.readout import build_timm_forward
from dermcil.backbones.runtime import TorchRunner
from dermcil.backbones.specs import BackboneRunner
from dermcil.core.features import Features, compute_cosines
from dermcil.core.files import hash_file
from dermcil.extraction import batching
from dermcil.storage import store

_PANDERMS = {"panderm": "vit_large_patch16_224", "panderm-base": "vit_base_patch16_224"}
Timing = tuple[float, Features]  # images a second, and their vectors


def get_builder(name: str) -> Callable[[], TorchRunner]:
    """Return a builder of the model in plain torch, with random weights for PanDerm."""
    if name in _PANDERMS:
        return partial(_build_random, _PANDERMS[name], num_classes=0, init_values=0.1)
    backbone = registry.resolve_backbone(name)
    return partial(vit.load if backbone.family == "vit" else timm_loader.load, backbone)


def _build_random(architecture: str, **settings: float) -> TorchRunner:
    torch.manual_seed(0)
    with torch.device("meta"):  # timm's own initialisation takes longer than the timing
        model = timm.create_model(architecture, **settings)
    for name, weight in model.to_empty(device="cpu").requires_grad_(False).named_parameters():
        weight.uniform_(-0.03, 0.03).add_("norm" in name and name.endswith("weight"))
    return TorchRunner(model, build_timm_forward(model, model.forward_head), create_transform(224))


def time_dermcil(runner: BackboneRunner, files: list[Path]) -> Timing:
    """Time hashing, decoding, the model and writing to the store."""
    destination = store.Store("clip", registry.resolve_backbone("clip").recipe, writable=True)
    destination.open_for_writing()

    def store_result(result: batching.BatchResult) -> Features:
        assert not result.errors
        destination.add_vectors(result.digests, result.features)
        return result.features

    runner([runner.prepare_image(Image.open(files[0]))])
    seconds, batches = measure_time(
        lambda: list(
            batching.run_jobs(
                runner,
                registry.resolve_backbone("clip"),
                [(hash_file(f), f) for f in files],
                store_result,
            )
        )
    )
    return len(files) / seconds, Features.concatenate(batches)


class ImageFiles(Dataset):
    def __init__(self, runner: TorchRunner, files: list[Path]) -> None:
        self.runner, self.files = runner, files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.runner.prepare_image(Image.open(self.files[index]).convert("RGB"))


def time_data_loader(runner: TorchRunner, files: list[Path], batch: int, workers: int) -> Timing:
    """Time a DataLoader loop. The paper's authors use batches of 1 and no workers."""
    images = ImageFiles(runner, files)
    loader = DataLoader(images, batch, num_workers=workers)
    runner.run_forward(images[0][None])
    seconds, batches = measure_time(lambda: [runner.run_forward(x) for x in loader])
    return len(files) / seconds, Features.concatenate(batches)


def compare_readouts(actual: Features, exact: Features) -> list[np.ndarray]:
    """Return each readout's cosines, over the images that both have."""
    pairs = zip(actual.values(), exact.values(), strict=True)
    return [compute_cosines(a[: len(b)], b[: len(a)]) for a, b in pairs]
