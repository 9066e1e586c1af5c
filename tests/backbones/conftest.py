import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def images():
    """Two smooth images, one wide and one tall."""
    coarse = np.random.default_rng(0).integers(0, 256, (2, 9, 9, 3), dtype=np.uint8)
    sizes = [(301, 224), (250, 333)]
    return [Image.fromarray(a).resize(size) for a, size in zip(coarse, sizes, strict=True)]


@pytest.fixture
def embed_images(images):
    """Return a function that computes a loaded backbone's two readouts of some images."""
    return lambda runner, images=images: runner([runner.prepare_image(image) for image in images])
