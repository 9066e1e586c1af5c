"""The cache: one data set's vectors from one backbone, as an HDF5 file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dermcil.core.errors import UnsupportedScenarioError, UserError, validate_choice, wrap_errors
from dermcil.core.features import READOUTS, Features, FeatureSpec
from dermcil.core.files import validate_output_suffix, validate_replaceable
from dermcil.core.limits import MAX_WIDTH
from dermcil.core.samples import COLUMNS, SampleTable
from dermcil.datasets.domains import find_default_domains
from dermcil.storage import hdf5

FORMAT = "dermcil-cache"
VERSION = 1
CACHE_SUFFIXES = (".h5", ".hdf5")
_CHUNK_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class Cache(SampleTable):
    """The samples and provenance of a cache. The vectors stay on disk until `vectors` is called.

    Attributes:
        path: The HDF5 file.
        backbone: Name of the backbone.
        readouts: The readouts that the file has.
        imported: Whether the vectors came from a file instead of `embed`.
        skipped: Number of unreadable images excluded by `--skip-bad`.
        recipe: Everything except the image that determines a vector.
        seen: Whether a backbone from `pretrain` was trained on each lesion, shape (N,).
    """

    path: Path
    backbone: str = "unknown"
    readouts: tuple[str, ...] = ("final",)
    imported: bool = False
    skipped: int = 0
    recipe: dict[str, str] = field(default_factory=dict)
    seen: np.ndarray | None = None

    @property
    def feature_spec(self) -> FeatureSpec:
        """How the vectors were made."""
        return FeatureSpec(self.backbone, self.recipe, self.imported)

    def validate_compatibility(self, other: Cache) -> None:
        """Check that the vectors of two caches can be mixed.

        Args:
            other: Cache to compare with this one.

        Raises:
            UserError: If the backbones differ or the recipes are not equivalent.
        """
        self.feature_spec.validate_compatibility(other.feature_spec, self.path, other.path)

    def get_shape(self, readout: str) -> tuple[int, ...]:
        """Return the shape of `vectors(readout)` without reading the vectors."""
        with _open_file(self.path) as file:
            return tuple(self._get_array(file, readout).shape)

    def vectors(self, readout: str) -> np.ndarray:
        """Read the vectors.

        Args:
            readout: "final" or "layers".

        Returns:
            float32, of shape (N, d) for "final" and (N, layers, d) for "layers".

        Raises:
            UnsupportedScenarioError: If the cache has no layers and `readout` needs them.
            UserError: If the file is corrupt or was replaced.
        """
        with _open_file(self.path) as file:
            return np.asarray(self._get_array(file, readout)[()], dtype=np.float32)

    def read_features(self, *readouts: str) -> Features:
        """Read the arrays of `readouts`, as `vectors` does."""
        return Features.from_readouts({r: self.vectors(r) for r in readouts}, self.backbone)

    def _get_array(self, file: h5py.File, readout: str) -> h5py.Dataset:
        validate_choice("readout", readout, READOUTS)
        if readout not in self.readouts:
            raise UnsupportedScenarioError(f"{self.path} has no layers. Use --readout final.")
        if not np.array_equal(_read_text(file["ids"]), self.ids):
            raise UserError(f"{self.path} was replaced while in use. Run the command again.")
        return file[READOUTS[readout]]


def read_cache(path: str | Path) -> Cache:
    """Open a cache without reading its vectors.

    Args:
        path: HDF5 file from `embed` or `import`.

    Raises:
        UserError: If the file is missing, corrupt, not a cache or of a newer format version.
    """
    with _open_file(path := Path(path)) as file:
        if file.attrs.get("format") != FORMAT:
            raise UserError(f"{path} is not a cache. Make one with `dermcil embed` or `import`.")
        if (version := file.attrs["format_version"]) > VERSION:
            raise UserError(f"{path} has format {version}, expected {VERSION}. Upgrade dermcil.")
        if len({len(file[name]) for name in file if name != "metadata_columns"}) != 1:
            raise ValueError("its arrays differ in length")
        if any(file[name].shape[-1] > MAX_WIDTH for name in READOUTS.values() if name in file):
            raise UserError(f"{path} has vectors wider than the limit of {MAX_WIDTH:,} values.")
        arrays: dict[str, Any] = {name: _read_text(file[name]) for name in COLUMNS if name in file}
        columns = _read_text(file["metadata_columns"]).tolist()
        metadata = dict(zip(columns, _read_text(file["metadata"]).T, strict=True))
        arrays.setdefault("domains", find_default_domains(str(file.attrs["dataset"]), metadata))
        return Cache(
            path=path,
            **arrays,
            dataset=str(file.attrs["dataset"]),
            backbone=str(file.attrs["backbone"]),
            readouts=tuple(READOUTS) if "layers" in file else ("final",),
            imported=bool(file.attrs["imported"]),
            grouped=bool(file.attrs["grouped"]),
            generated=bool(file.attrs["generated"]),
            skipped=int(file.attrs["skipped"]),
            recipe=json.loads(file.attrs["recipe"]),
            seen=file["seen"][()] if "seen" in file else None,
            metadata=metadata,
            named_columns=tuple(json.loads(file.attrs.get("named_columns", "[]"))),
        )


def validate_cache_path(path: Path) -> None:
    """Check that a cache may be written to a path.

    Args:
        path: A file with a cache's suffix, which may be corrupt; or a new or HDF5 file without one.

    Raises:
        UserError: If `path` is a directory, has another suffix or is another kind of file.
    """
    if path.is_dir():
        raise UserError(f"{path} is a directory. Name the file to write, such as cache.h5.")
    validate_output_suffix(path, *CACHE_SUFFIXES)
    if not path.suffix:
        validate_replaceable(path, rb"\x89HDF", "cache")


def write_blocks(cache: Cache, blocks: Iterable[Features]) -> Cache:
    """Write a cache atomically, holding one block of vectors in memory at a time.

    Args:
        cache: The samples, their provenance and the path to write.
        blocks: The vectors, in the order of `cache.ids`.

    Returns:
        The cache as read back from its file.

    Raises:
        ValueError: If the blocks do not have one row for each id.
    """
    row_count = len(cache.ids)
    metadata = np.array(list(cache.metadata.values()), object).reshape(-1, row_count).T
    text_arrays = cache.columns | {"metadata_columns": list(cache.metadata), "metadata": metadata}
    # An empty column is stored only to override the default domains that `read_cache` would apply.
    if not (cache.has_domains or len(find_default_domains(cache.dataset, cache.metadata))):
        del text_arrays["domains"]
    with hdf5.create_file(cache.path) as (file, check_writes):
        file.attrs.update(format=FORMAT, format_version=VERSION)
        file.attrs.update(dataset=str(cache.dataset), backbone=str(cache.backbone))
        file.attrs.update(imported=bool(cache.imported), grouped=bool(cache.grouped))
        file.attrs.update(generated=bool(cache.generated), skipped=int(cache.skipped))
        file.attrs["recipe"] = json.dumps(cache.recipe, sort_keys=True)
        if cache.named_columns:  # an attribute, because version 1 readers check every array
            file.attrs["named_columns"] = json.dumps(cache.named_columns)
        for name, cells in text_arrays.items():
            data = np.asarray(cells, dtype=str).astype(object, order="C")
            file.create_dataset(name, data=data, dtype=h5py.string_dtype())
        if cache.seen is not None:
            file["seen"] = cache.seen
        start = 0
        for block in blocks:
            check_writes()
            for readout, vectors in block.readouts.items():
                if (name := READOUTS[readout]) not in file:
                    shape = (row_count, *vectors.shape[1:])
                    chunk = (min(row_count, _CHUNK_ROWS), *shape[1:])
                    file.create_dataset(name, shape, np.float32, chunks=chunk, fletcher32=True)
                file[name][start : start + len(vectors)] = vectors
            start += len(block.get_array())
        if start != row_count:
            raise ValueError(f"{start} vectors were given for {row_count} ids")
    return read_cache(cache.path)


def select_readout(caches: Iterable[Cache], preferred: str = "layers") -> str:
    """Return `preferred` if all `caches` have layers, else "final"."""
    return preferred if all("layers" in cache.readouts for cache in caches) else "final"


def concatenate_vectors(caches: Sequence[Cache], readout: str) -> np.ndarray:
    """Read one readout of compatible caches as one array.

    Args:
        caches: Caches of one backbone, in the order of the result's rows.
        readout: "final" for N × d, or "layers" for N × layers × d.

    Raises:
        UserError: If a cache is corrupt or lacks the readout, or two caches differ in shape.
    """
    batches, expected = [], caches[0].get_shape(readout)[1:]
    for cache in caches:
        batches.append(cache.read_features(readout))
        if not batches[-1].find_finite_samples().all():
            raise UserError(f"{cache.path} has non-finite vectors. Rebuild the cache.")
        if (shape := batches[-1].get_array().shape[1:]) != expected:
            raise UserError(
                f"Vectors have shape {expected} in {caches[0].path} but {shape} in {cache.path}. "
                "Embed both with one backbone."
            )
    return (batches[0] if len(batches) == 1 else Features.concatenate(batches)).get_array()


def _read_text(array: h5py.Dataset) -> np.ndarray:
    return np.asarray(array.asstr()[()], dtype=str)


@contextmanager
def _open_file(path: Path) -> Iterator[h5py.File]:
    """Open through a Python file object, so that HDF5 takes no lock (for notebooks and NFS)."""
    hint = "`dvc repro`, `dermcil embed` or `dermcil import`"
    if not path.is_file():
        raise UserError(f"There is no cache at {path}. Make it with {hint}.")
    error_types = OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError
    wrapper = wrap_errors(f"{path} is corrupt. Rebuild it with {hint}.", *error_types)
    with path.open("rb") as raw, wrapper, h5py.File(raw, "r") as file:
        yield file
