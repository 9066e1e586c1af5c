"""The figures of docs/images.md: how well and how fast images are grouped without lesion ids.

python benchmarks/grouping.py links HAM_CACHE [--images HAM_IMAGE_DIRECTORY]
python benchmarks/grouping.py accuracy HAM_CACHE
python benchmarks/grouping.py scale [--counts 10000 100000]
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from even_lesions import find_odd_lesions
from PIL import Image

import dermcil
from dermcil.core.samples import SampleTable
from dermcil.datasets.copies import find_copies
from dermcil.datasets.grouping import group_images
from dermcil.datasets.groups import merge_groups
from dermcil.datasets.similarity import group_similar_samples
from dermcil.storage.cache import read_cache, write_blocks

WIDTH = 768  # of the generated vectors
COPY_INTERVAL = 10  # every tenth generated image or vector repeats the one before it


def describe_links(groups: np.ndarray, lesions: np.ndarray) -> str:
    """Compare estimated groups with the true lesions. A group of n images has n − 1 links."""
    table = pd.DataFrame({"group": groups, "lesion": lesions})
    group_count, cell_count = table["group"].nunique(), len(table.drop_duplicates())
    links, wrong = len(table) - group_count, cell_count - group_count
    true_links = len(table) - table["lesion"].nunique()
    return (
        f"{links:,} links, {wrong:,} wrong ({wrong / max(links, 1):.1%}), "
        f"{(links - wrong) / true_links:.1%} of the {true_links:,} true links found"
    )


def measure_links(path: Path, images: Path | None) -> None:
    cache = read_cache(path)
    is_odd = find_odd_lesions(cache.groups)
    samples = replace(cache.select_samples(slice(None)), groups=cache.ids, grouped=False)
    for readout in cache.readouts:
        vectors = cache.vectors(readout)
        for title, rows in (("all", slice(None)), ("odd", is_odd)):
            groups = group_similar_samples(samples.select_samples(rows), vectors[rows])
            print(f"{readout}, {title} lesions: {describe_links(groups, cache.groups[rows])}")
    if images:
        pairs = find_copies([images / f"{name}.jpg" for name in cache.ids])
        groups = merge_groups(cache.ids, [(cache.ids[a], cache.ids[b]) for a, b in pairs])
        print(f"pixels: {describe_links(groups, cache.groups)}")


def measure_accuracy(path: Path, directory: Path) -> None:
    """Evaluate without domains, which class directories do not give either."""
    cache = replace(read_cache(path), path=directory / "cache.h5", metadata={})
    cache = replace(cache, domains=np.empty(0, str))
    variants = {
        "each image is a lesion": replace(cache, groups=cache.ids, grouped=True),
        "no lesion ids": replace(cache, groups=cache.ids, grouped=False),
        "true lesion ids": cache,
    }
    for title, variant in variants.items():
        write_blocks(variant, [read_cache(path).read_features(*cache.readouts)])
        print(f"{title}: BAAC {dermcil.evaluate(cache.path).metrics['baac']}", flush=True)


def list_sources(count: int) -> np.ndarray:
    """Return the index of each generated sample's original."""
    indices = np.arange(count)
    return indices - (indices % COPY_INTERVAL == 1)


def write_images(directory: Path, count: int) -> None:
    """Write 128 × 96 JPEG files of noise at three scales. A copy is flipped and resized."""
    random = np.random.default_rng(0)
    for index, source in enumerate(list_sources(count)):
        if index == source:
            values = sum(
                random.normal(0, 8 * scale**0.75, (24 // scale, 32 // scale))
                .repeat(scale, 0)
                .repeat(scale, 1)
                for scale in (1, 2, 8)
            )
            image = Image.fromarray((128 + values).clip(0, 255).astype(np.uint8))
            image = image.resize((128, 96), Image.Resampling.BILINEAR).convert("RGB")
        else:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((96, 72))
        image.save(directory / f"{index}.jpg")


def measure_scale(method: str, count: int, directory: Path) -> str:
    """Group generated samples. Run it in a new process, whose peak memory includes the input."""
    ids, sources = np.arange(count).astype(str), list_sources(count)
    if method == "pixels":
        paths = [str(directory / f"{name}.jpg") for name in ids]
        table = pd.DataFrame({"id": ids, "path": paths, "label": "a", "group": ids, "grouped": "0"})
        start = time.process_time()
        group_images(table, directory)
        groups = table["group"].to_numpy()
    else:
        random = np.random.default_rng(0)
        vectors = random.standard_normal((count, WIDTH), np.float32)
        vectors[1::COPY_INTERVAL] = 0.6 * vectors[1::COPY_INTERVAL] + 0.8 * vectors[::COPY_INTERVAL]
        # Correlate the features, so that the spectrum decays as that of real embeddings does.
        decay = np.arange(1, WIDTH + 1)[:, None] ** -0.6
        mixing = (decay * np.linalg.qr(random.normal(size=(WIDTH, WIDTH))).Q).astype(np.float32)
        for block in np.array_split(vectors, 100):
            block[:] = block @ mixing
        samples = SampleTable(ids=ids, labels=np.full(count, "a"), groups=ids, grouped=False)
        start = time.process_time()
        groups = group_similar_samples(samples, vectors)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak /= 1e6 if sys.platform == "darwin" else 1e3
    links = describe_links(groups, sources)
    return f"{method}, {count:,}: {seconds:.1f} CPU s, {peak:.0f} MB, {links}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("section", choices=["links", "accuracy", "scale"])
    parser.add_argument("cache", type=Path, nargs="?")
    parser.add_argument("--images", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    if arguments.section != "scale" and not arguments.cache:
        parser.error(f"{arguments.section} needs HAM10000's cache")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if arguments.section == "links":
            measure_links(arguments.cache, arguments.images)
        elif arguments.section == "accuracy":
            measure_accuracy(arguments.cache, directory)
        else:
            write_images(directory, max(arguments.counts))
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                for method in ("pixels", "vectors"):
                    for count in arguments.counts:
                        print(pool.submit(measure_scale, method, count, directory).result())


if __name__ == "__main__":
    main()
