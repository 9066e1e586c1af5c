"""`dermcil init`: create a DVC workspace for the installed package, or upgrade one."""

import subprocess
from contextlib import chdir
from pathlib import Path

from dermcil.core.errors import UserError
from dermcil.core.files import hash_file, write_atomically, write_text
from dermcil.workspace.imports import hash_strings
from dermcil.workspace.paths import PACKAGE, PACKAGE_HASH, STUDIES

_TEMPLATES = {
    "dvc.yaml": "dvc-yaml",
    "params.yaml": "params-yaml",
    "pipeline/plugins.yaml": "plugins-yaml",
    ".gitignore": "gitignore",
    ".dvcignore": "dvcignore",
    ".dvc/config": "dvc-config",
    ".dvc/.gitignore": "dvc-gitignore",
}


def create_workspace(directory: str | Path) -> None:
    """Create a workspace, or bring an existing one up to date with the installed dermcil.

    Existing files keep the user's settings, stages and ignore rules.

    Args:
        directory: A new directory, or an existing workspace.

    Raises:
        UserError: If `directory` holds a DVC pipeline that is not dermcil's.
    """
    from dermcil.workspace.migration import migrate_workspace

    pipeline = Path(directory, "dvc.yaml")
    if pipeline.exists() and b"dermcil" not in pipeline.read_bytes():
        raise UserError(f"{directory} holds another DVC pipeline. Name a new directory.")
    pipeline.parent.mkdir(parents=True, exist_ok=True)
    with chdir(directory):
        for name, template in _TEMPLATES.items():
            if not (path := Path(name)).exists():
                write_text(path, read_template(template))
            elif name.endswith("ignore"):
                _prepend_rules(path, read_template(template))
        write_text(Path("data/checkpoints/.gitkeep"), "")
        _disable_dvc_telemetry()
        migrate_workspace()
        if not Path("pipeline", PACKAGE.name).is_dir():
            write_text(PACKAGE_HASH, f"{hash_package()}\n")
        if not Path(".git").exists():
            subprocess.run(["git", "init", "--quiet"], check=True)


def add_studies(directory: str | Path = ".") -> None:
    """Add studies/dvc.yaml and studies/params.yaml, unless they exist.

    They are added on request, because `dvc status` and `dvc push` warn about stages never run.

    Args:
        directory: An existing workspace.

    Raises:
        UserError: If `directory` has no valid params.yaml.
    """
    from dermcil.workspace.params import load_params

    with chdir(directory):
        load_params()
        for name in ("dvc", "params"):
            if not (path := STUDIES / f"{name}.yaml").exists():
                write_text(path, read_template(f"studies-{name}-yaml"))


def hash_package() -> str:
    """Return a digest of the installed package's modules and report templates."""
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.glob("report/templates/[!.]*")]
    return hash_strings(map(hash_file, files))


def read_template(name: str) -> str:
    """Return the text of the file `name` in templates/, up to its section for checkouts."""
    text = (PACKAGE / "workspace/templates" / name).read_text(encoding="utf-8")
    return text.partition("\n# Only in a checkout")[0]


def _prepend_rules(path: Path, rules: str) -> None:
    """Put `rules` first, so that the user's rules take precedence: the last match decides."""
    current = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    required = {line for line in rules.splitlines() if line and not line.startswith("#")}
    if not required <= set(current.splitlines()):
        # Version 0.1.0 copied these two exceptions from the checkout.
        current = current.replace("!/docs/*.png\n!/tests/model/*.model\n", "")
        with write_atomically(path) as partial:
            partial.write_text(rules + current, encoding="utf-8", errors="surrogateescape")


def _disable_dvc_telemetry() -> None:
    from dvc.config import Config

    config = Config(".dvc")
    if missing := {"analytics", "check_update"} - config.load_one("repo")["core"].keys():
        with config.edit("repo") as settings:
            settings["core"].update(dict.fromkeys(missing, False))
