"""Plug-in learners and corrupt caches, under DVC itself."""

import json
from pathlib import Path

import h5py

from caches import write_lesion_cache

LEARNER = """
from dermcil.learners.core.base import Learner
from dermcil.learners.core.sums import Sums

class Mine(Learner):
    def _start(self, shape):
        self._sums = Sums(shape[0])

    def _learn(self, x, codes, groups):
        self._sums.update(x, codes)

    def _scores(self, x):
        return +x @ self._sums.means.T
"""


def read_baac(name):
    return json.loads(Path("reports/rows.json").read_text())["demo-clip"][name]["baac"]


def test_a_plug_in_gets_a_row_and_an_edit_reruns_only_that_row(workspace):
    write_lesion_cache(Path("data/demo.h5"))
    Path("local.py").write_text(LEARNER)
    distribution = Path("pipeline/installed-1.0.dist-info")  # pipeline/ is the stages' PYTHONPATH
    distribution.mkdir()
    (distribution / "METADATA").write_text("Name: installed\nVersion: 1.0\n")
    (distribution / "entry_points.txt").write_text("[dermcil.learners]\nextra = installed:Mine\n")
    Path("pipeline/installed.py").write_text(LEARNER)
    workspace.update_params(
        baselines=["local:Mine", "extra"], spread={"rows": ["local:Mine"], "seeds": 2, "orders": 1}
    )
    workspace.run_dvc("repro")
    original_baac = read_baac("extra")
    assert read_baac("local:Mine") == original_baac > 50
    assert "local:Mine" in Path("reports/table1.csv").read_text()

    Path("local.py").write_text(LEARNER.replace("+x", "-1 * x"))
    output = workspace.run_command("dvc", "repro")
    stages = [
        line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")
    ]
    assert stages == ["plugin_digests@all", "code_digests", "plugins@demo-clip", "tables"]
    assert "Evaluating local:Mine" in output
    assert "Evaluating extra" not in output
    assert read_baac("local:Mine") < read_baac("extra") == original_baac

    workspace.run_command("git", "add", ".")
    workspace.run_command("git", "add", "--force", distribution)
    workspace.run_command("git", "commit", "-m", "Add a learner")
    experiment = ("exp", "run", "--temp", "-S", "classifier=local:Mine", "evaluate@demo-clip")
    assert workspace.run_dvc(*experiment) == {"check_inputs", "evaluate@demo-clip"}


def test_a_corrupt_cache_fails_the_stage_and_is_named(workspace):
    write_lesion_cache(Path("data/demo.h5"))
    workspace.run_dvc("repro", "code_digests", "embed@demo-clip")
    path = Path("features/demo-clip.h5")
    with h5py.File(path) as file:
        offset = file["embeddings"].id.get_chunk_info(0).byte_offset
    original = path.read_bytes()
    path.write_bytes(original[:offset] + bytes(64) + original[offset + 64 :])
    workspace.run_command("dvc", "commit", "--force", "embed@demo-clip")
    output = workspace.run_command("dvc", "repro", "baselines@demo-clip", code=1)
    assert str(path) in next(line for line in output.splitlines() if line.startswith("error:"))
    assert not Path("reports/results/demo-clip/baselines.json").exists()

    path.write_bytes(original)
    workspace.run_dvc("repro", "baselines@demo-clip")
    assert (
        "metrics"
        in json.loads(Path("reports/results/demo-clip/baselines.json").read_text())["slda"]
    )
