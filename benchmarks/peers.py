"""Compare `default` with the closed-form baselines, on the same features and folds.

    python benchmarks/peers.py CACHE OUTPUT_DIRECTORY [--draws N] [--methods ROW...]

Each draw is five folds by lesion. OUTPUT_DIRECTORY stores the predictions of each row and draw, so
an interrupted run resumes. They are keyed by the cache's content and the row's settings: empty the
directory after a change to a learner's code.
"""

import argparse
import hashlib
import re
from pathlib import Path

import numpy as np
from even_lesions import find_odd_lesions

from dermcil.core.files import hash_file, write_atomically
from dermcil.core.notes import MIN_CELL_IMAGES
from dermcil.core.samples import SampleTable
from dermcil.evaluation.bootstrap import (
    compute_interval,
    compute_nanmean,
    divide_or_nan,
    resample_totals,
)
from dermcil.evaluation.methods import METHODS, TUNED_PEERS
from dermcil.evaluation.strict import predict_folds
from dermcil.scenarios.loading import open_scenario
from dermcil.scenarios.scenario import Scenario


def compute_hits(scenario: Scenario, name: str, directory: Path) -> np.ndarray:
    """Return whether the row `name` predicts each sample correctly: 1, 0, or NaN if untested."""
    method = METHODS[name]
    key = repr((method.classifier, method.settings, method.readout)).encode()
    path = directory / f"{name}-{scenario.seed}-{hashlib.sha256(key).hexdigest()[:8]}.npy"
    if not path.exists():
        run = predict_folds(scenario, method.classifier, method.readout, method.settings, False)
        hits = np.full(len(scenario.samples.ids), np.nan)
        hits[run.sample_indices] = run.predicted_labels == run.true_labels
        with write_atomically(path) as partial, partial.open("wb") as file:
            np.save(file, hits)
    return np.load(path)


def resample_baac(hits: np.ndarray, samples: SampleTable, within_domain: bool) -> np.ndarray:
    """Compute the BAAC of each row of `hits`, on the same bootstrap resamples of lesions.

    Args:
        hits: Rows × N fractions of the draws in which a sample is predicted correctly.
        samples: The N samples.
        within_domain: Whether to compute `baac_within_domain` instead of the pooled BAAC.

    Returns:
        (1 + resamples) × rows values. The first are those of the test set.
    """
    classes, labels = np.unique(samples.labels, return_inverse=True)
    cells, is_counted = labels, np.ones(len(labels), bool)
    if within_domain:
        cells = np.unique(samples.domains, return_inverse=True)[1] * len(classes) + labels
        is_counted = (np.bincount(cells)[cells] >= MIN_CELL_IMAGES) & (samples.domains != "")
    series = [(is_counted * values, cells) for values in (1, *hits)]
    cell_count = (cells.max() // len(classes) + 1) * len(classes)
    totals = resample_totals(series, labels, samples.groups, cell_count)
    recall = 100 * divide_or_nan(totals[:, 1:], totals[:, :1])
    return compute_nanmean(compute_nanmean(recall.reshape(*recall.shape[:2], -1, len(classes))))


def format_lead(baac: np.ndarray, names: list[str], name: str) -> str:
    """Describe the lead of the row `name` over the peer with the highest BAAC on the test set."""
    peers = [index for index, row in enumerate(names) if METHODS[row].section == "field"]
    best = peers[baac[0, peers].argmax()]
    lead = baac[:, names.index(name)] - baac[:, best]
    interval = compute_interval(lead)
    bounds = " ({low:+.1f} to {high:+.1f})".format(**interval) if interval else ""
    return f"{lead[0]:+.1f}{bounds}, `{names[best]}`"


def format_table(hits: np.ndarray, names: list[str], samples: SampleTable) -> str:
    """Return a Markdown table of the BAAC of each row of `hits`, and the leads of `default`."""
    subsets = {"All lesions": ~np.isnan(hits[0])}
    if all(re.fullmatch(r"HAM_\d+", group) for group in samples.groups):
        is_odd = find_odd_lesions(samples.groups)
        subsets["Odd lesions"] = subsets["All lesions"] & is_odd
    columns = {
        title + ", within domain" * within_domain: resample_baac(
            hits[:, mask], samples.select_samples(np.flatnonzero(mask)), within_domain
        )
        for within_domain in ((False, True) if samples.has_domains else (False,))
        for title, mask in subsets.items()
    }
    rows = [["Row", *columns], ["---", *["--:"] * len(columns)]]
    for index, name in enumerate(names):
        rows.append([f"`{name}`", *(f"{baac[0, index]:.1f}" for baac in columns.values())])
    for name in names:
        if METHODS[name].classifier == "default":
            leads = (format_lead(baac, names, name) for baac in columns.values())
            rows.append([f"Lead of `{name}`", *leads])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    """Run the missing rows and draws, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path, help="a cache of any data set")
    parser.add_argument("output_directory", type=Path, help="directory of the stored predictions")
    parser.add_argument("--draws", type=int, default=3, help="number of seeds, from 0")
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=list(TUNED_PEERS),
        metavar="ROW",
        help="rows besides default; the tuned peers by default",
    )
    arguments = parser.parse_args()
    names = list(dict.fromkeys([*arguments.methods, "default"]))
    if arguments.draws < 1 or not any(METHODS[name].section == "field" for name in names):
        parser.error("--draws must be at least 1, and --methods must have a closed-form baseline")
    scenario = open_scenario(arguments.cache)
    directory = arguments.output_directory / hash_file(arguments.cache)[:16]
    draws = [
        [compute_hits(draw, name, directory) for name in names]
        for draw in map(scenario.build_folds, range(arguments.draws))
    ]
    print(f"BAAC, five folds, mean of {len(draws)} draws; leads with paired 95% intervals\n")
    print(format_table(np.mean(draws, axis=0), names, scenario.samples))


if __name__ == "__main__":
    main()
