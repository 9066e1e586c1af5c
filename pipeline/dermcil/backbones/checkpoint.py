"""Reading third-party weights files without executing code from them."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file

from dermcil.core.errors import UserError, wrap_errors

type StateDict = dict[str, torch.Tensor]


def read_state_dict(path: Path) -> StateDict:
    """Read the tensors of a weights file.

    Args:
        path: A safetensors or torch file.

    Returns:
        The tensors by name, without a `model` or `state_dict` wrapper or a `module.` prefix.

    Raises:
        UserError: If the file is corrupt, has another format or contains Python objects.
    """
    message = (
        f"{path} is not a checkpoint of plain tensors: it is truncated, has another format, "
        "or contains code. Delete it and download it again."
    )
    # Unpickling arbitrary bytes can raise any exception type.
    with wrap_errors(message, Exception):
        if path.suffix == ".safetensors":
            return load_file(path)
        # Training scripts save their arguments beside the weights; a Namespace is plain data.
        with torch.serialization.safe_globals([argparse.Namespace]):
            state = torch.load(path, map_location="cpu", weights_only=True)
        for wrapper in ("model", "state_dict"):
            state = state.get(wrapper, state)
        return {key.removeprefix("module."): v for key, v in state.items() if torch.is_tensor(v)}


@contextmanager
def wrap_load_errors(path: Path, name: str) -> Iterator[None]:
    """Convert a failure to map or strictly load a checkpoint inside the block.

    Args:
        path: Weights file that the block loads.
        name: Backbone that the file is expected to match.

    Raises:
        UserError: If the file's keys or shapes do not match the model.
    """
    try:
        yield
    except UserError:
        raise
    except (RuntimeError, LookupError, ValueError, AssertionError) as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        details = "; ".join(line[:160] for line in lines[1:3] or lines)
        raise UserError(
            f"{path} is not a checkpoint of {name}, so nothing was loaded ({details}). "
            "Check --backbone and --weights."
        ) from error
