"""The checkpoint file: weights, their metadata, and fingerprints of the training samples."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dermcil.core.errors import UserError, wrap_errors
from dermcil.core.files import write_bytes
from dermcil.core.transformer_config import CONFIG_KEYS, TransformerConfig

FORMAT = "dermcil-checkpoint"
VERSION = 1
_HEADER_KEYS = ("format_version", "shape", "classes", "generated", "steps")
_FINGERPRINTS_KEY = "seen"


@dataclass(frozen=True)
class CheckpointMetadata:
    """Metadata of a checkpoint.

    Attributes:
        shape: Dimensions of the network. None for a fine-tuned timm model, which `steps` names.
        classes: Class of each classifier output. Empty before fine-tuning.
        generated: Whether any training image was synthetic.
        steps: Image counts and settings of each training run, oldest first.
    """

    shape: TransformerConfig | None
    classes: list[str] = field(default_factory=list)
    generated: bool = False
    steps: list[dict[str, Any]] = field(default_factory=list)


def write_checkpoint(
    path: Path, metadata: CheckpointMetadata, weights: Mapping[str, Any], fingerprints: np.ndarray
) -> None:
    """Write a checkpoint atomically.

    Args:
        path: File to create or replace.
        metadata: Content of the header.
        weights: NumPy arrays or CPU tensors, by `state_dict` key.
        fingerprints: Hashes of the training images and lesions. No id or path is written.
    """
    config = metadata.shape and metadata.shape.to_dict()
    values = VERSION, config, metadata.classes, metadata.generated, metadata.steps
    header = json.dumps(dict(zip(_HEADER_KEYS, values, strict=True)))
    arrays = {name: np.asarray(tensor, order="C") for name, tensor in weights.items()}
    arrays[_FINGERPRINTS_KEY] = np.unique(fingerprints[fingerprints != 0])
    write_bytes(path, save(arrays, {FORMAT: header}))


def is_checkpoint(path: Path) -> bool:
    """Return whether `path` is a readable safetensors file with a checkpoint header."""
    with suppress(UserError), _open_checkpoint(path):
        return True
    return False


def read_checkpoint_metadata(path: Path) -> CheckpointMetadata:
    """Read a checkpoint's metadata.

    Args:
        path: Checkpoint file.

    Raises:
        UserError: If the file is missing, corrupt or of a newer format version.
    """
    with _open_checkpoint(path) as file:
        header = json.loads(file.metadata()[FORMAT])
        if (version := header["format_version"]) > VERSION:
            raise UserError(f"{path} has format {version}; expected <= {VERSION}. Upgrade dermcil.")
        _, config, classes, generated, steps = (header[key] for key in _HEADER_KEYS)
        if config:
            image_size, patch_size, width, depths, merging = (config[key] for key in CONFIG_KEYS)
            config = TransformerConfig(image_size, patch_size, width, tuple(depths), merging)
        return CheckpointMetadata(config, classes, generated, steps)


def read_transformer_config(path: Path) -> TransformerConfig:
    """Return the dimensions of the checkpoint `path`, or raise `UserError` for a timm model."""
    if config := read_checkpoint_metadata(path).shape:
        return config
    raise UserError(
        f"{path} is a fine-tuned baseline from timm. This needs the hierarchical "
        "transformer: give a checkpoint from `dermcil pretrain`, or one fine-tuned from it."
    )


def read_training_fingerprints(path: Path) -> np.ndarray:
    """Return the int64 fingerprints of the samples that the checkpoint `path` was trained on."""
    with _open_checkpoint(path) as file:
        return file.get_tensor(_FINGERPRINTS_KEY)


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """Return the weights of the checkpoint `path`, by `state_dict` key."""
    with _open_checkpoint(path) as file:
        return {name: file.get_tensor(name) for name in set(file.keys()) - {_FINGERPRINTS_KEY}}


@contextmanager
def _open_checkpoint(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. Create one with `dermcil pretrain`.")
    message = (
        f"{path} is corrupt, or is not a checkpoint from `dermcil pretrain` or `finetune`. "
        "For the weights of another model, use --backbone NAME --weights FILE."
    )
    with (
        wrap_errors(message, SafetensorError, KeyError, TypeError, ValueError),
        safe_open(path, "numpy") as file,
    ):
        file.metadata()[FORMAT]
        yield file
