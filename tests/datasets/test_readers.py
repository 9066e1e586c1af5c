"""The published data sets, in their official layouts and from their real tables."""

import hashlib
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import layouts
from dermcil.core.errors import UserError
from dermcil.datasets.manifest import read_manifest
from dermcil.datasets.prepare import prepare

PH2_IMAGES = "PH2Dataset/PH2 Dataset images"
# The kind, its writer, and the paths other than the root that a user may pass.
LAYOUTS = {
    "ham": ("ham", layouts.write_ham, ["HAM10000_images_part_1", "HAM10000_metadata.csv"]),
    "ham tab": (
        "ham",
        partial(layouts.write_ham, layout="flat", table="HAM10000_metadata.tab"),
        [],
    ),
    "ham kaggle": (
        "ham",
        partial(layouts.write_ham, layout="kaggle", table="HAM10000_metadata"),
        [],
    ),
    "isic2018": ("isic2018", layouts.write_isic2018, ["ISIC2018_Task3_Test_GroundTruth"]),
    "d7p": ("d7p", layouts.write_d7p, ["release_v0", "release_v0/meta", "release_v0/images/FCL"]),
    "dmf": ("dmf", layouts.write_dmf, ["ML", "AK/A1", "lesionlist.txt"]),
    "dmf lower": ("dmf", partial(layouts.write_dmf, case=str.lower), []),
    "dmf paper": ("dmf", layouts.write_dmf_paper, ["DMF", "DMF/images"]),
    "ph2": ("ph2", layouts.write_ph2, [PH2_IMAGES, f"{PH2_IMAGES}/IMD002/IMD002_lesion"]),
    "ph2 xlsx": ("ph2", partial(layouts.write_ph2, tables=["xlsx"], space="_"), ["PH2Dataset"]),
}


def get_labels(table):
    return dict(zip(table["id"], table["label"], strict=True))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_from_any_of_its_directories(tmp_path, monkeypatch, layout):
    kind, write, inner = LAYOUTS[layout]
    root = tmp_path / "ml" / "download"  # `ml` is one of Dermofit's class names, too
    expected = write(root)
    table = prepare(kind, root).table
    assert get_labels(table) == expected
    assert set(table["dataset_name"]) == {kind}
    for row in table.itertuples():
        assert Path(row.path).stem == (f"Fcl{2 * int(row.id) + 1:03d}" if kind == "d7p" else row.id)
        assert row.sha256 == hashlib.sha256(Path(row.path).read_bytes()).hexdigest()
    for entry_point in inner:
        assert prepare(kind, root / entry_point).table.equals(table)
        if (root / entry_point).is_dir():
            monkeypatch.chdir(root / entry_point)
            assert list(prepare(kind, Path()).table["sha256"]) == list(table["sha256"])


@pytest.mark.parametrize("layout", ["ham", "isic2018", "d7p", "dmf", "dmf paper", "ph2"])
def test_a_missing_image_is_an_error_unless_only_labels_are_requested(tmp_path, layout):
    kind, write, _ = LAYOUTS[layout]
    expected = write(tmp_path, 1)
    deleted = Path(prepare(kind, tmp_path).table["path"].iloc[-1])
    deleted.unlink()
    with pytest.raises(UserError, match=f"1 of .*{deleted.stem}.*--labels-only"):
        prepare(kind, tmp_path)
    table = prepare(kind, tmp_path, labels_only=True).table
    assert get_labels(table).items() >= expected.items()
    assert set(table["path"]) == {""}


def test_the_command_prints_counts_and_passes_metadata_through(tmp_path, cli):
    layouts.write_ham(tmp_path / "ham")
    printed = cli("prepare", "ham", tmp_path / "ham", "-o", tmp_path / "m.csv")
    assert ["total", "21", "14"] in [line.split() for line in printed.splitlines()]
    table, source = read_manifest(tmp_path / "m.csv"), tmp_path / "ham/HAM10000_metadata.csv"
    expected = pd.read_csv(source, dtype=str)[["image_id", "lesion_id", "age", "dataset"]]
    assert table[["id", "group", "age", "dataset"]].values.tolist() == expected.values.tolist()
    assert "is not a manifest" in cli("prepare", "ham", tmp_path / "ham", "-o", source, code=1)


def test_what_is_left_out_is_reported(tmp_path):
    layouts.write_dmf(tmp_path / "official", 1)
    layouts.write_image(tmp_path / "official/OTHER/Z1/Z1.png")
    assert list(prepare("dmf", tmp_path / "official").left_out.values()) == [["Z1"], ["A10"]]
    layouts.write_dmf_paper(tmp_path / "paper", 1)
    assert "(published without an image): B511b" in prepare("dmf", tmp_path / "paper").summary()


