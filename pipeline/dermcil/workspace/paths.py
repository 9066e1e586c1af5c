"""Paths that dvc.yaml declares, relative to the workspace."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
PACKAGE_HASH = Path("pipeline/dermcil.sha256")  # absent in a checkout
DIGESTS = Path("data/.digests")
CHECKPOINTS = Path("data/checkpoints")
MANIFESTS = Path("data/manifests")
REPORTS = Path("reports")
STUDIES = Path("studies")
STUDY_MODELS = STUDIES / "models"


def get_manifest_path(dataset: str) -> Path:
    """Return the output of `prepare` for a key of `datasets`."""
    return MANIFESTS / f"{dataset}.csv"


def get_cache_path(pair: str) -> Path:
    """Return the output of `embed` for a key of `pairs`."""
    return Path("features", f"{pair}.h5")


def get_result_path(pair: str, stem: str) -> Path:
    """Return the JSON file named `stem` among the results of a key of `pairs`."""
    return REPORTS / "results" / pair / f"{stem}.json"


def get_plugin_stem(name: str) -> str:
    """Return the `stem` argument of `get_result_path` for a plug-in learner's name."""
    return f"plugins/{name.replace(':', '-').replace('/', '-')}"
