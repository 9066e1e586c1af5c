"""Caches of seeded vectors, with several images a lesion."""

from pathlib import Path

import numpy as np

from blobs import CLASSES
from dermcil.core.features import Features
from dermcil.storage.cache import Cache, write_blocks


def write_cache(path, *, embeddings, layers=None, **fields):
    """Write arrays as a cache. `fields` are attributes of `Cache`, at least its three columns."""
    readouts = {"final": embeddings} | ({} if layers is None else {"layers": layers})
    return write_blocks(Cache(path=Path(path), **fields), [Features.from_readouts(readouts)])


def generate_lesion_samples(lesions=12, shape=(2, 10), spread=1.0, seed=0, prefix=""):
    """Vectors, labels and groups. The classes' centres are the same for every seed."""
    centres = np.random.default_rng(7).normal(size=(len(CLASSES), *shape))
    random = np.random.default_rng(seed)
    codes = np.arange(len(CLASSES)).repeat(lesions)
    centroids = centres[codes] + spread * random.normal(size=(len(codes), *shape))
    members = random.permutation(np.arange(len(codes)).repeat(random.integers(1, 4, len(codes))))
    x = centroids[members] + 0.3 * spread * random.normal(size=(len(members), *shape))
    groups = np.array([f"{prefix}lesion{number}" for number in members])
    return x.astype(np.float32), np.array(CLASSES)[codes[members]], groups


def write_lesion_cache(path, lesions=12, spread=1.0, seed=0, prefix="", **fields):
    x, labels, groups = generate_lesion_samples(lesions, spread=spread, seed=seed, prefix=prefix)
    ids = [f"{prefix}image{number}" for number in range(len(x))]
    rows = {"ids": ids, "labels": labels, "groups": groups, "embeddings": x[:, -1], "layers": x}
    return write_cache(path, **rows | {"dataset": "demo", "backbone": "clip"} | fields).path


def write_domain_cache(path, lesion_counts, **fields):
    """Write two images for each lesion. `lesion_counts` maps a domain to its counts by class."""
    cells = [
        (domain, label)
        for domain, counts in lesion_counts.items()
        for label, count in counts.items()
        for _ in range(2 * count)
    ]
    domains, labels = np.array(cells).T
    random = np.random.default_rng(0)
    x = random.normal(size=(len(cells), 8))
    for column in (domains, labels):
        x += 0.5 * random.normal(size=x.shape)[np.unique(column, return_inverse=True)[1]]
    rows = {
        "ids": [f"image{index}" for index in range(len(x))],
        "groups": [f"lesion{index // 2}" for index in range(len(x))],
    }
    return write_cache(path, embeddings=x, labels=labels, **rows | {"domains": domains} | fields)
