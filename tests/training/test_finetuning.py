import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import dermcil
from dermcil.backbones.hierarchical import HierarchicalTransformer
from dermcil.core.transformer_config import resolve_config
from dermcil.training.distributed import DistributedContext
from dermcil.training.explain import compute_maps
from dermcil.training.finetuning import ClassificationObjective
from dermcil.training.resume import ResumeState
from dermcil.training.trainer import Trainer, TrainingConfig


def test_each_class_weighs_the_same_in_the_loss():
    scores, targets = torch.randn(10, 2), torch.tensor([0] * 9 + [1])
    loss = ClassificationObjective(torch.nn.Identity(), np.array([9, 1]))(scores, targets)["loss"]
    unweighted_loss = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
    by_class = [
        unweighted_loss(scores[targets == code], targets[targets == code]) for code in (0, 1)
    ]
    assert loss.item() == pytest.approx(sum(by_class).item() / 2, rel=1e-5)


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path):
    network, x = torch.nn.Linear(3, 2), torch.randn(8, 3)
    metrics, weights = iter([1, 5, 2, 5, 3, 9]), []

    def compute_baac():
        weights.append(network.weight.clone())
        return next(metrics)

    trainer = Trainer(
        ClassificationObjective(network, np.array([4, 4])),
        lambda indices: (x[indices], torch.from_numpy(indices % 2)),
        np.arange(8),
        TrainingConfig(100, 4, 0.1, patience=3),
        DistributedContext(torch.device("cpu")),
    )
    assert (
        len(trainer.run_epochs(ResumeState(tmp_path / "run", "key"), lambda _: None, compute_baac))
        == 5
    )
    assert torch.equal(network.weight, weights[1])


def test_a_checkpoint_is_tuned_scored_and_explained(cli, ham, checkpoint, tmp_path):
    tuned = tmp_path / "tuned.safetensors"
    options = ("--backbone", checkpoint, "--epochs", 15, "--batch-size", 16)
    printed = cli("finetune", ham, *options, "-o", tuned)
    metrics = json.loads((tmp_path / "tuned.json").read_text())
    assert metrics["baac"] > 60
    assert f"{metrics['baac']:.2f}" in printed
    assert list(pd.read_csv(tmp_path / "tuned-curve.csv"))[:3] == ["epoch", "loss", "val_baac"]
    cache = dermcil.embed(ham, tuned, tmp_path / "tuned.h5")
    assert (~cache.seen).sum() == metrics["test_images"]

    image, widths = pd.read_csv(ham)["path"][0], []
    for file in (checkpoint, tuned):
        (map_path,) = dermcil.explain(file, image, tmp_path / "maps")
        widths.append(Image.open(map_path).width)
    assert widths[1] / widths[0] == pytest.approx(5 / 4, abs=0.01)
    assert "akiec, bcc" in cli("explain", tuned, image, "--label", "x", code=1)
    assert "finetune" in cli("explain", checkpoint, image, "--label", "mel", code=1)


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "resnet10t", "densenet121"])
def test_timm_models_work_as_baselines(cli, ham, tmp_path, name):
    output = tmp_path / "baseline.safetensors"
    metrics = dermcil.finetune(
        ham, f"timm:{name}", output, epochs=1, image_size=64, labels=0.1, random_weights=True
    )
    assert metrics["method"]["backbone"].startswith(f"timm:{name}")
    assert np.sum(metrics["confusion"]) == metrics["test_images"]
    assert "baseline from timm" in cli("embed", ham, "--backbone", output, "-o", "c.h5", code=1)


def test_the_maps_are_the_networks_own_attention_and_logits():
    torch.manual_seed(0)
    network, image = (
        HierarchicalTransformer(resolve_config("tiny"), 3).eval(),
        torch.randn(3, 96, 96),
    )
    (attention, activation), weights = compute_maps(network, image), []
    # With gradients enabled, timm passes the attention weights through attn_drop.
    for block in network.stages[1].blocks:
        block.attn.attn_drop.register_forward_hook(lambda _m, _i, out: weights.append(out))
    logits = network(image[None])[0].detach()
    expected = 36 * torch.cat(weights).mean((0, 1, 2)).view(6, 6).detach()
    np.testing.assert_allclose(attention[1], expected, atol=1e-5)
    np.testing.assert_allclose(activation.mean((1, 2)), logits, atol=1e-5)
    assert [stage.shape for stage in attention] == [(12, 12), (6, 6), (3, 3)]


def test_images_too_small_for_a_baseline_are_rejected(cli, ham, tmp_path):
    options = ("--backbone", "timm:inception_v3", "--random-weights", "--image-size", 64)
    assert "native size is 299" in cli("finetune", ham, *options, "-o", tmp_path / "c", code=1)


def test_runs_whose_names_differ_after_a_dot_keep_their_metrics(ham, tmp_path):
    for name in ("lr0.1", "lr0.01"):
        dermcil.finetune(
            ham, "tiny", tmp_path / f"{name}.safetensors", epochs=1, image_size=32, labels=0.1
        )
    assert sorted(file.name for file in tmp_path.glob("*.json")) == ["lr0.01.json", "lr0.1.json"]
