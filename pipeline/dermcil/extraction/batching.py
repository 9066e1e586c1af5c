"""Embedding image files on several worker threads."""

import hashlib
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from dermcil.backbones.specs import BackboneRunner, BackboneSpec
from dermcil.core.errors import UserError
from dermcil.core.features import RICH_READOUTS, Features, name_readouts
from dermcil.imaging.decoding import ImageDecodeError, open_backbone_input

type Job = tuple[str, Path | bytes]  # a file's SHA-256, and its path or content

_MAX_READ_BYTES = 64 * 2**20  # of undecoded files that one worker holds


@dataclass(frozen=True)
class BatchResult:
    """The result of one batch.

    Attributes:
        digests: Digests of the files that were embedded, in the order of `features`.
        features: Their vectors.
        errors: The reason for each other file, by digest.
    """

    digests: list[str]
    features: Features
    errors: dict[str, str]


def read_job(job: Job) -> bytes:
    """Return the content of a job's file.

    Args:
        job: Digest and path, or digest and content.

    Raises:
        ImageDecodeError: If the file cannot be read, or no longer has the job's digest.
    """
    digest, source = job
    try:
        data = source if isinstance(source, bytes) else source.read_bytes()
    except OSError as error:
        raise ImageDecodeError(error.strerror) from error
    if hashlib.sha256(data).hexdigest() != digest:
        raise ImageDecodeError("changed while it was being read")
    return data


def decode_job(job: Job) -> Image:
    """Return the upright RGB image of a job's file.

    Args:
        job: Digest and path, or digest and content.

    Raises:
        ImageDecodeError: If the file cannot be read or decoded.
    """
    return open_backbone_input(read_job(job))


def run_jobs[T](
    runner: BackboneRunner,
    backbone: BackboneSpec,
    jobs: Sequence[Job],
    finish: Callable[[BatchResult], T],
) -> Generator[T]:
    """Embed files in batches.

    Args:
        runner: The loaded backbone.
        backbone: Its spec, with the views to embed.
        jobs: Files to embed.
        finish: Called with each batch's result on the worker thread, as soon as the batch ends.

    Yields:
        The return values of `finish`, in the order of `jobs`.
    """

    def process_batch(batch: Sequence[Job]) -> T:
        return finish(_embed_batch(runner, backbone, batch))

    batches = list(batched(jobs, runner.batch_size, strict=False))
    worker_count = runner.start_run(len(batches))
    pool = ThreadPoolExecutor(worker_count)
    try:
        runner.optimize_model(len(jobs) * len(backbone.views))
        # The bounded buffer keeps the workers busy and the memory constant.
        yield from pool.map(process_batch, batches, buffersize=2 * worker_count)
    finally:
        pool.shutdown(cancel_futures=True)
        runner.stop_run()


def _embed_batch(
    runner: BackboneRunner, backbone: BackboneSpec, jobs: Sequence[Job]
) -> BatchResult:
    inputs, files, errors = dict[str, Any](), dict[str, bytes](), dict[str, str]()
    for job in jobs:
        try:
            files[job[0]] = read_job(job)
        except ImageDecodeError as error:
            errors[job[0]] = str(error)
        if job is jobs[-1] or sum(map(len, files.values())) > _MAX_READ_BYTES:
            inputs |= runner.prepare_files(files, errors, backbone.views)
            files = {}
    if not inputs:
        return BatchResult([], Features(), errors)
    outputs = []
    for chunk in batched(chain.from_iterable(inputs.values()), runner.batch_size, strict=False):
        readouts = name_readouts(runner(list(chunk)))
        _validate_readouts(readouts, len(chunk), backbone)
        outputs.append(Features.from_readouts(readouts))
    features = Features.concatenate(outputs).split_views(backbone.name, backbone.views)
    finite = features.find_finite_samples()
    digests = np.array(list(inputs))
    errors |= dict.fromkeys(digests[~finite].tolist(), "the backbone gave NaN or infinity for it")
    return BatchResult(digests[finite].tolist(), features.select_samples(finite), errors)


def _validate_readouts(
    readouts: Mapping[str, Any], image_count: int, backbone: BackboneSpec
) -> None:
    """Check a backbone's output, which may come from a plug-in."""
    shapes = {name: getattr(array, "shape", ()) for name, array in readouts.items()}
    actual = {name: (len(shape), *shape[:1]) for name, shape in shapes.items()}
    final = {"final": (2, image_count)}
    layers = dict.fromkeys(["layers", *RICH_READOUTS * backbone.rich], (3, image_count))
    if actual not in (final, final | layers):
        raise UserError(
            f"{backbone.name} must return an N × d array, or a mapping of 'final' (N × d) and "
            f"'layers' (N × layers × d), for N = {image_count} images; got the array shapes "
            f"{shapes}."
        )
