"""The description of a frozen backbone, and the interface of a loaded one."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from dermcil.backbones.views import VIEWS
from dermcil.core.features import DEFAULT_VIEW, Readouts
from dermcil.imaging.decoding import ImageDecodeError, open_backbone_input
from dermcil.imaging.probe import compute_decoder_suffix

# Increment a version whenever its code computes other vectors, so that stored ones are not reused.
DECODING_VERSION = "1"  # imaging/
READOUT_VERSION = "1"  # backbones/readout.py and the loaders
RICH_VERSION = "1"  # backbones/rich.py
INT8_VERSION = "2"  # backbones/int8.py, and the oneDNN kernels of the locked torch


@dataclass(frozen=True)
class HubFile:
    """A file on the Hugging Face Hub.

    Attributes:
        repository: Repository id, as OWNER/NAME.
        revision: Commit hash.
        filename: Path within the repository.
    """

    repository: str
    revision: str
    filename: str

    def __str__(self) -> str:
        return f"hf:{self.repository}@{self.revision}/{self.filename}"


@dataclass(frozen=True)
class BackboneSpec:
    """A frozen model, described without loading it.

    Attributes:
        name: Name that the user gave.
        family: Loader that builds the model: "plugin", or a key of `registry.LOADER_MODULES`.
        architecture: The model's name within its family.
        weights: Location of the weights. For a plug-in without `--weights`, its source file.
        weights_id: The pinned hub file, or the SHA-256 of the weights.
        transform: Arguments from which the family's library builds the preprocessing.
        precision: One of `registry.PRECISIONS`.
        options: Further loader options. They are part of the recipe.
        gpu_decoding: Whether a CUDA GPU may decode and resize JPEG files.
        rich: Whether the model also computes `features.RICH_READOUTS`.
        views: Keys of `views.VIEWS` to embed.
    """

    name: str
    family: str
    architecture: str
    weights: HubFile | Path
    weights_id: str
    transform: dict[str, Any]
    precision: str = "float32"
    options: dict[str, str] = field(default_factory=dict)
    gpu_decoding: bool = False
    rich: bool = False
    views: tuple[str, ...] = (DEFAULT_VIEW,)

    @property
    def recipe(self) -> dict[str, str]:
        """Everything but the image and the view that determines a vector. It has no local path."""
        return {
            "architecture": f"{self.family}/{self.architecture}",
            "weights": self.weights_id,
            "transform": json.dumps(self.transform, sort_keys=True),
            "readout": READOUT_VERSION,
            "precision": self.precision,
            "decoding": DECODING_VERSION + compute_decoder_suffix() + "-gpu" * self.gpu_decoding,
            **({"quantisation": INT8_VERSION} if self.precision == "int8" else {}),
            **({"rich": RICH_VERSION} if self.rich else {}),
            **self.options,
        }

    def get_view_recipe(self, view: str) -> dict[str, str]:
        """Return the store's key for the vectors of `view`."""
        return self.recipe if view == DEFAULT_VIEW else self.recipe | {"view": view}


class BackboneRunner(ABC):
    """A loaded backbone. A subclass implements `prepare_image` and `__call__`.

    Attributes:
        batch_size: Maximum number of images in one call.
    """

    batch_size = 8

    def start_run(self, batch_count: int) -> int:
        """Prepare for a run.

        Args:
            batch_count: Number of batches in the run.

        Returns:
            The number of threads that may call this object concurrently.
        """
        return 1

    def optimize_model(self, pass_count: int) -> None:  # noqa: B027
        """After `start_run`, make the optimizations that `pass_count` forward passes repay."""

    def stop_run(self) -> None:  # noqa: B027
        """Restore the process-wide settings that `start_run` changed."""

    @abstractmethod
    def prepare_image(self, image: Image) -> Any:
        """Convert one image to the model's input.

        Args:
            image: An upright 8-bit RGB image.
        """

    @abstractmethod
    def __call__(self, inputs: list[Any]) -> Readouts[np.ndarray]:
        """Embed a batch.

        Args:
            inputs: N results of `prepare_image`.

        Returns:
            The N × d embeddings, or the mapping `{"final": N × d, "layers": N × layers × d}`.
        """

    def prepare_files(
        self, files: Mapping[str, bytes], errors: dict[str, str], views: Sequence[str]
    ) -> dict[str, list[Any]]:
        """Decode and prepare a batch of files.

        Args:
            files: File contents by digest.
            errors: Receives the reason, by digest, for each file that cannot be decoded.
            views: Keys of `views.VIEWS`.

        Returns:
            The model inputs of the other files, one for each view, by digest.
        """
        inputs = {}
        for digest, data in files.items():
            try:
                image = open_backbone_input(data)
                # All views come first, in case `prepare_image` modifies its argument.
                images = [VIEWS[view].transform_image(image) for view in views]
                inputs[digest] = list(map(self.prepare_image, images))
            except ImageDecodeError as error:
                errors[digest] = str(error)
        return inputs
