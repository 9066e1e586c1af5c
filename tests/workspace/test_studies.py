"""The studies under DVC, on generated images in the layouts of the paper's three data sets."""

import shutil
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML

import layouts
from dermcil.core.transformer_config import VARIANTS

MAIN = "studies/models/main.safetensors"
QUICK = {"seeds": 1, "epochs": 1, "baselines": []}
STUDIES = ("in_dataset", "transfer", "few_labels", "ablation", "efficiency")


def test_from_images_to_the_studies_and_from_the_checkpoint_to_the_tables(workspace, cli):
    names = ("isic2018", "ham", "ph2")
    for name in names:
        layouts.WRITERS[name](Path("data/raw", name), lesions=20)
    cli("configure", *(f"--dataset={name}" for name in names), "--backbone=timm:test_resnet")
    cli("studies")
    file = Path("studies/params.yaml")
    study_params = YAML().load(file)
    study_params["pretraining"].update(image_size=32, epochs=2)
    for study in STUDIES[:-1]:
        study_params[study].update(QUICK)
    study_params["in_dataset"].update(seeds=2, baselines=["timm:test_resnet"])
    YAML().dump(study_params, file)

    # One study goes through DVC, and the others run in this process to save time.
    stages = workspace.run_dvc("repro", "studies/dvc.yaml:study@in_dataset")
    assert {"studies/dvc.yaml:pretrain@main", "studies/dvc.yaml:study@in_dataset"} <= stages
    for variant in VARIANTS:
        cli("stage", "pretrain", variant)
    for study in STUDIES[1:]:
        cli("stage", "study", study)
    tables = {study: pd.read_csv(f"reports/studies/{study}.csv") for study in STUDIES}
    assert len(tables["in_dataset"]) == 3 * 6
    assert len(tables["few_labels"]) == 3 * 3 * 5
    assert len(tables["ablation"]) == 3 * 5
    for study in ("in_dataset", "few_labels", "ablation"):
        assert tables[study][["accuracy", "baac", "macro_f1", "auroc"]].notna().all(axis=None)
    assert tables["in_dataset"]["baac_deviation"].notna().sum() == 3 * 3
    assert (tables["efficiency"][["parameters", "latency_ms", "best_epoch"]] > 0).all(axis=None)
    assert "True class" in Path("reports/studies/in_dataset.md").read_text()
    transfer = tables["transfer"].groupby("setting")
    assert transfer.ngroups == 6
    assert [name for name, rows in transfer if rows["baac"].isna().any()] == ["isic2018 → ham"]
    assert "left out" in transfer.get_group("isic2018 → ham")["notes"].iloc[0]
    assert "studies/models/main-curve.csv" in workspace.run_command(
        "dvc", "plots", "show", "--json"
    )

    assert "Copy it" in cli("configure", "--dataset=ham", f"--backbone={MAIN}", code=1)
    option = f"--backbone={shutil.copy(MAIN, 'main.safetensors')}"
    assert "split: fixed" in cli(
        "configure", "--dataset=ham", option, "--backbone=timm:test_resnet"
    )
    assert not any("studies" in stage for stage in workspace.run_dvc("repro"))
    assert pd.read_csv("reports/table2.csv")["ham-main_baac"].notna().all()
    assert "fixed split" in Path("reports/table3.md").read_text()
    assert "no fair test" in Path("reports/replication.md").read_text()
    assert ".safetensors" not in workspace.run_command(
        "git", "ls-files", "--others", "--exclude-standard"
    )
