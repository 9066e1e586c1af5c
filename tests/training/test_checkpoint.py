"""A checkpoint as a backbone, and the test samples that it must be rejected for."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file

import dermcil
import layouts
from dermcil.backbones.hierarchical import load_network
from dermcil.scenarios.pool import Pool
from dermcil.storage.checkpoint import FORMAT, read_training_fingerprints
from dermcil.training import pixels


@pytest.fixture
def cache(ham, checkpoint, tmp_path):
    return dermcil.embed(ham, checkpoint, tmp_path / "own.h5")


def test_cache_equals_the_readouts_of_the_training_pixels(ham, checkpoint, cache):
    images = pixels.decode_images(Pool.from_manifests([ham]).paths, 32)
    images = pixels.BatchLoader(images, torch.device("cpu")).load_batch(np.arange(len(images)))
    with torch.no_grad():
        final, layers = load_network(checkpoint).compute_readouts(images).values()
    np.testing.assert_allclose(cache.vectors("final"), final, atol=1e-4)
    np.testing.assert_allclose(cache.vectors("layers"), layers, atol=1e-4)


def test_training_lesions_are_rejected_except_with_the_fixed_split(cli, ham, cache, tmp_path):
    splits = Pool.from_manifests([ham]).splits
    assert (cache.seen == (splits == "train")).all()
    relabelled = dermcil.import_embeddings(cache.path, tmp_path / "copy.h5", manifest=ham)
    for options in ([], ["--split", "holdout"], ["--classifier", "nmc", "--protocol", "published"]):
        assert "--split fixed" in cli("evaluate", relabelled.path, *options, code=1)
    result = dermcil.evaluate(cache.path, split="fixed")
    assert set(result.predictions["id"]) == set(cache.ids[splits == "test"])


def test_training_lesions_are_detected_in_another_data_set(cli, ham, checkpoint, tmp_path):
    """Under other names, and with other lesion ids, so that the test split differs."""
    table = pd.read_csv(ham, dtype=str).assign(dataset_name="clinic")
    table = table.assign(id="x" + table.index.astype(str), group=table["group"].str[4:])
    table.to_csv(other := ham.with_name("renamed.csv"), index=False)
    cache = dermcil.embed(other, checkpoint, tmp_path / "other.h5")
    finetune_command = [
        "finetune",
        other,
        "--backbone",
        checkpoint,
        "-o",
        tmp_path / "t.safetensors",
    ]
    for command in (["evaluate", cache.path, "--split", "fixed"], finetune_command):
        assert "among the inputs" in cli(*command, code=1)
    assert "no fair test" in cli("few-labels", cache.path, code=1)


def test_pretraining_excludes_lesions_that_any_data_set_holds_out(ham, tmp_path):
    layouts.write_isic2018(tmp_path / "isic", lesions=14)
    dermcil.prepare("isic2018", tmp_path / "isic", tmp_path / "isic.csv")
    single, pooled = Pool.from_manifests([ham]), Pool.from_manifests([tmp_path / "isic.csv", ham])
    names = [
        sorted(p.paths[index].name for index in p.select_pretraining_samples())
        for p in (single, pooled)
    ]
    assert names[0] == names[1]


def test_the_file_names_no_image_or_lesion(cli, checkpoint):
    assert len(read_training_fingerprints(checkpoint))
    assert not any(name in checkpoint.read_bytes() for name in (b"ISIC_", b"HAM_0", b".jpg"))
    assert "step: pretrain" in cli("info", checkpoint)


def test_a_model_learns_and_predicts_on_it(cli, ham, checkpoint, tmp_path):
    cli("learn", tmp_path / "m.model", ham, "--backbone", checkpoint)
    predict = ("predict", tmp_path / "m.model", layouts.write_image(tmp_path / "a.jpg", "df"))
    assert "--weights" in cli(*predict, code=1)
    assert "df" in cli(*predict, "--weights", checkpoint).splitlines()[1].split()[1]


def test_invalid_checkpoints_are_rejected(cli, ham, checkpoint, tmp_path):
    truncated, newer = tmp_path / "truncated.safetensors", tmp_path / "newer.safetensors"
    truncated.write_bytes(checkpoint.read_bytes()[:5000])
    save_file({}, newer, {FORMAT: json.dumps({"format_version": 2})})
    messages = {
        truncated: "corrupt",
        newer: "Upgrade",
        tmp_path / "no.safetensors": "no checkpoint at",
    }
    for file, message in messages.items():
        assert message in cli("embed", ham, "--backbone", file, "-o", tmp_path / "c.h5", code=1)
