import gzip
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def released_files(tmp_path, monkeypatch):
    """Make a copy of the files from release 0.1.0 the working directory."""
    directory = shutil.copytree(Path(__file__).with_name("fixtures"), tmp_path / "released")
    model_bytes = gzip.decompress((directory / "clinic.model.gz").read_bytes())
    (directory / "clinic.model").write_bytes(model_bytes)
    monkeypatch.chdir(directory)
    return directory
