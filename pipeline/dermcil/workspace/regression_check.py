"""`dermcil compare`: check the metrics in the tables against a baseline."""

import json
from pathlib import Path

from dermcil.core.errors import UserError, wrap_errors

# In points: enough for rounding to change the prediction of one image of the demo's rarest class.
# The published protocol tests a fifth of the images, so there an image weighs five times as much.
TOLERANCE, PUBLISHED_TOLERANCE = 1.5, 5.0
# A baseline from release 0.1.0 lacks these metrics, so they are compared only if it has them.
_OPTIONAL_METRICS = ("baac_within_domain",)

type Metrics = dict[tuple[str, str, str], float | None]


def compare(
    baseline: str | Path = "reports/baseline.json", current: str | Path = "reports/rows.json"
) -> str:
    """Check that every metric is within its tolerance of the baseline.

    Args:
        baseline: An earlier copy of reports/rows.json.
        current: The metrics to check, in the same format.

    Returns:
        A summary with the largest difference.

    Raises:
        UserError: If a metric differs by more than its tolerance, or is in only one file.
            Only `baac_within_domain` may be absent from the baseline.
    """
    before, after = _read_metrics(Path(baseline)), _read_metrics(Path(current))
    differences, errors = [], []
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old is not None and new is not None:
            differences.append(abs(new - old))
            if differences[-1] <= (PUBLISHED_TOLERANCE if key[2] == "reported" else TOLERANCE):
                continue
        elif old is None and (new is None or key[2] in _OPTIONAL_METRICS):
            continue
        errors.append(f"  {' '.join(key)}: {_format_metric(old)} -> {_format_metric(new)}")
    if errors:
        raise UserError(
            f"These metrics have moved too far from {baseline}:\n{'\n'.join(errors)}\n"
            f"If that is intended, copy {current} to {baseline} and commit both."
        )
    largest = max(differences, default=0.0)
    return f"All {len(differences)} metrics are within {largest:.2f} points of {baseline}."


def _format_metric(metric: float | None) -> str:
    return "none" if metric is None else f"{metric:.2f}"


def _read_metrics(path: Path) -> Metrics:
    message = f"{path} is not a copy of reports/rows.json."
    with wrap_errors(message, ValueError, TypeError, AttributeError):
        return {
            (pair, method, name): None if metric is None else float(metric)
            for pair, methods in json.loads(path.read_bytes()).items()
            for method, metrics in methods.items()
            for name, metric in metrics.items()
        }
