"""Nearest mean after a fixed random layer."""

import numpy as np

from dermcil.core.validation import Count
from dermcil.learners.core.settings import Fixed
from dermcil.learners.paper.nmc import NearestMean

# The paper's output widths by input width: CLIP, PanDerm and Derm Foundation
PAPER_WIDTHS = {768: 1024, 1024: 2048, 6144: 10_000}


def select_projection_width(width: int) -> int:
    """Select the default output width of the random layer.

    Args:
        width: Number of input features.

    Returns:
        The paper's width for such inputs, or else the next power of two.
    """
    return PAPER_WIDTHS.get(width, 2 ** width.bit_length())


class RandomLayer:
    """Computes ReLU(xW), where W is normal with variance 1 / `input_width`.

    Args:
        input_width: Number of input features.
        output_width: Number of random features.
        seed: Seed of W.
    """

    def __init__(self, input_width: int, output_width: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.weights = random.standard_normal((input_width, output_width), np.float32)
        self.weights /= np.float32(np.sqrt(input_width))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the random features of the N × `input_width` array `x`."""
        return np.maximum(x @ self.weights, 0)


class RandomProjection(NearestMean):
    """Nearest mean on random ReLU features.

    Attributes:
        width: Number of random features. None derives it from the input width.
    """

    width: Fixed[Count | None] = None

    def _start(self, shape: tuple[int, ...]) -> None:
        width = self.width or select_projection_width(shape[0])
        self._layer = RandomLayer(shape[0], width, self.seed)
        super()._start((width,))

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        super()._learn(self._layer(x), codes, groups)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return super()._scores(self._layer(x))
