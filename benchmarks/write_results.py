"""Write docs/results.md and the README's figure from a workspace in which `dvc repro` has run.

python benchmarks/write_results.py WORKSPACE [--note TEXT]...
"""

import contextlib
import resource
import shutil
import time
from dataclasses import replace

import numpy as np
from documentation import DOCS_DIRECTORY, parse_arguments, write_page
from even_lesions import find_odd_lesions

from dermcil.evaluation.metrics import compute_balanced_accuracy
from dermcil.evaluation.strict import measure_variability, run_strict_protocol
from dermcil.report import markdown
from dermcil.report.document import Section, Table, format_value
from dermcil.report.results import PairResults
from dermcil.scenarios.loading import open_scenario
from dermcil.workspace.params import load_params
from dermcil.workspace.paths import REPORTS, get_cache_path
from dermcil.workspace.reports import read_report

SUBGROUP_TABLES = ("subgroup_domain", "subgroup_sex", "subgroup_age")


def format_parity_baac(pair: PairResults, parity: int) -> str:
    """Return the BAAC of `default` on the HAM10000 lesions whose id modulo 2 is `parity`."""
    if pair.dataset != "ham":
        return ""
    frame = pair.predictions[find_odd_lesions(pair.predictions["group"]) == parity]
    codes = (np.searchsorted(sorted(pair.classes), frame[c]) for c in ("default", "true_label"))
    return f"{compute_balanced_accuracy(*codes):.2f}"


def run_checks(pair: PairResults) -> dict[str, str]:
    """Return the formatted robustness and cost measurements of `default`, by row title."""
    scenario = open_scenario(get_cache_path(pair.name), seed=pair.metadata["seed"])
    start = time.perf_counter()
    run_strict_protocol(replace(scenario, folds=scenario.folds[:1]), "default", None, {})
    seconds = time.perf_counter() - start
    scenario = replace(scenario, tasks=[[name] for name in scenario.classes])
    single_class_baac = measure_variability(scenario, "default", None, {}, seeds=1, orders=2)[
        "orders"
    ]["baac"]
    metrics, repeats = pair.get_result("default").metrics, pair.variability["default"]
    return {
        "": pair.title,
        f"BAAC, mean of {len(repeats['seeds']['baac'])} seeds": f"{repeats['seeds']['mean']:.2f}",
        "BAAC at the first seed": f"{metrics['baac']:.2f}",
        "… within each domain, averaged": format_value(metrics.get("baac_within_domain")),
        "… on even lesion ids, used for tuning": format_parity_baac(pair, 0),
        "… on odd lesion ids": format_parity_baac(pair, 1),
        "… with one class per task, in two orders": "{:.2f}, {:.2f}".format(*single_class_baac),
        "Range of BAAC over task orders": f"{repeats['orders']['range']:.2f}",
        "Calibration error": f"{metrics['calibration_error']:.3f}",
        "State, MB": f"{metrics['state_bytes'] / 1e6:.0f}",
        "Seconds for one fold, tested after each task": f"{seconds:.1f}",
    }


def filter_subgroup_tables(section: Section) -> Section:
    """Return `section` without the subgroup tables that are not in `SUBGROUP_TABLES`."""
    blocks = [
        filter_subgroup_tables(block) if isinstance(block, Section) else block
        for block in section.blocks
        if not (isinstance(block, Table) and block.key.startswith("subgroup_"))
        or block.key in SUBGROUP_TABLES
    ]
    return replace(section, blocks=blocks)


def main() -> None:
    """Write the page and copy the figure."""
    workspace, notes = parse_arguments(__doc__)
    with contextlib.chdir(workspace):
        report = read_report(load_params())
        columns = [run_checks(pair) for pair in report.pairs]
        shutil.copy(REPORTS / "figures/overview.png", DOCS_DIRECTORY / "overview.png")
    lines = [f"| {name} | {' | '.join(c[name] for c in columns)} |" for name in columns[0]]
    lines.insert(1, "|:--|" + "--:|" * len(columns))
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    write_page(
        "results.md",
        "# Results",
        "`benchmarks/write_results.py` generates this page from a workspace after `dvc repro`. "
        "[Protocols and metrics](protocols.md) defines the terms.",
        notes,
        markdown.render(*(t for tables in report.tables.values() for t in tables), level=2),
        markdown.render(report.replication, level=2),
        "## Checks of `default`",
        "\n".join(lines),
        f"The peak memory of these checks is {peak_gigabytes:.1f} GB.",
        markdown.render(filter_subgroup_tables(report.details), report.method, level=2),
    )


if __name__ == "__main__":
    main()
