"""Evaluation of several methods on one scenario, written as input for the tables."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd

from dermcil.core.csv_io import write_csv
from dermcil.core.errors import UnsupportedScenarioError, UserError
from dermcil.core.progress import track_progress
from dermcil.evaluation.methods import MethodConfig, resolve_method
from dermcil.evaluation.result import Result, write_json
from dermcil.evaluation.workers import map_in_processes
from dermcil.scenarios.scenario import Scenario

logger = logging.getLogger(__name__)

_SAMPLE_COLUMNS = ["id", "group", "fold", "true_label"]


def write_method_results(
    path: Path,
    scenario: Scenario,
    names: Iterable[str],
    run_method: Callable[[MethodConfig], Result],
    worker_count: int = 1,
) -> None:
    """Evaluate each method, and write all results to a JSON file and a CSV file.

    The JSON file maps each method's name to its `metrics`, `method` and `details`, or to `refused`
    and the reason if it raised `UnsupportedScenarioError`. The CSV file has each test image's id,
    group, fold and true label, and one column of predictions for each method.

    Args:
        path: The JSON file. The CSV file has the same stem.
        scenario: Scenario on which `run_method` evaluates.
        names: Method names, as `resolve_method` accepts them.
        run_method: Function that evaluates one method. Several workers need it picklable.
        worker_count: Maximum number of processes that evaluate methods concurrently.

    Raises:
        UserError: If the cache is corrupt or a setting is invalid. No file is written.
    """
    methods = {name: resolve_method(name) for name in names}
    if reserved := methods.keys() & _SAMPLE_COLUMNS:
        raise UserError(f"The method name {min(reserved)!r} is reserved. Rename its entry point.")
    names = [
        name
        for name, method in methods.items()
        if method.readout != "final" or "layers" in scenario.cache.readouts
    ]
    results: dict[str, dict[str, object]] = {}
    predictions = pd.DataFrame(columns=_SAMPLE_COLUMNS)
    evaluate_method = partial(_evaluate_method, run_method, scenario)
    outcomes = map_in_processes(evaluate_method, names, worker_count)
    for name, result in zip(track_progress(names, "methods"), outcomes, strict=True):
        if isinstance(result, UnsupportedScenarioError):
            logger.warning("%s is skipped: %s", methods[name].title, result)
            results[name] = {"refused": str(result)}
            continue
        results[name] = {"metrics": result.metrics, "method": result.method}
        results[name]["details"] = result.details
        if predictions.empty:
            predictions = result.predictions[_SAMPLE_COLUMNS].copy()
        predictions[name] = result.predictions["predicted_label"]
    write_csv(predictions, path.with_suffix(".csv"))
    write_json(path, results)


def _evaluate_method(
    run_method: Callable[[MethodConfig], Result], scenario: Scenario, name: str
) -> Result | UnsupportedScenarioError:
    try:
        return run_method(resolve_method(name))
    except UnsupportedScenarioError as error:
        return error
    except UserError as error:
        raise UserError(f"Method {name!r} failed on {scenario.cache.path}: {error}") from error
    except Exception as error:
        error.add_note(f"Method {name!r} failed on {scenario.cache.path}.")
        raise
