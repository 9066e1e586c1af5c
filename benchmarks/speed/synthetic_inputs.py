"""Generated inputs of any size."""

from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from dermcil.core.errors import UserError

CLASSES = np.array(list("abcdefg"))


def copy_images(source: Path, directory: Path, count: int) -> list[Path]:
    """Write `count` copies of the JPEG files in `source` into two class directories.

    Each copy gets distinct trailing bytes, so that the store treats it as a new image.
    """
    if not (originals := sorted(source.glob("*.jpg"))):
        raise UserError(f"{source} contains no .jpg file.")
    files = [directory / CLASSES[index % 2] / f"{index}.jpg" for index in range(count)]
    for file, original in zip(files, cycle(originals)):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(original.read_bytes() + bytes(file))
    return files


def generate_images(directory: Path, count: int) -> Path:
    """Write `count` noise images of 16 × 16 pixels into class directories."""
    rng = np.random.default_rng(count)
    for name in CLASSES:
        (directory / name).mkdir(parents=True)
    for index in range(count):
        image = Image.frombytes("RGB", (16, 16), rng.bytes(16 * 16 * 3))
        image.save(directory / CLASSES[index % len(CLASSES)] / f"{index}.bmp")
    return directory


def generate_embeddings(file: Path, count: int, *, layers: bool = False, seed: int = 0) -> Path:
    """Write an .npz file of `count` random vectors with the dimensions of `dinov2-small`."""
    rng, codes = np.random.default_rng(seed), np.arange(count) % len(CLASSES)
    vectors = rng.standard_normal((count, 8 if layers else 1, 384), np.float32)
    vectors[np.arange(count), :, codes] += 2
    ids = np.array([f"{seed}-{index}" for index in range(count)])
    arrays = {"ids": ids, "groups": ids, "labels": CLASSES[codes], "embeddings": vectors[:, 0]}
    np.savez(file, allow_pickle=False, **arrays | ({"layers": vectors} if layers else {}))
    return file
