"""Which metadata reaches a cache, and which subgroups may be printed."""

from collections import defaultdict

import h5py
import numpy as np
import pandas as pd
import pytest

from dermcil.core.errors import UserError
from dermcil.datasets.manifest import read_manifest
from dermcil.datasets.metadata import assign_subgroups, is_subgroup_column, select_subgroup_columns
from dermcil.datasets.prepare import prepare
from dermcil.datasets.samples import build_sample_table
from dermcil.extraction.importing import import_embeddings
from dermcil.storage.cache import read_cache
from layouts import write_ham
from metadata_table import TABLE, VECTORS, write_old_cache

KEPT = {"sex", "clinic", "age", "split"}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("labels.csv", index=False)
    TABLE.assign(path="").to_csv("hand.csv", index=False)
    pd.DataFrame(VECTORS).join(TABLE.drop(columns="split")).to_csv("table.csv", index=False)
    np.savez("v.npz", ids=TABLE["id"].to_numpy(str), embeddings=VECTORS)
    write_old_cache("old.h5")


def test_the_allowlist_accepts_common_spellings_and_no_identifier():
    allowed = "Sex,GENDER,age,Age (years),age_approx,AgeGroup,anatom_site_general,Body Site"
    allowed += ",localization,location,Fitzpatrick,skin-type,Clinic,centre,hospital_id,dataset"
    excluded = "PatientName,surname,dob,birth_year,MRN,patient_id,name,notes,address,clinician"
    excluded += ",visit_date,postcode,page,sex_partner,clinic_record_number,lesion_id,named_columns"
    names = f"{allowed},{excluded}".split(",")
    assert list(filter(is_subgroup_column, names)) == allowed.split(",")


@pytest.mark.parametrize(
    ("age", "expected"),
    [
        *[("0", "0 to 19"), ("19.9", "0 to 19"), ("20", "20 to 39"), ("47,5", "40 to 59")],
        *[("061Y", "60 to 79"), ("97 years", "80 and over"), ("40-49", "40-49")],
        *[("1957", "unknown"), ("-1", "unknown"), (" ", "unknown")],
    ],
)
def test_an_exact_age_becomes_a_band(age, expected):
    assert set(assign_subgroups("Age", np.full(10, age), np.arange(10), "unknown")) == {expected}


def test_a_named_measurement_becomes_quartiles_without_its_extremes():
    names = assign_subgroups("diameter", np.arange(1, 41).astype(str), np.arange(40))
    expected = ["Q1: up to 10", "Q2: up to 20", "Q3: up to 30", "Q4: over 30"]
    assert names.tolist() == np.repeat(expected, 10).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_exactly_the_subgroups_with_ten_lesions_are_named(seed):
    values, groups = np.random.default_rng(seed).integers([[12], [25]], size=(2, 150)).astype(str)
    lesions = defaultdict(set)
    for value, group in zip(values, groups, strict=True):
        lesions[value].add(group)
    expected = [value if len(lesions[value]) >= 10 else "" for value in values]
    assert assign_subgroups("clinic", values, groups).tolist() == expected


@pytest.mark.parametrize("named", [[], ["--metadata-column", "WARD NAME"]])
@pytest.mark.parametrize("source", ["prepared", "hand.csv", "table.csv", "old.h5"])
def test_a_custom_cache_keeps_only_allowlisted_and_named_columns(cli, tmp_path, source, named):
    if source == "prepared":
        cli("prepare", "custom", "labels.csv", "--labels-only", *named)
        arguments = ["v.npz", "--manifest", "manifest.csv"]
    else:
        arguments = [*(["v.npz", "--manifest"] if source == "hand.csv" else []), source, *named]
    # A published name on the command line does not make a user's table public.
    assert "surname" in cli("import", *arguments, "--dataset", "ph2", "-o", "new.h5")
    cache = read_cache("new.h5")
    expected = KEPT - {"split"} | set(cache.named_columns)
    assert cache.named_columns == (("ward_name",) if named else ())
    assert set(cache.metadata) - {"split"} == set(select_subgroup_columns(cache)) == expected
    assert ("split" in cache.metadata) == (source != "table.csv")
    assert b"SECRET0" not in (tmp_path / "new.h5").read_bytes()
    assert import_embeddings("new.h5", "new.h5").named_columns == cache.named_columns


def test_named_columns_add_no_array_to_format_version_1():
    import_embeddings("old.h5", "new.h5", metadata_columns=["ward_name"])
    with h5py.File("old.h5") as old, h5py.File("new.h5") as new:
        assert (set(new), new.attrs["format_version"]) == (set(old), 1)
        assert set(new.attrs) - set(old.attrs) == {"named_columns"}


def test_an_unknown_metadata_column_is_rejected_with_the_choices():
    with pytest.raises(UserError, match=r"ward_name.*got 'floor'"):
        prepare("custom", "labels.csv", labels_only=True, metadata_columns=["floor"])
    with pytest.raises(UserError, match=r"ward_name.*got 'floor'"):
        import_embeddings("old.h5", "new.h5", metadata_columns=["floor"])


def test_a_source_column_cannot_extend_the_allowlist():
    TABLE.assign(named_columns="surname").to_csv("labels.csv", index=False)
    assert (
        set(build_sample_table(prepare("custom", "labels.csv", labels_only=True).table).metadata)
        == KEPT
    )


def test_a_published_data_set_keeps_all_columns_unless_custom_rows_are_added(tmp_path):
    write_ham(tmp_path / "ham", 1)
    prepare("ham", "ham", "m.csv", labels_only=True)
    table = read_manifest(tmp_path / "m.csv")
    assert list(build_sample_table(table).metadata) == [
        "dx_type",
        "age",
        "sex",
        "localization",
        "dataset",
    ]
    table.loc[3, "dataset_name"] = "clinic"
    assert "dx_type" not in build_sample_table(table).metadata
