"""The effect of int8 on the balanced accuracy of `default`."""

import numpy as np
from timing import BenchmarkInputs, BenchmarkResult

from dermcil.core.errors import UserError
from dermcil.core.features import compute_cosines
from dermcil.evaluation.evaluation import evaluate
from dermcil.storage.cache import read_cache


def run_benchmark(inputs: BenchmarkInputs) -> BenchmarkResult:
    """Compare the two caches of `inputs.int8_pair` on each readout."""
    float32, int8 = caches = [read_cache(path) for path in inputs.int8_pair]
    is_matched = float32.backbone == int8.backbone and np.array_equal(float32.ids, int8.ids)
    if not is_matched or [cache.recipe.get("precision") for cache in caches] != ["float32", "int8"]:
        raise UserError("--int8-pair takes one manifest and backbone in float32, then in int8.")
    split = "holdout" if inputs.tiny else "folds"
    result = BenchmarkResult(
        "Accuracy of int8",
        f"`{float32.backbone}` on {len(float32.ids):,} images of `{float32.dataset}`, under the "
        f"strict protocol with the same {split} for both precisions. Cosines are between an "
        "image's float32 and int8 vectors. BAAC is that of `default`.",
        ["readout", "mean cosine", "minimum cosine", "BAAC in float32", "BAAC in int8", "change"],
    )
    for readout in ("final", "layers"):
        cosine = compute_cosines(int8.vectors(readout), float32.vectors(readout))
        before, after = (
            evaluate(c.path, readout=readout, split=split).metrics["baac"] for c in caches
        )
        cells = [f"{cosine.mean():.4f}", f"{cosine.min():.4f}", f"{before:.2f}", f"{after:.2f}"]
        result.rows.append([f"`{readout}`", *cells, f"{after - before:+.2f}"])
    return result
