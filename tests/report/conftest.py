"""A workspace with result files in the stages' formats, from learners with scripted scores."""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from caches import write_cache
from dermcil.core.errors import UnsupportedScenarioError
from dermcil.evaluation.comparison import write_method_results
from dermcil.evaluation.methods import DEFAULT_METHODS, PAPER_METHODS
from dermcil.evaluation.result import build_result
from dermcil.evaluation.runner import FoldPredictions, encode_labels
from dermcil.scenarios.loading import open_scenario
from dermcil.workspace import evaluations, reports
from dermcil.workspace.params import read_yaml, validate_params
from dermcil.workspace.paths import get_cache_path, get_result_path

HAM_CLASSES = ["nv", "mel", "bcc", "df", "bkl", "vasc", "akiec"]
MARKUP_CLASSES = ["=cmd()", "<b>", "a|b", "$x_1^$", "_na", "007", "none"]
PLUGINS = ["my_learner", "=_a.<b>|$x$:[*Learner*]"]
# Added to the true class's score. The references are the most accurate, so that a test can check
# that they are excluded from the ranking.
SCORE_MARGINS = {"single": 9, "joint": 9, "default": 3, PLUGINS[1]: 1.5}
STAGES = {
    "rows": [*DEFAULT_METHODS, *PAPER_METHODS],
    "baselines": ["single", "joint", "seqft", "icarl_50", "slda", "anacp_tuned", *PLUGINS],
    "ablation": ["by_image"],
    "published": list(PAPER_METHODS),
}
# By pair: the class names and the overridden arguments of `write_cache`.
PAIRS = {
    "ham-clip": (HAM_CLASSES, {"imported": True}),
    "ham-panderm": (HAM_CLASSES, {"layers": None, "skipped": 3}),
    "own-clip": (MARKUP_CLASSES, {"generated": True, "grouped": False}),
}

METADATA = {
    "site": ["=back"] * 24 + ["<i>"] * 24 + ["face"] * 30 + ["SECRET_rare_site"] * 6,
    "surname": ["SECRET_Smith"] * 42 + ["SECRET_Jones"] * 42,
}


def _simulate_result(scenario, method, rng):
    if method.classifier == "mlp" and scenario.classes[0] in MARKUP_CLASSES:
        raise UnsupportedScenarioError("A task has one class: <b>, 50% & $x_1^$ in 黒子.")
    indices = np.arange(len(scenario.cache.ids))
    true_labels = encode_labels(scenario.cache.labels, scenario.classes)
    one_hot = np.eye(len(scenario.classes))[true_labels]
    scores = rng.normal(size=one_hot.shape) + SCORE_MARGINS.get(method.classifier, 1) * one_hot
    earlier_predictions = np.tile(true_labels, (len(scenario.tasks) - 1, 1))
    layers = method.classifier in ("default", "peer") and "layers" in scenario.cache.readouts
    result = build_result(
        scenario,
        FoldPredictions(
            scenario.tasks,
            indices,
            indices % 5,
            true_labels,
            scores,
            earlier_predictions,
            state_bytes=2_500_000,
        ),
        readout=method.readout or ("layers" if layers else "final"),
        told_task=method.classifier == "single",
        stores_examples=method.classifier in ("joint", "icarl"),
    )
    result.metrics["reported"] = result.metrics["accuracy"] + 1
    return result


def _create_params(pairs):
    entries = {
        name: dict(zip(("dataset", "backbone"), name.split("-"), strict=True), source="x.npz")
        for name in pairs
    }
    return validate_params(
        read_yaml(Path(__file__).parents[2] / "params.yaml")
        | {
            "backbones": {name: {"model": name} for name in ("clip", "panderm")},
            "pairs": entries,
            "checkpoints": {},
            "tasks": {},
            "spread": {"rows": ["nmc"], "seeds": 2, "orders": 1},
        }
    )


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """A workspace with the results of three pairs, and no cache."""
    directory, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    with chdir(directory):
        for name, (classes, overrides) in PAIRS.items():
            codes = np.arange(len(classes)).repeat(12)
            x = rng.normal(size=(len(codes), 8)) + 3 * np.eye(8)[codes]
            write_cache(
                get_cache_path(name),
                ids=[f"SECRET_image{n}" for n in range(len(x))],
                labels=np.array(classes)[codes],
                groups=[f"SECRET_lesion{n // 2}" for n in range(len(x))],
                embeddings=x,
                dataset=name.split("-")[0],
                metadata=METADATA,
                **{"layers": x.reshape(-1, 2, 4)} | overrides,
            )
            scenario = open_scenario(get_cache_path(name))
            for stage, keys in STAGES.items():
                keys = [] if (name, stage) == ("ham-panderm", "ablation") else keys
                run = lambda method, scenario=scenario: _simulate_result(scenario, method, rng)  # noqa: E731
                write_method_results(get_result_path(name, stage), scenario, keys, run)
            evaluations.evaluate_variability(_create_params([name]), name)
            reports.write_projection(_create_params([name]), name)
            get_cache_path(name).unlink()
    return directory


@pytest.fixture(scope="session")
def create_params():
    return lambda *pairs: _create_params(pairs or PAIRS)


@pytest.fixture(scope="session")
def load_report(workspace, create_params):
    def read_pairs(*pairs):
        with chdir(workspace):
            return reports.read_report(create_params(*pairs))

    return read_pairs


@pytest.fixture(scope="session")
def read_stage(workspace):
    """A function that parses the JSON file of a pair and stage."""
    return lambda pair, stage: json.loads((workspace / get_result_path(pair, stage)).read_text())


@pytest.fixture(scope="session")
def report_directory(workspace, create_params):
    """The output of `tables` for a real pair and a generated one with markup in class names."""
    with chdir(workspace):
        reports.write_tables(create_params("ham-clip", "own-clip"))
    return workspace / "reports"
