"""The domain column, from a label table or an option to the cache."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import dermcil
import layouts
from caches import write_cache
from dermcil.datasets.manifest import read_manifest
from dermcil.storage.cache import read_cache

TABLE = {
    "image": ["a", "b", "c"],
    "label": ["mel", "nv", "nv"],
    "Domain": ["North ", "=south", ""],
    "Room Name": ["1", "1.0", "2"],
}
OPTIONS = [
    ([], ["north", "=south", ""]),
    (["--domain", " My Camera"], ["my camera"] * 3),
    (["--domain-column", "room name"], ["1", "1", "2"]),
    (["--domain-column", "none"], [""] * 3),
]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(TABLE).to_csv("labels.csv", index=False)
    pd.DataFrame(TABLE | {"0": [1, 2, 3]}).rename(columns={"image": "id"}).to_csv("v.csv")
    np.savez("v.npz", ids=["c", "b", "a"], embeddings=np.eye(3))


@pytest.mark.parametrize(("options", "expected"), OPTIONS)
def test_the_options_select_the_domains_in_prepare_and_import(cli, options, expected):
    cli("prepare", "custom", "labels.csv", "--labels-only", *options)
    assert read_manifest(Path("manifest.csv"))["domain"].tolist() == expected
    cli("import", "v.npz", "--manifest", "manifest.csv", "-o", "joined.h5")
    assert read_cache("joined.h5").domains.tolist() == expected[::-1]

    cli("import", "v.csv", "-o", "direct.h5", *options)
    assert read_cache("direct.h5").domains.tolist() == expected
    cli("import", "v.csv", "-o", "copy.h5", "--metadata-column", "room_name")
    cli("import", "copy.h5", "-o", "copy.h5", *options)
    assert read_cache("copy.h5").domains.tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--domain", "a", "--domain-column", "domain"], "not both"),
        (["--domain", " "], "--domain must be the name"),
        (["--domain-column", "camera"], "one of (none, room_name, domain), got 'camera'"),
    ],
)
def test_invalid_options_write_nothing(cli, options, message):
    assert message in cli("prepare", "custom", "labels.csv", "--labels-only", *options, code=1)
    assert not Path("manifest.csv").exists()


def test_ham10000_has_its_clinics_as_domains_unless_they_are_disabled():
    ids = list(layouts.write_ham(Path("ham"), lesions=1))
    np.savez("v.npz", ids=ids, embeddings=np.eye(len(ids)))

    def import_domains():
        return set(dermcil.import_embeddings("v.npz", "c.h5", manifest="m.csv").domains)

    dermcil.prepare("ham", "ham", "m.csv", labels_only=True, domain_column="none")
    assert import_domains() == {""}
    dermcil.prepare("ham", "ham", "m.csv", labels_only=True)
    assert import_domains() == {"vidir_modern"}
    pd.read_csv("m.csv").drop(columns="domain").to_csv("m.csv", index=False)  # as in 0.1.0
    assert import_domains() == {"vidir_modern"}


@pytest.mark.parametrize(("dataset", "expected"), [("ham", ["x", "y"]), ("other", ["", ""])])
def test_a_cache_without_the_array_has_the_default_domains(dataset, expected):
    rows = {"ids": ["a", "b"], "labels": ["nv", "mel"], "groups": ["a", "b"]}
    write_cache("c.h5", embeddings=np.eye(2), metadata={"dataset": ["x", "y"]}, **rows)
    with h5py.File("c.h5", "r+") as file:
        assert "domains" not in file
        file.attrs["dataset"] = dataset
    assert read_cache("c.h5").domains.tolist() == expected
