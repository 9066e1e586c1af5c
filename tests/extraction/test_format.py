import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caches import write_cache
from dermcil.core.errors import UserError
from dermcil.storage.cache import read_cache, write_blocks

RNG = np.random.default_rng(0)
ARRAYS = {
    "ids": [f"image {n}" for n in range(40)],
    "labels": ["nv", "mél", "", "=cmd()"] * 10,
    "groups": [f"{n // 2:03}" for n in range(40)],
    "embeddings": RNG.normal(size=(40, 300)).astype(np.float32),
    "layers": RNG.normal(size=(40, 8, 50)).astype(np.float32),
}


@pytest.fixture
def path(tmp_path):
    return write_cache(tmp_path / "a.h5", **ARRAYS, dataset="ham", backbone="clip").path


def test_plain_h5py_reads_it(path):
    with h5py.File(path) as file:
        for name in ("ids", "labels", "groups"):
            assert file[name].asstr()[()].tolist() == ARRAYS[name]
        for name in ("embeddings", "layers"):
            np.testing.assert_array_equal(file[name], ARRAYS[name])
        assert (file.attrs["dataset"], file.attrs["backbone"]) == ("ham", "clip")


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(TEXT, st.lists(TEXT, min_size=2, max_size=2), max_size=3))
def test_any_metadata_and_recipe_round_trip(tmp_path_factory, metadata):
    recipe = {name: cells[0] for name, cells in metadata.items()}
    rows = {name: values[:2] for name, values in ARRAYS.items()}
    path = tmp_path_factory.mktemp("cache") / "a.h5"
    cache = write_cache(path, **rows, metadata=metadata, recipe=recipe)
    assert {name: cells.tolist() for name, cells in cache.metadata.items()} == metadata
    assert cache.recipe == recipe


def test_the_same_input_gives_the_same_bytes_and_holds_no_time(path, tmp_path):
    again = write_cache(tmp_path / "other" / "b.h5", **ARRAYS, dataset="ham", backbone="clip")
    assert again.path.read_bytes() == path.read_bytes()
    with h5py.File(path) as file:
        assert {h5py.h5o.get_info(item.id).ctime for item in (file, *file.values())} == {0}


def test_a_failed_write_leaves_the_old_cache_and_nothing_else(path):
    before = path.read_bytes()

    def generate_blocks():
        yield read_cache(path).read_features("final", "layers").select_samples(slice(20))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_blocks(read_cache(path), generate_blocks())
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("fraction", [0, 0.001, 0.1, 0.5, 0.999])
def test_a_truncated_file_is_named_with_the_command_that_rebuilds_it(path, fraction):
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(UserError, match=r"a\.h5 is corrupt.*dvc repro.*dermcil embed"):
        read_cache(path)


def test_one_wrong_bit_in_a_vector_is_detected(path):
    data = bytearray(path.read_bytes())
    data[data.index(ARRAYS["embeddings"][17].tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(UserError, match="corrupt"):
        read_cache(path).vectors("final")


def test_a_newer_format_and_a_foreign_file_are_rejected(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(UserError, match="Upgrade dermcil"):
        read_cache(path)
    h5py.File(path, "w").close()
    with pytest.raises(UserError, match="not a cache"):
        read_cache(path)


def test_missing_layers_and_unknown_readouts_are_explained(tmp_path):
    cache = write_cache(tmp_path / "a.h5", **(ARRAYS | {"layers": None}))
    with pytest.raises(UserError, match="--readout final"):
        cache.vectors("layers")
    with pytest.raises(UserError, match="final, layers"):
        cache.vectors("last")


def test_a_cache_that_a_notebook_holds_can_be_read_and_replaced(path):
    script = (
        "import h5py, sys; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as notebook:
        notebook.stdout.readline()
        old = read_cache(path)
        np.testing.assert_array_equal(old.vectors("layers"), ARRAYS["layers"])
        new = write_cache(path, **{name: values[:3] for name, values in ARRAYS.items()})
        assert new.get_shape("final") == (3, 300)
    with pytest.raises(UserError, match="replaced"):
        old.vectors("final")


DISK_FULL_SCRIPT = """
import errno, resource, sys
import numpy as np
sys.path.append(sys.argv[2])
from caches import write_cache

ids = np.arange(10_000).astype(str)
for size_limit in np.geomspace(10, 4e6, 16):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size_limit), resource.RLIM_INFINITY))
    try:
        write_cache(sys.argv[1], ids=ids, labels=ids, groups=ids, embeddings=np.ones((10_000, 99)))
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


def test_a_full_disk_at_any_point_is_an_error_and_no_crash(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", DISK_FULL_SCRIPT, tmp_path / "a.h5", Path(__file__).parents[1]],
        capture_output=True,
    )
    assert (run.returncode, run.stderr, run.stdout.split()) == (0, b"", [b"EFBIG"] * 16)
    assert not list(tmp_path.iterdir())
