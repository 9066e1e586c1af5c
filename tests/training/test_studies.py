import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import dermcil
from caches import write_lesion_cache
from dermcil.core.splits import assign_fixed_split
from dermcil.scenarios.pool import Pool
from dermcil.studies import designs
from dermcil.studies.methods import FrozenMethod
from dermcil.studies.networks import FineTunedMethod
from dermcil.training.distributed import DistributedContext
from dermcil.training.initial_model import resolve_initial_model
from dermcil.training.pixels import decode_images
from dermcil.training.trainer import TrainingConfig


def create_cache(path, **fields):
    return dermcil.read_cache(write_lesion_cache(path, lesions=30, spread=2, **fields))


def test_all_labels_match_evaluate_and_fewer_labels_score_lower(cli, tmp_path):
    cache = create_cache(tmp_path / "a.h5")
    cli("few-labels", cache.path, "--share", 0.1, "--share", 1, "-o", tmp_path / "few.csv")
    few, full = pd.read_csv(tmp_path / "few.csv").to_dict("records")
    expected = dermcil.evaluate(cache.path, split="fixed").metrics
    for name in ("accuracy", "baac", "macro_f1", "auroc"):
        assert full[name] == pytest.approx(expected[name], abs=1e-2)
    assert (few["runs"], full["runs"]) == (5, 1)
    assert few["baac"] < full["baac"]
    assert f"{few['baac']:.2f} ± {few['baac_deviation']:.2f}" in (tmp_path / "few.md").read_text()


def test_transfer_is_on_the_shared_classes_under_their_common_names(tmp_path):
    source, other = (
        create_cache(tmp_path / "a.h5"),
        create_cache(tmp_path / "b.h5", seed=1, prefix="b"),
    )
    names = {"nv": "common nevus", "mel": "melanoma"}
    target = create_cache(
        tmp_path / "b.h5", seed=1, prefix="b", labels=[names.get(c, f"x{c}") for c in other.labels]
    )
    row, _ = dermcil.transfer([source.path, target.path]).frame.to_dict("records")

    train = assign_fixed_split(source.groups) == "train"
    test = (assign_fixed_split(other.groups) == "test") & np.isin(other.labels, list(names))
    learner = dermcil.create_learner("default")
    learner.partial_fit(source.vectors("layers")[train], source.labels[train], source.groups[train])
    probabilities = pd.DataFrame(learner.predict_proba(target.vectors("layers")[test]))
    predictions = probabilities.set_axis(learner.classes_, axis=1)[list(names)].idxmax(axis=1)
    expected = 100 * balanced_accuracy_score(other.labels[test], predictions)
    assert (row["setting"], row["test_images"]) == ("a → b", test.sum())
    assert row["baac"] == pytest.approx(expected, abs=1e-3)


def test_transfer_excludes_and_counts_test_images_that_the_source_has(tmp_path):
    ham = create_cache(tmp_path / "ham.h5", dataset="ham")
    isic = create_cache(tmp_path / "isic.h5", dataset="isic2018")
    table = dermcil.transfer([ham.path, isic.path]).frame
    assert table["baac"].isna().all()
    test_count = (assign_fixed_split(ham.groups) == "test").sum()
    assert (
        table["notes"].str.contains(f"{test_count} of {test_count} test images are left out").all()
    )


def test_transfer_between_clinics(cli, tmp_path):
    groups = create_cache(tmp_path / "a.h5").groups
    clinics = [("east", "west", "=north")[int(group[6:]) % 3] for group in groups]
    cache = create_cache(tmp_path / "a.h5", metadata={"clinic": clinics})
    table = dermcil.transfer(cache.path, by="clinic").frame
    assert len(table) == 6
    assert table["test_images"].sum() <= 2 * (assign_fixed_split(groups) == "test").sum()
    assert table["baac"].notna().all()
    assert "--by" in cli("transfer", cache.path, code=1)
    assert "Choose from: clinic" in cli("transfer", cache.path, "--by", "site", code=1)
    assert "up to 1" in cli("few-labels", cache.path, "--share", 10, code=1)
    (tmp_path / "README.md").write_text("# Mine")
    assert "exists" in cli("few-labels", cache.path, "-o", tmp_path / "README.csv", code=1)


def test_transfer_prints_no_value_with_fewer_than_ten_lesions(cli, tmp_path):
    numbers = np.array([int(group[6:]) for group in create_cache(tmp_path / "a.h5").groups])
    clinics = np.where(numbers < 9, "Smith", np.where(numbers % 2, "east", "west"))
    cache = create_cache(tmp_path / "a.h5", metadata={"clinic": clinics})
    printed = cli("transfer", cache.path, "--by", "clinic", "-o", tmp_path / "t.csv")
    assert "omitted 1 value(s) of clinic" in printed
    assert "Smith" not in printed + (tmp_path / "t.csv").read_text()
    assert len(pd.read_csv(tmp_path / "t.csv")) == 2


@pytest.mark.parametrize("command", ["transfer", "few-labels"])
def test_a_corrupt_cache_fails_the_study(cli, tmp_path, command):
    paths = [create_cache(tmp_path / name).path for name in ("a.h5", "b.h5")]
    paths[1].write_bytes(paths[1].read_bytes()[:3000])
    assert "b.h5" in cli(command, *paths, "-o", tmp_path / "t.csv", code=1)
    assert not (tmp_path / "t.csv").exists()


def test_runs_are_reused_and_a_corrupt_run_or_checkpoint_fails_the_study(ham, checkpoint, tmp_path):
    pool, weights = Pool.from_manifests([ham]), shutil.copy(checkpoint, tmp_path / "c.safetensors")
    model, context = resolve_initial_model(str(weights)), DistributedContext(torch.device("cpu"))
    pixels = decode_images(pool.paths, model.image_size)
    method = FineTunedMethod(
        "tuned", pool, pixels, model, TrainingConfig(1, 32, 1e-4), context, tmp_path / "runs"
    )
    # The curve holds each epoch's duration, so only a reused run can be equal.
    assert designs.run_in_dataset_trials([method], 1) == designs.run_in_dataset_trials([method], 1)
    (run_path,) = (tmp_path / "runs").iterdir()
    for path in (run_path, weights):
        path.write_bytes(path.read_bytes()[:500])
        with pytest.raises(dermcil.UserError, match=f"{path.name} is corrupt"):
            designs.run_in_dataset_trials([method], 1)
        path.unlink()


def test_transfer_by_a_missing_column_logs_a_warning(tmp_path, caplog):
    caches = {"demo": dermcil.read_cache(write_lesion_cache(tmp_path / "c.h5"))}
    assert designs.run_transfer_trials([FrozenMethod.from_caches("", caches)], 1, "ward") == []
    assert "No transfer by 'ward'" in caplog.text
