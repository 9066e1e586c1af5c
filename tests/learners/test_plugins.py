"""Learners from outside the package: entry points and `module:Class`."""

import sys

import numpy as np
import pytest
from sklearn.base import clone

from dermcil.core.errors import UserError
from dermcil.core.plugins import find_plugin_source, list_plugins
from dermcil.learners.registry import PLUGIN_GROUP, create_learner, list_learners

# The recipe in the manual of version 0.1.0
COSINE = """
from dataclasses import dataclass

from dermcil.learners.core.base import Learner
from dermcil.learners.core.sums import Sums
from dermcil.learners.core.vectors import unit


@dataclass(eq=False, kw_only=True)
class Cosine(Learner):
    sharpness: float = 20.0

    def _start(self, shape):
        self._sums = Sums(shape[0])

    def _learn(self, x, codes, groups):
        self._sums.update(unit(x), codes)

    def _scores(self, x):
        return self.sharpness * unit(x) @ unit(self._sums.means).T
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "lab_cosine.py").write_text(COSINE)
    yield
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def assert_cosine_scores(name):
    learner = create_learner(name, sharpness=5.0).partial_fit(np.eye(2), ["nv", "mel"])
    np.testing.assert_allclose(learner.compute_scores([[3, 4]]), [[4, 3]], rtol=1e-6)


def test_module_in_the_working_directory_is_loaded():
    assert_cosine_scores("lab_cosine:Cosine")


def test_entry_point_is_loaded_and_cannot_replace_a_built_in_learner(tmp_path, monkeypatch):
    distribution = tmp_path / "lab-1.0.dist-info"
    distribution.mkdir()
    (distribution / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (distribution / "entry_points.txt").write_text(
        f"[{PLUGIN_GROUP}]\ncosine = lab_cosine:Cosine\nnmc = lab_cosine:Cosine\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert list_plugins(PLUGIN_GROUP) == ["cosine", "nmc"]
    assert list_learners().count("nmc") == list_learners().count("cosine") == 1
    assert find_plugin_source("cosine", PLUGIN_GROUP) == tmp_path / "lab_cosine.py"
    assert_cosine_scores("cosine")
    assert type(create_learner("nmc")).__name__ == "NearestMean"


def test_source_is_found_without_importing_its_packages(tmp_path):
    source = tmp_path / "lab_package" / "namespace" / "module.py"
    source.parent.mkdir(parents=True)
    for path in (source, tmp_path / "lab_package" / "__init__.py"):
        path.write_text("raise RuntimeError")
    assert find_plugin_source("lab_package.namespace.module:Class", PLUGIN_GROUP) == source


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cosine", "nmc.*module:Class"),
        ("lab_absent:Cosine", "Save it as lab_absent.py"),
        ("lab_cosine.py:Cosine", "Cannot find the module"),
        ("./lab_cosine.py:Cosine", "no path"),
        ("lab_cosine:", "module:Class"),
        ("lab_cosine:Sine", "no attribute 'Sine'"),
        ("lab_cosine:Sums", "must be a subclass"),
        ("lab_cosine:Learner", "abstract methods '_learn', '_scores', '_start'"),
        ("lab_required:Cosine", "without arguments.*sharpness"),
        ("lab_dependency:Cosine", "No module named 'lab_absent'"),
        ("lab_syntax:Cosine", "SyntaxError.*line 1"),
    ],
)
def test_invalid_plugin_is_rejected(name, message, tmp_path):
    (tmp_path / "lab_dependency.py").write_text("import lab_absent")
    (tmp_path / "lab_required.py").write_text(COSINE.replace(" = 20.0", ""))
    (tmp_path / "lab_syntax.py").write_text("class Cosine(")
    with pytest.raises(UserError, match=message):
        create_learner(name)


def test_setting_without_a_scope_applies_after_training():
    learner = create_learner("lab_cosine:Cosine").fit(np.eye(2), ["nv", "mel"])
    assert learner.compute_scores([[0, 1]]).tolist() == [[20, 0]]
    assert learner.set_params(sharpness=3).compute_scores([[0, 1]]).tolist() == [[3, 0]]


@pytest.mark.parametrize("decorator", ["", "@dataclass(eq=False, kw_only=True)"])
def test_subclass_adds_settings_and_overrides_defaults(decorator, tmp_path):
    (tmp_path / "lab_subclass.py").write_text(
        "from dataclasses import dataclass, field\n"
        "from dermcil.learners.baselines.slda import SLDA\n"
        f"{decorator}\n"
        "class Subclass(SLDA):\n"
        "    shrinkage = 4.0\n"
        "    widths: list[int] = field(default_factory=list)\n"
    )
    settings = clone(create_learner("lab_subclass:Subclass")).get_params()
    assert (settings["shrinkage"], settings["widths"]) == (4.0, [])