def test_official_splits_are_kept(tmp_path):
    layouts.write_d7p(tmp_path / "d7p")
    table = prepare("d7p", tmp_path / "d7p", labels_only=True).table
    assert list(table["split"]) == [("test", "train", "val")[int(n) % 3] for n in table["id"]]
    layouts.write_isic2018(tmp_path / "isic")
    table = prepare("isic2018", tmp_path / "isic", labels_only=True).table
    counts = table.groupby(["split", "grouped"])["group"].nunique().to_dict()
    assert counts == {("train", "1"): 14, ("val", "0"): 10, ("test", "0"): 10}


def test_a_published_image_with_two_labels_is_reported_and_kept_on_one_side(tmp_path):
    layouts.write_dmf(tmp_path, 1)
    shutil.copy(tmp_path / "BCC/A3/A3.png", tmp_path / "DF/A4/A4.png")
    prepared = prepare("dmf", tmp_path)
    assert list(prepared.table.set_index("id")["group"][["A3", "A4"]]) == ["A3", "A3"]
    assert "different labels" in prepared.summary()


@pytest.mark.parametrize(
    ("kind", "table", "old", "new", "message"),
    [
        ("ham", "*.csv", ",bcc,", ",scc,", "line 3: dx 'scc'"),
        ("ham", "*.csv", "ISIC_0000002", "ISIC_0000001", "on lines 2, 3"),
        ("isic2018", "*Test_GroundTruth.csv", "0.0,1.0", "1.0,1.0", "exactly one"),
        ("d7p", "meta.csv", "lentigo", "wart", "line 8: diagnosis 'wart'"),
        ("d7p", "test_indexes.csv", "5", "99", "from 0 to 8"),
        ("ph2", "*.txt", " 1 ||", " 7 ||", "line 3: class '7'"),
    ],
)
def test_a_changed_table_is_rejected_with_its_line(tmp_path, kind, table, old, new, message):
    layouts.WRITERS[kind](tmp_path, 1)
    path = next(tmp_path.rglob(table))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        prepare(kind, tmp_path, labels_only=True)


@pytest.mark.parametrize(
    ("kind", "step"),
    [("ham", "dermcil fetch ham"), ("d7p", "derm.cs.sfu.ca"), ("demo", "generate"), ("x", "ph2")],
)
def test_an_absent_set_gets_the_next_step(tmp_path, cli, kind, step):
    assert step in cli("prepare", kind, tmp_path / "absent", code=1)


@pytest.mark.parametrize("kind", ["ham", "isic2018", "d7p", "dmf", "ph2", "demo"])
def test_another_directory_is_not_taken_for_the_set(tmp_path, kind):
    layouts.write_class_directories(tmp_path, 1, ["nv", "mel"])
    with pytest.raises(UserError, match=r"Found n|not a complete demo"):
        prepare(kind, tmp_path)


def test_the_real_ham10000_is_also_the_training_split_of_isic2018(real_data):
    ham = prepare("ham", real_data / "data/ham", labels_only=True).table
    counts = {
        "nv": 6705,
        "mel": 1113,
        "bkl": 1099,
        "bcc": 514,
        "akiec": 327,
        "vasc": 142,
        "df": 115,
    }
    assert ham["label"].value_counts().to_dict() == counts
    assert ham["group"].nunique() == 7470 - 18
    isic = prepare("isic2018", real_data / "data/isic2018", labels_only=True).table
    assert isic["split"].value_counts().to_dict() == {"train": 10015, "test": 1512, "val": 193}
    columns = ["id", "label", "group"]
    training = isic[isic["split"] == "train"]
    assert sorted(training[columns].values.tolist()) == sorted(ham[columns].values.tolist())


def test_the_real_derm7pt_table_finds_every_image(real_data, tmp_path):
    shutil.copytree(real_data / "data/d7p/release_v0/meta", tmp_path / "meta")
    (tmp_path / "meta").chmod(0o755)
    for name in pd.read_csv(tmp_path / "meta/meta.csv")["derm"]:
        path = tmp_path / "images" / name.replace("FCl/", "FCL/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    table = prepare("d7p", tmp_path).table.set_index("id")
    counts = {"nv": 575, "mel": 252, "bkl": 45, "bcc": 42, "vasc": 29, "df": 20}
    assert table["label"].value_counts().to_dict() == counts
    assert table["path"]["816"] == str(tmp_path / "images/FCL/Fcl068.jpg")
