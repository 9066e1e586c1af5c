"""The precision in which `learn` and `predict` embed images for an existing model."""

import pytest

from dermcil import UserError, info, learn, predict
from dermcil.backbones import registry
from model.samples import list_samples, write_directories, write_vectors


@pytest.fixture
def requested(monkeypatch):
    """The precisions passed to `registry.resolve_backbone`."""
    precisions, resolve = [], registry.resolve_backbone

    def record_precision(name, weights, precision, *args):
        precisions.append(precision)
        return resolve(name, weights, precision, *args)

    monkeypatch.setattr(registry, "resolve_backbone", record_precision)
    return precisions


def train_model(precision):
    recipe = registry.resolve_backbone(
        "clip", None, "int8" if precision == "int8" else "float32"
    ).recipe
    fields = {"backbone": "clip", "recipe": recipe | {"precision": precision}, "imported": False}
    learn("m", write_vectors("a.h5", list_samples(nv=range(10)), **fields))
    return write_directories("new", mel=range(10))


@pytest.mark.parametrize(
    ("trained", "options", "expected"),
    [
        ("float32", [], "auto"),
        ("float16", [], "auto"),
        ("int8", [], "int8"),
        ("float16", ["--precision", "float32"], "float32"),
    ],
)
def test_new_images_use_a_compatible_precision(cli, requested, trained, options, expected):
    images = train_model(trained)
    cli("predict", "m", images, *options)
    cli("learn", "m", images, *options)
    assert requested[-2:] == [expected] * 2
    assert (info("m").images, info("m").recipe["precision"]) == (20, trained)


@pytest.mark.parametrize(("trained", "precision"), [("float32", "int8"), ("int8", "float32")])
@pytest.mark.parametrize("function", [learn, predict])
def test_int8_and_float_vectors_are_never_mixed(function, trained, precision):
    images = train_model(trained)
    with pytest.raises(UserError, match=f"precision is '{trained}'.*'{precision}'"):
        function("m", images, precision=precision)


@pytest.mark.parametrize("function", [learn, predict])
def test_a_precision_is_rejected_for_a_cache(function):
    train_model("float32")
    with pytest.raises(UserError, match="--precision"):
        function("m", "a.h5", precision="int8")


def test_a_new_model_uses_the_requested_precision():
    update = learn("m", write_directories("a", nv=range(10)), precision="int8")
    assert update.model.recipe["precision"] == "int8"
