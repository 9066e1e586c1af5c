"""Values quoted from Tables 1–3 of Elkhayat et al., arXiv:2507.14050. None is measured here."""

from dermcil.report.results import PairResults

DATASETS = ("ham", "dmf", "d7p")
MODELS = ("derm", "panderm", "clip")

# Networks trained on images. By method: (BAAC, forgetting) for each of DATASETS.
END_TO_END_METRICS: dict[str, tuple[tuple[float, float | None], ...]] = {
    "single": ((88.35, None), (85.01, None), (73.74, None)),
    "joint": ((82.13, None), (80.66, None), (68.32, None)),
    "seqft": ((51.54, 50.76), (37.21, 55.25), (36.51, 52.18)),
    "ewc": ((59.84, 32.29), (50.86, 43.72), (42.73, 38.51)),
    "lwf": ((61.22, 33.70), (49.87, 40.69), (40.67, 35.66)),
    "dgm": ((75.97, 19.27), (64.99, 25.47), (61.24, 22.38)),
    "bir": ((74.39, 17.85), (61.47, 19.18), (62.90, 19.65)),
    "icarl_50": ((70.80, 18.44), (64.32, 20.17), (60.84, 24.78)),
    "icarl_100": ((73.27, 14.97), (68.49, 18.27), (63.72, 19.28)),
    "rm_50": ((73.61, 16.83), (63.73, 16.73), (63.05, 22.57)),
    "rm_100": ((76.32, 15.92), (70.14, 15.22), (65.87, 20.17)),
    "continual_zoo": ((78.15, 11.09), (72.51, 14.21), (68.04, 17.58)),
}
# Frozen backbones. By method: for each of MODELS, the reported value on each of DATASETS.
FROZEN_BACKBONE_METRICS = {
    "mlp": ((89.26, 91.35, 74.59), (92.25, 93.11, 77.80), (88.38, 90.43, 71.19)),
    "nmc": ((64.75, 67.56, 68.74), (57.95, 49.27, 44.51), (53.53, 70.13, 46.01)),
    "nmc_norm": ((66.60, 69.46, 66.43), (61.03, 54.89, 47.94), (55.11, 71.26, 46.52)),
    "random_projection": ((67.29, 66.99, 68.74), (57.43, 49.57, 40.72), (52.15, 69.99, 43.79)),
    "random_projection_norm": ((66.11, 66.20, 68.46), (62.06, 54.38, 47.27), (51.56, 69.87, 43.63)),
    "hyperbolic": ((81.41, 63.79, 65.28), (80.24, 43.21, 59.59), (80.05, 53.50, 59.59)),
    "hyperbolic_norm": ((80.15, 60.08, 64.77), (80.15, 53.91, 63.73), (80.05, 57.20, 60.10)),
    "pca": ((64.75, 67.26, 68.74), (56.67, 50.23, 44.51), (53.53, 70.13, 45.86)),
    "pca_norm": ((66.60, 69.46, 66.10), (59.96, 54.89, 47.94), (55.10, 71.25, 46.37)),
    "lda": ((51.88, 69.38, 45.23), (78.91, 37.12, 38.56), (73.04, 61.82, 28.57)),
}


def get_paper_dataset(pair: PairResults) -> str | None:
    """Return the data set name of `pair` if the paper uses that data set, or else None."""
    name = pair.metadata["dataset"]
    return name if name in DATASETS and not pair.metadata["generated"] else None


def get_quoted_value(pair: PairResults, key: str) -> float | None:
    """Return the paper's value for the method `key` on `pair`, or None if it reports none."""
    dataset = get_paper_dataset(pair)
    if dataset is None or pair.model not in MODELS:
        return None
    return FROZEN_BACKBONE_METRICS[key][MODELS.index(pair.model)][DATASETS.index(dataset)]
