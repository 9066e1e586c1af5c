import pytest
from ruamel.yaml import YAML

import shell
from dermcil.workspace.create import create_workspace

# Small and quick. The checkout's own params.yaml is the user's to change.
PARAMS = {
    "generate": [],
    "datasets": {},
    "backbones": {"clip": {"model": "clip"}},
    "checkpoints": {},
    "pairs": {"demo-clip": {"dataset": "demo", "backbone": "clip", "source": "data/demo.h5"}},
    "tasks": {},
    "split": "holdout",
    "seed": 0,
    "classifier": "default",
    "normalize": False,
    "readout": "auto",
    "protocol": "strict",
    "settings": {},
    "baselines": ["slda"],
    "ablation": [],
    "spread": {"rows": ["nmc"], "seeds": 2, "orders": 2},
}


class Workspace:
    def __init__(self, directory):
        self.directory = directory

    def update_params(self, **changes):
        YAML().dump(
            YAML().load(self.directory / "params.yaml") | changes, self.directory / "params.yaml"
        )

    def run_command(self, *command, code=0):
        return shell.run_command(self.directory, *command, code=code)

    def run_dvc(self, *command):
        """Return the stages that ran, apart from those that only hash code."""
        lines = self.run_command("dvc", *command).splitlines()
        stages = {line.split("'")[1] for line in lines if line.startswith("Running stage")}
        return stages - {"code_digests", "plugin_digests@all"}

    def clone_to(self, directory):
        self.run_command("git", "clone", ".", directory)
        create_workspace(directory)
        return Workspace(directory)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A new workspace, which is also the working directory."""
    directory = tmp_path / "study"
    create_workspace(directory)
    YAML().dump(PARAMS, directory / "params.yaml")
    monkeypatch.chdir(directory)
    return Workspace(directory)
