"""The study method that fine-tunes a network."""

import json
import logging
import statistics
import timeit
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from dermcil.core.errors import wrap_errors
from dermcil.core.files import write_atomically
from dermcil.core.progress import track_progress
from dermcil.scenarios.pool import Pool, TrainingSplit
from dermcil.studies.methods import FrozenMethod, RunOutput
from dermcil.training.distributed import DistributedContext
from dermcil.training.finetuning import INFERENCE_BATCH_SIZE, FineTuner
from dermcil.training.initial_model import InitialModel
from dermcil.training.pixels import BatchLoader
from dermcil.training.resume import ResumeState, compute_run_key
from dermcil.training.trainer import TrainingConfig

logger = logging.getLogger(__name__)


@dataclass
class FineTunedMethod:
    """Fine-tunes a network for each split and seed.

    Attributes:
        title: Name in the study's table.
        pool: All samples. None of its test lesions may be in the initial model's training data.
        pixels: Decoded image of every sample in `pool`.
        initial_model: Architecture and initial weights.
        config: Hyperparameters. Each run replaces the seed.
        context: Device and process group.
        run_directory: Keeps each finished run's predictions, for other studies and for restarts.
        augment: Whether training images are augmented.
        is_stochastic: Whether the seed changes the result on one split.
    """

    title: str
    pool: Pool
    pixels: np.ndarray
    initial_model: InitialModel
    config: TrainingConfig
    context: DistributedContext
    run_directory: Path
    augment: bool = True
    is_stochastic: bool = True

    def __post_init__(self) -> None:
        self.pool.validate_unseen(self.initial_model.fingerprints)

    def fit_predict(self, split: TrainingSplit, seed: int) -> RunOutput:
        """Fine-tune, unless `run_directory` has this run, and predict the pool's test split.

        Args:
            split: Training and validation samples.
            seed: Seed of the run.

        Returns:
            The test logits and the training curve.

        Raises:
            UserError: If the stored run is corrupt, or training fails.
        """
        config, test = replace(self.config, seed=seed), self.pool.test_indices
        run_key = compute_run_key(
            model=self.initial_model.identity,
            data=[*split.describe_samples(self.pool), self.pool.fingerprints[test, 0]],
            augment=self.augment,
            device=[self.context.device.type, str(self.context.dtype)],
            **config.to_dict(),
        )
        path = self.run_directory / f"{run_key}.npz"
        if not path.exists():
            logger.info("%s: %s images, seed %d", self.title, f"{len(split.train):,}", seed)
            model, context = self.initial_model, self.context
            tuner = FineTuner(model, split, self.pixels, config, context, self.augment)
            state = ResumeState(self.run_directory / "run", run_key)
            curve = tuner.train_network(state, lambda _curve: None)
            with write_atomically(path) as partial, partial.open("wb") as file:
                np.savez(file, scores=tuner.compute_logits(test), curve=json.dumps(curve))
            state.path.unlink(missing_ok=True)
        message = f"{path} is corrupt. Delete it to repeat that run."
        with (
            wrap_errors(message, BadZipFile, EOFError, KeyError, ValueError),
            path.open("rb") as stream,
            np.load(stream) as run,
        ):
            return run["scores"], json.loads(run["curve"].item())

    @torch.inference_mode()
    def measure_latency(self) -> float:
        """Return the median milliseconds of a float32 forward pass on one decoded image."""
        network = self.initial_model.build_network(2).to(self.context.device).eval()
        image = BatchLoader(self.pixels[:1], self.context.device).load_batch(np.array([0]))
        seconds = timeit.repeat(lambda: network(image).cpu(), number=1, repeat=50)
        return 1000 * statistics.median(seconds)

    @torch.inference_mode()
    def build_frozen_method(self, title: str) -> FrozenMethod:
        """Return a method named `title` that uses the initial model as a frozen backbone."""
        torch.manual_seed(0)
        network = self.initial_model.build_network(2).to(self.context.device).eval()
        loader, count = BatchLoader(self.pixels, self.context.device), len(self.pixels)
        batches = np.array_split(np.arange(count), 1 + count // INFERENCE_BATCH_SIZE)
        images = map(loader.load_batch, track_progress(batches, "embedding"))
        layers = [network.compute_readouts(batch)["layers"].cpu() for batch in images]  # type: ignore[operator]
        return FrozenMethod(f"{title}, frozen, with default", self.pool, torch.cat(layers).numpy())
