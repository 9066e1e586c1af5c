"""The function behind each stage of dvc.yaml and studies/dvc.yaml."""

from pkgutil import resolve_name

from dermcil.core.errors import UserError, validate_choice
from dermcil.workspace.create import hash_package
from dermcil.workspace.params import load_params
from dermcil.workspace.paths import PACKAGE_HASH

# Stage name: `module:function` in this package. A stage imports only its own module.
STAGES = {
    "plugin_digests": "digests:write_plugin_digests",
    "code_digests": "digests:write_code_digests",
    "check_inputs": "inputs:check_inputs",
    "prepare": "features:write_manifest",
    "checkpoint": "features:hash_checkpoint",
    "embed": "features:write_cache",
    "evaluate": "evaluations:evaluate_classifier",
    "rows": "evaluations:evaluate_main_methods",
    "baselines": "evaluations:evaluate_baselines",
    "ablate": "evaluations:evaluate_ablations",
    "replicate": "evaluations:replicate_paper",
    "spread": "evaluations:evaluate_variability",
    "plugins": "evaluations:evaluate_plugins",
    "project": "reports:write_projection",
    "tables": "reports:write_tables",
    "pretrain": "studies:pretrain_variant",
    "study": "studies:run_study",
}


def run_stage(name: str, item: str | None = None) -> None:
    """Run one stage in the workspace that is the working directory.

    Args:
        name: A key of `STAGES`.
        item: Key of the data set, checkpoint, pair, variant or study, for a `foreach` stage.

    Raises:
        UserError: If the stage or its input is invalid, or dermcil has changed since `init`.
    """
    validate_choice("stage", name, STAGES)
    params = load_params()
    if PACKAGE_HASH.exists() and PACKAGE_HASH.read_text().strip() != hash_package():
        raise UserError(
            f"The installed dermcil differs from the one in {PACKAGE_HASH}, so DVC cannot tell "
            "which results are stale. Run `dermcil init .`, then repeat the command."
        )
    resolve_name(f"dermcil.workspace.{STAGES[name]}")(params, *([item] if item else []))
