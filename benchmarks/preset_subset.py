"""Compare feature sets on a subset of HAM10000, for those too slow to embed all of it on a CPU.

    python benchmarks/preset_subset.py MANIFEST DIRECTORY FEATURE_SET... [--large]

The subset has one image each of the first even-numbered lesions of every class. With --large it has
all images of the first 400 lesions of every class, even and odd. Each feature set is embedded in
int8 into DIRECTORY, and is compared with the first. An interrupted run resumes. Embed the largest
feature set first: the store then serves the smaller ones.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from even_lesions import find_odd_lesions
from scipy.special import log_softmax

import dermcil
from dermcil.evaluation.bootstrap import compute_interval, resample_totals
from dermcil.evaluation.runner import run_scenario
from dermcil.scenarios.loading import open_scenario

SMALL_LESIONS_PER_CLASS, LARGE_LESIONS_PER_CLASS, DRAW_COUNT = 220, 400, 3


def select_subset(table: pd.DataFrame, large: bool) -> pd.DataFrame:
    """Return the rows of the manifest `table` that the subset has."""
    table = table.sort_values(["group", "id"])
    lesions = table.drop_duplicates("group")
    if large:
        groups = lesions.groupby("label").head(LARGE_LESIONS_PER_CLASS)["group"]
        return table[table["group"].isin(groups)]
    is_even = ~find_odd_lesions(lesions["group"])
    return lesions[is_even].groupby("label").head(SMALL_LESIONS_PER_CLASS)


def score_samples(path: Path) -> np.ndarray:
    """Return each sample's accuracy in percent and its log loss, 2 × N, as means of the draws."""
    cache = dermcil.read_cache(path)
    x, scores = cache.vectors("layers"), np.zeros((2, len(cache.ids)))
    for seed in range(DRAW_COUNT):
        scenario = open_scenario(path, seed=seed)
        arguments = x, cache.labels, cache.groups, scenario.tasks, scenario.folds
        factory = partial(dermcil.create_learner, "default")
        predictions = run_scenario(factory, *arguments, False, domains=cache.domains)
        labels, indices = predictions.true_labels, predictions.sample_indices
        scores[0, indices] += 100 * (predictions.predicted_labels == labels)
        scores[1, indices] -= log_softmax(predictions.scores, 1)[np.arange(len(labels)), labels]
    return scores / DRAW_COUNT


def print_comparison(paths: list[Path]) -> None:
    """Print the class-balanced means of each cache, and their paired differences from the first."""
    samples, reference = dermcil.read_cache(paths[0]), None
    is_odd = find_odd_lesions(samples.groups)
    masks = {"all": np.ones_like(is_odd), "odd": is_odd}
    classes, codes = np.unique(samples.labels, return_inverse=True)
    for path in paths:
        scores = score_samples(path)
        reference = scores if reference is None else reference
        values = np.vstack([np.ones(len(codes)), scores, scores - reference])
        for title, mask in ((title, mask) for title, mask in masks.items() if mask.any()):
            series = [(row, codes[mask]) for row in values[:, mask]]
            totals = resample_totals(series, codes[mask], samples.groups[mask], len(classes))
            baac, loss, *differences = (totals[:, 1:] / totals[:, :1]).mean(axis=-1).T
            cells = [f"{path.stem}, {title}: {mask.sum():,} images"]
            cells += [f"BAAC {baac[0]:.1f}", f"log loss {loss[0]:.3f}"]
            cells += [f"difference {d[0]:+.3f} {compute_interval(d)}" for d in differences]
            print(*cells, sep="; ", flush=True)


def main(manifest: Path, directory: Path, names: list[str], large: bool = False) -> None:
    """Embed and compare the feature sets `names`. The paths in `manifest` must be absolute."""
    directory.mkdir(parents=True, exist_ok=True)
    subset = directory / "subset.csv"
    select_subset(pd.read_csv(manifest, dtype=str), large).to_csv(subset, index=False)
    caches = [dermcil.embed(subset, n, directory / f"{n}.h5", precision="int8") for n in names]
    print_comparison([cache.path for cache in caches])


if __name__ == "__main__":
    typer.run(main)
