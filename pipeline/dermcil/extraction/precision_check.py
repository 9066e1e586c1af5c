"""Selecting the fastest computation that agrees with float32 on the user's images."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dermcil.backbones.specs import BackboneSpec
from dermcil.core.errors import UserError
from dermcil.core.features import DEFAULT_VIEW, READOUTS, compute_cosines
from dermcil.extraction import batching
from dermcil.imaging.decoding import ImageDecodeError

logger = logging.getLogger(__name__)

SAMPLE_SIZE = 16
# Of the embeddings, averaged over the sample
MIN_COSINE = {"int8": 0.998, "bfloat16": 0.9995, "float16": 0.9999}
MIN_COSINE_WITH_GPU_DECODING = 0.9995

type EmbedFunction = Callable[
    [BackboneSpec, Sequence[batching.Job]], Iterable[batching.BatchResult]
]


def select_variant(
    variants: Sequence[BackboneSpec], jobs: Iterable[batching.Job], embed: EmbedFunction
) -> BackboneSpec:
    """Return the first variant of a backbone that is float32 or close enough to it.

    Args:
        variants: One backbone with different precisions or decoders, fastest first.
        jobs: Files from which the sample is drawn.
        embed: Embeds files on the hardware that the run will use.

    Raises:
        UserError: If no variant reaches its minimum cosine.
    """
    if variants[0].precision == "float32":
        return variants[0]
    sample = _sample_jobs(jobs)
    exact = replace(variants[0], precision="float32", gpu_decoding=False, views=(DEFAULT_VIEW,))
    expected = _index_readouts(embed(exact, sample))
    for variant in variants:
        if variant.precision == "float32":
            return variant
        try:
            actual = _index_readouts(embed(replace(variant, views=exact.views), sample))
        except (ImportError, OSError, RuntimeError) as error:  # a missing library or GPU kernel
            if variant is variants[-1]:
                raise
            logger.warning("%s failed (%s). Trying a slower computation.", variant.name, error)
            continue
        pairs = [zip(actual[d], expected[d], strict=True) for d in actual if d in expected]
        means = [[compute_cosines(a, b).mean() for a, b in pair] for pair in pairs]
        final, *layers = np.mean(means or [[np.nan]], axis=0)
        message = (
            f"{variant.name} in {variant.precision}{' with GPU decoding' * variant.gpu_decoding}: "
            f"mean cosine to float32 {final:.5f}{''.join(f' (layers {c:.5f})' for c in layers)} "
            f"on {len(pairs)} of the images"
        )
        minimum = (
            MIN_COSINE_WITH_GPU_DECODING if variant.gpu_decoding else MIN_COSINE[variant.precision]
        )
        if final >= minimum:
            logger.info(message)
            return variant
        message += f", expected at least {minimum}."
        if variant is not variants[-1]:
            logger.info("%s Trying a more exact computation.", message)
    raise UserError(f"{message} Use --precision float32.")


def _sample_jobs(jobs: Iterable[batching.Job]) -> list[batching.Job]:
    """Return the decodable files with the lowest digests, which is independent of their order."""
    sample = []
    for job in sorted(jobs):
        with suppress(ImageDecodeError):
            batching.decode_job(job)
            sample.append(job)
        if len(sample) == SAMPLE_SIZE:
            break
    return sample


def _index_readouts(results: Iterable[batching.BatchResult]) -> dict[str, list[np.ndarray]]:
    return {
        digest: [array[row] for key, array in result.features.items() if key.readout in READOUTS]
        for result in results
        for row, digest in enumerate(result.digests)
    }
