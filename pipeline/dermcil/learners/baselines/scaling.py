"""Input scaling for the learners that use gradient descent."""

import numpy as np


class Scaler:
    """Centers each feature, and scales its standard deviation to about 1.

    A tenth of the mean variance is added to each feature's variance, so that a feature that is
    almost constant in `x` is not amplified in later tasks.

    Args:
        x: N × d samples from which the statistics are estimated.
    """

    def __init__(self, x: np.ndarray) -> None:
        self.mean = x.mean(axis=0, dtype=np.float64).astype(np.float32)
        variance = np.square(x - self.mean).mean(axis=0, dtype=np.float64)
        mean_variance = variance.mean() or np.square(self.mean).mean() or 1.0
        self.deviation = np.sqrt(variance + 0.1 * mean_variance).astype(np.float32)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the N × d features `x`, centered and scaled."""
        return (x - self.mean) / self.deviation
