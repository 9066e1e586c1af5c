"""The state of a training run at the end of an epoch, from which a killed run resumes."""

import hashlib
import json
import time
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dermcil.core.errors import wrap_errors
from dermcil.core.files import write_bytes

TRAINING_VERSION = 1
"""Increment this when a code change alters training results. It invalidates all stored runs."""

SAVE_INTERVAL_SECONDS = 60.0
_MAX_SAVE_TIME_FRACTION = 0.05  # lengthens the interval on a slow disk

type Curve = list[dict[str, float]]
"""One record for each epoch."""


def compute_run_key(**inputs: object) -> str:
    """Hash `TRAINING_VERSION` and everything else that determines the result of a run.

    Args:
        **inputs: JSON values, which may contain NumPy arrays. Their names are hashed too.

    Returns:
        24 hexadecimal digits.
    """
    text = json.dumps([TRAINING_VERSION, inputs], sort_keys=True, default=np.ndarray.tolist)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class ResumeState:
    """A hidden file beside a run's output that holds its weights, optimizer state and curve.

    Args:
        output: The run's output file.
        run_key: Result of `compute_run_key`. It is in the file name, so no other run reads it.

    Attributes:
        path: The hidden file.
    """

    def __init__(self, output: Path, run_key: str) -> None:
        self.path = output.with_name(f".{output.stem}.{run_key}.resume.safetensors")
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS

    def load_state(self) -> tuple[dict[str, Tensor], Curve]:
        """Read the file.

        Returns:
            The saved tensors and curve. Both are empty if there is no file.

        Raises:
            UserError: If the file is corrupt.
        """
        if not self.path.exists():
            return {}, []
        message = f"{self.path} is corrupt. Delete it to restart the run."
        with (
            wrap_errors(message, SafetensorError, KeyError, TypeError, ValueError),
            safe_open(self.path, "pt") as file,
        ):
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads(file.metadata()["curve"])

    def save_if_due(self, tensors: dict[str, Tensor], curve: Curve) -> None:
        """Replace the file atomically, at most once in `SAVE_INTERVAL_SECONDS`.

        Args:
            tensors: Weights and optimizer state, on any device.
            curve: Records of the finished epochs.
        """
        if (start_time := time.monotonic()) < self._next_save_time:
            return
        contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
        write_bytes(self.path, save(contiguous, {"curve": json.dumps(curve)}))
        min_interval = (time.monotonic() - start_time) / _MAX_SAVE_TIME_FRACTION
        self._next_save_time = start_time + max(SAVE_INTERVAL_SECONDS, min_interval)
