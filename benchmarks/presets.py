"""The measurements in docs/accuracy.md: BAAC and time of feature sets on HAM10000.

    python benchmarks/presets.py accuracy CACHE... [--rows N]
    python benchmarks/presets.py time IMAGE_DIRECTORY
    python benchmarks/presets.py report

`accuracy` joins the caches' rows, as a joined backbone does, and evaluates `default` on them.
`time` embeds images with each of those feature sets. Both add to benchmarks/figures/presets.json.
`report` prints the table and draws docs/presets.png.
"""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from even_lesions import find_odd_lesions
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from dermcil.backbones.feature_sets import PRESETS, resolve_feature_set
from dermcil.core.files import write_text
from dermcil.evaluation.domains import compute_domain_metrics
from dermcil.evaluation.metrics import compute_balanced_accuracy
from dermcil.evaluation.runner import run_scenario
from dermcil.extraction.extract import embed_files
from dermcil.learners.core.vectors import unit
from dermcil.learners.registry import create_learner
from dermcil.scenarios.loading import open_scenario
from dermcil.storage.cache import Cache, read_cache

FIGURES_PATH = Path(__file__).parent / "figures/presets.json"
PLOT_PATH = Path(__file__).parents[1] / "docs/presets.png"
DRAW_COUNT = 3
REFERENCE = "clip"  # in float32, it is the unit of time

app = typer.Typer(help=__doc__, add_completion=False)


def read_figures() -> dict[str, dict]:
    """Return the saved results, by feature set."""
    return json.loads(FIGURES_PATH.read_bytes()) if FIGURES_PATH.exists() else {}


def save_figures(name: str, values: dict) -> None:
    """Add `values` to the saved results of the feature set `name`."""
    figures = read_figures()
    figures[name] = figures.get(name, {}) | values
    write_text(FIGURES_PATH, json.dumps(figures, indent=1) + "\n")


def join_caches(caches: list[Cache]) -> np.ndarray:
    """Stack the caches' `layers`, zero-padded, in the sample order of the first."""
    shapes = np.array([cache.get_shape("layers")[-2:] for cache in caches])
    x = np.zeros((len(caches[0].ids), shapes[:, 0].sum(), shapes[:, 1].max()), np.float32)
    for cache, (row_count, width), stop in zip(caches, shapes, shapes[:, 0].cumsum(), strict=True):
        order = pd.Series(range(len(cache.ids)), cache.ids).loc[caches[0].ids]
        rows = cache.vectors("layers")[order]
        is_plain_member = len(caches) > 1 and "@rich" not in cache.backbone
        x[:, stop - row_count : stop, :width] = unit(rows) if is_plain_member else rows
    return x


@app.command("accuracy")
def measure_accuracy(paths: list[Path], rows: int | None = None) -> None:
    """Evaluate the join of the caches at `paths`, or its first `rows` rows, on their folds."""
    caches = [read_cache(path) for path in paths]
    x, samples = join_caches(caches)[:, :rows], caches[0]
    is_odd = find_odd_lesions(samples.groups)
    draws = []
    for seed in range(DRAW_COUNT):
        scenario = open_scenario(samples.path, seed=seed)
        arguments = x, samples.labels, samples.groups, scenario.tasks, scenario.folds
        predictions = run_scenario(
            partial(create_learner, "default"), *arguments, False, domains=samples.domains
        )
        indices = predictions.sample_indices
        labels = np.array([predictions.predicted_labels, predictions.true_labels])
        domain_metrics = compute_domain_metrics(predictions, samples.select_samples(indices))[0]
        draws.append(
            {
                "baac": compute_balanced_accuracy(*labels),
                "odd": compute_balanced_accuracy(*labels[:, is_odd[indices]]),
                "within_domain": domain_metrics["baac_within_domain"],
            }
        )
    name = "+".join(sorted(cache.backbone for cache in caches))
    name += f", first {rows} rows" if rows else ""
    save_figures(name, pd.DataFrame(draws).round(2).to_dict("list"))


def measure_seconds(name: str, precision: str, paths: list[Path]) -> float:
    """Return the seconds for each image of `paths`, with the models already loaded."""
    embed = partial(
        embed_files,
        feature_set=resolve_feature_set(name, precision=precision),
        keep=False,
        reuse=False,
    )
    list(embed(paths[:2]))
    start = time.perf_counter()
    list(embed(paths))
    return round((time.perf_counter() - start) / len(paths), 4)


@app.command("time")
def measure_times(directory: Path) -> None:
    """Time the default precision on 16 of the JPEG files in `directory`."""
    paths = sorted(directory.glob("*.jpg"))[:16]
    reference_seconds = measure_seconds(REFERENCE, "float32", paths)
    for name in dict.fromkeys([*read_figures(), *PRESETS.values()]):
        if "," not in name:
            seconds = measure_seconds(name, "auto", paths)
            save_figures(name, {"seconds": seconds, "reference_seconds": reference_seconds})


@app.command("report")
def write_report() -> None:
    """Print the table, and plot BAAC against the seconds for an image."""
    table = pd.DataFrame(read_figures()).T.map(np.mean).astype(float)
    table["time_ratio"] = table["seconds"] / table["reference_seconds"]
    print(table.round(3).to_string())
    presets = {feature_set: preset for preset, feature_set in PRESETS.items()}
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, row in table.dropna().iterrows():
        point, preset = (row["seconds"], row["baac"]), presets.get(name)
        axes.plot(*point, "o", color="tab:blue" if preset else "gray")
        axes.annotate(preset or name, point, (6, -3), textcoords="offset points", fontsize=9)
    axes.set(xscale="log", xlabel="Seconds for an image, on 2 cores", ylabel="BAAC on HAM10000")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("{x:g}")
    axes.xaxis.set_minor_locator(LogLocator(subs=(2, 3, 5)))
    axes.margins(x=0.15, y=0.1)
    figure.savefig(PLOT_PATH, dpi=110)


if __name__ == "__main__":
    app()
