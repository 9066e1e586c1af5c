"""Sample weights for class imbalance."""

import numpy as np


def compute_balancing_weights(codes: np.ndarray) -> np.ndarray:
    """Weight samples so that every class counts equally.

    Args:
        codes: Class code of each sample.

    Returns:
        Sample weights that sum to 1 in each class.
    """
    return 1 / np.bincount(codes)[codes]
