"""Google's Derm Foundation, a TensorFlow SavedModel.

The registry imports this module, so TensorFlow and the Hub client are imported on use.
"""

import hashlib
import io
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from dermcil.backbones.specs import BackboneRunner, BackboneSpec
from dermcil.core.errors import UserError, wrap_errors
from dermcil.core.files import hash_file

REPOSITORY = "google/derm-foundation"
_GRAPH_FILE = "saved_model.pb"
_FILE_PATTERNS = (_GRAPH_FILE, "variables/variables.index", "variables/variables.data-*")


def validate_availability(directory: Path | None) -> None:
    """Check that the model can be loaded, without downloading it.

    Args:
        directory: The user's SavedModel, or None for the one on the Hub.

    Raises:
        UserError: If TensorFlow is missing, `directory` is incomplete or the Hub denies access.
    """
    if find_spec("tensorflow") is None:
        raise UserError(
            "The derm backbone needs TensorFlow. Run `uv sync --no-dev --extra derm` in a "
            "checkout, or `uv pip install 'dermcil[derm]'` for an installed package."
        )
    if directory is not None and not _is_complete(directory):
        raise UserError(
            f"{directory} is not a whole SavedModel. --weights must be the directory that contains "
            f"{_GRAPH_FILE} and variables/, from https://huggingface.co/{REPOSITORY}."
        )
    if directory is None and _find_cached_model() is None:
        from dermcil.backbones import hub

        hub.validate_access(REPOSITORY, _GRAPH_FILE)


def describe_backbone(directory: Path | None) -> BackboneSpec:
    """Build the model's spec. Its files' content identifies it, whatever their origin.

    Args:
        directory: The user's SavedModel, or None to download the one on the Hub.

    Returns:
        The spec, whose `weights` is the local directory.

    Raises:
        UserError: If the download fails.
    """
    if not (directory := directory or _find_cached_model()):
        from dermcil.backbones import hub

        directory = hub.download_directory(REPOSITORY, ["*.pb", "variables/*"])
    paths = [path for pattern in _FILE_PATTERNS for path in sorted(directory.glob(pattern))]
    digest = hashlib.sha256("".join(map(hash_file, paths)).encode()).hexdigest()
    transform = {"encoding": "RGB PNG"}
    return BackboneSpec("derm", "derm", "serving_default", directory, f"sha256:{digest}", transform)


def _is_complete(directory: Path) -> bool:
    return all(any(directory.glob(pattern)) for pattern in _FILE_PATTERNS)


def _find_cached_model() -> Path | None:
    from dermcil.backbones import hub

    graph = hub.find_cached_file(REPOSITORY, _GRAPH_FILE)
    return graph.parent if graph and _is_complete(graph.parent) else None


class DermRunner(BackboneRunner):
    """A `BackboneRunner` on TensorFlow. The graph decodes, scales and resizes each PNG itself.

    Args:
        directory: The SavedModel.

    Raises:
        UserError: If the SavedModel is corrupt or has another signature.
    """

    batch_size = 4

    def __init__(self, directory: Path) -> None:
        import tensorflow as tf

        self._tf = tf
        tf.config.set_visible_devices([], "GPU")  # the model is exported for the CPU only
        message = (
            f"{directory} is corrupt, or is not Derm Foundation. Delete it and download it "
            f"again from https://huggingface.co/{REPOSITORY}."
        )
        # TensorFlow's and protobuf's errors share no base class.
        with wrap_errors(message, Exception):
            self._model = tf.saved_model.load(str(directory))
            self._signature = self._model.signatures["serving_default"]
            self._signature.structured_input_signature[1]["inputs"]
            self._signature.structured_outputs["embedding"]

    def start_run(self, batch_count: int) -> int:
        """Return 2 streams: one encodes images while TensorFlow uses all cores for the other."""
        return 2

    def prepare_image(self, image: Image) -> bytes:
        """Return an RGB `image`, at its own size, as a serialized `tf.train.Example`."""
        png = io.BytesIO()
        image.save(png, "PNG", compress_level=1, icc_profile=None, transparency=None)
        example = self._tf.train.Example()
        example.features.feature["image/encoded"].bytes_list.value.append(png.getvalue())
        return example.SerializeToString()

    def __call__(self, inputs: list[Any]) -> np.ndarray:
        """Embed `inputs` one per call: the signature is not documented to accept more."""
        outputs = [self._signature(inputs=self._tf.constant([example])) for example in inputs]
        return self._tf.concat([output["embedding"] for output in outputs], 0).numpy()


def load(backbone: BackboneSpec) -> DermRunner:
    """Return the runner of the SavedModel in `backbone.weights`."""
    return DermRunner(Path(str(backbone.weights)))
