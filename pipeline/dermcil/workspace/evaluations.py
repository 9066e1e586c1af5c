"""The stages from a cache to its results. Each takes the parameters and a key of `pairs`."""

import json
import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from dermcil.core.errors import UnsupportedScenarioError
from dermcil.core.files import hash_file, write_text
from dermcil.evaluation import strict as protocol
from dermcil.evaluation.comparison import write_method_results
from dermcil.evaluation.methods import (
    DEFAULT_METHODS,
    METHODS,
    PAPER_METHODS,
    MethodConfig,
    resolve_method,
)
from dermcil.evaluation.result import Result, write_json
from dermcil.evaluation.workers import count_workers
from dermcil.scenarios.loading import open_scenario
from dermcil.scenarios.scenario import Scenario
from dermcil.workspace.params import Params
from dermcil.workspace.paths import (
    DIGESTS,
    REPORTS,
    get_cache_path,
    get_plugin_stem,
    get_result_path,
)
from dermcil.workspace.predictions import load_predictions, save_predictions

logger = logging.getLogger(__name__)


def evaluate_classifier(params: Params, pair: str) -> None:
    """Write the DVC metrics and plots of `params.classifier` on the cache of `pair`."""
    settings = {**({"normalize": True} if params.normalize else {}), **params.settings}
    readout = None if params.readout == "auto" else params.readout
    if params.protocol == "strict":
        arguments = _open_scenario(params, pair), params.classifier, readout, settings
        predictions = protocol.predict_folds(*arguments)
        save_predictions(pair, predictions, *arguments)
        result = protocol.run_strict_protocol(*arguments, predictions)
    else:
        from dermcil.evaluation.evaluation import evaluate

        result = evaluate(
            get_cache_path(pair),
            params.classifier,
            protocol=params.protocol,
            tasks=params.get_tasks(pair),
            readout=readout,
            settings=settings,
        )
    result.save(REPORTS / "evaluate" / f"{pair}.json")
    logger.info(result.summary())


def evaluate_main_methods(params: Params, pair: str) -> None:
    """Evaluate `default` and the paper's methods on `pair`, under the strict protocol."""
    _write_strict_results(params, pair, "rows", [*DEFAULT_METHODS, *PAPER_METHODS])


def evaluate_baselines(params: Params, pair: str) -> None:
    """Evaluate the built-in methods in `params.baselines` on `pair`."""
    _write_strict_results(params, pair, "baselines", filter(METHODS.get, params.baselines))


def evaluate_ablations(params: Params, pair: str) -> None:
    """Evaluate the methods in `params.ablation` on `pair`."""
    _write_strict_results(params, pair, "ablation", params.ablation)


def replicate_paper(params: Params, pair: str) -> None:
    """Evaluate the paper's methods on `pair`, under the published protocol."""
    from dermcil.evaluation.published import open_published_scenario, run_published_protocol

    scenario = open_published_scenario(get_cache_path(pair), params.get_tasks(pair))

    def run_method(method: MethodConfig) -> Result:
        return run_published_protocol(scenario, method.classifier, **method.settings)

    # One worker, because the MLP takes most of the time, and uses all BLAS threads.
    write_method_results(get_result_path(pair, "published"), scenario, PAPER_METHODS, run_method)


def evaluate_variability(params: Params, pair: str) -> None:
    """Repeat the built-in methods in `params.spread.rows` over seeds and task orders."""
    _write_variability(params, pair, "spread", filter(METHODS.get, params.spread.rows))


def evaluate_plugins(params: Params, pair: str) -> None:
    """Evaluate each plug-in learner on `pair`, unless its code and inputs are unchanged.

    DVC fixes the list of stages before it runs any, and cannot filter a list of parameters. So all
    plug-ins share one stage, and a file beside each result records what produced it.
    """
    digests = json.loads((DIGESTS / "plugins").read_bytes())
    inputs = [params.get_tasks(pair), params.split, params.seed]
    inputs += [params.spread.seeds, params.spread.orders, hash_file(get_cache_path(pair))]
    for name in params.plugin_methods:
        stem, key = get_plugin_stem(name), json.dumps([digests[name], *inputs])
        record = get_result_path(pair, f"{stem}-inputs")
        if _describe_result(key, pair, stem) != (record.exists() and record.read_text()):
            logger.info("Evaluating %s on %s", name, pair)
            _write_strict_results(params, pair, stem, [name])
            _write_variability(params, pair, f"{stem}-spread", {name} & {*params.spread.rows})
            write_text(record, _describe_result(key, pair, stem))
    # The output must exist without plug-ins too.
    write_json(get_result_path(pair, "plugins/index"), digests)


def _describe_result(key: str, pair: str, stem: str) -> str:
    """Return `key` with the hashes of a plug-in's outputs, so that a corrupt one is replaced."""
    path = get_result_path(pair, stem)
    outputs = (path, path.with_suffix(".csv"), get_result_path(pair, f"{stem}-spread"))
    return json.dumps([key, *map(hash_file, filter(Path.exists, outputs))])


def _write_strict_results(params: Params, pair: str, stem: str, names: Iterable[str]) -> None:
    scenario = _open_scenario(params, pair)
    path, run_method = get_result_path(pair, stem), partial(_run_strict, pair, scenario)
    write_method_results(path, scenario, names, run_method, count_workers(scenario))


def _run_strict(pair: str, scenario: Scenario, method: MethodConfig) -> Result:
    arguments = scenario, method.classifier, method.readout, method.settings
    return protocol.run_strict_protocol(*arguments, load_predictions(pair, *arguments))


def _write_variability(params: Params, pair: str, stem: str, names: Iterable[str]) -> None:
    scenario, counts = _open_scenario(params, pair), (params.spread.seeds, params.spread.orders)
    results = {}
    for name in names:
        method = resolve_method(name)
        arguments = scenario, method.classifier, method.readout, method.settings
        known = load_predictions(pair, *arguments)
        try:
            results[name] = protocol.measure_variability(*arguments, *counts, known)
        except UnsupportedScenarioError as error:
            logger.warning("%s is skipped: %s", method.title, error)
    write_json(get_result_path(pair, stem), results)


def _open_scenario(params: Params, pair: str) -> Scenario:
    return open_scenario(
        get_cache_path(pair),
        tasks=params.get_tasks(pair),
        split=params.split,
        seed=params.seed,
        kind=params.scenario,
        shots=params.shots,
    )
