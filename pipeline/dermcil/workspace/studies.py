"""The stages of studies/dvc.yaml."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from dermcil.core import transformer_config
from dermcil.core.csv_io import write_csv
from dermcil.core.errors import UserError, validate_choice
from dermcil.report.results import get_display_name
from dermcil.scenarios.pool import Pool
from dermcil.storage.cache import read_cache
from dermcil.studies import designs
from dermcil.studies.methods import FrozenMethod, Method
from dermcil.studies.networks import FineTunedMethod
from dermcil.studies.tables import StudyResult
from dermcil.training import commands
from dermcil.training import pixels as views
from dermcil.training.distributed import DistributedContext, join_process_group
from dermcil.training.initial_model import InitialModel, resolve_initial_model
from dermcil.training.trainer import TrainingConfig, find_best_epoch
from dermcil.workspace.params import Params
from dermcil.workspace.paths import (
    REPORTS,
    STUDIES,
    STUDY_MODELS,
    get_cache_path,
    get_manifest_path,
)
from dermcil.workspace.study_params import StudyConfig, load_study_params

logger = logging.getLogger(__name__)

_STUDY_NAMES = ("in_dataset", "transfer", "few_labels", "ablation", "efficiency")
_EFFICIENCY_COLUMNS = {
    "parameters": "Parameters, millions",
    "pretraining_minutes": "Pretraining, minutes",
    "finetuning_minutes": "Fine-tuning, minutes",
    "best_epoch": "Epochs to the best",
    "latency_ms": "Latency, ms",
}


def pretrain_variant(params: Params, name: str) -> None:
    """Pretrain the variant `name`, or the "main" model, on the data sets of `params`."""
    config = load_study_params().pretraining
    validate_choice("size", config.size, transformer_config.SIZES)
    epochs = config.epochs or transformer_config.SIZES[config.size].epochs
    commands.pretrain(
        _list_manifests(params),
        _get_checkpoint_path(name),
        size=config.size,
        epochs=epochs if name == "main" else config.ablation_epochs or max(1, epochs // 4),
        batch_size=config.batch_size,
        image_size=config.image_size,
        variant="full" if name == "main" else name,
    )


def run_study(params: Params, name: str) -> None:
    """Run the study `name` on the data sets of `params`, and write its table and curves."""
    validate_choice("study", name, _STUDY_NAMES)
    with join_process_group() as context:
        result: StudyResult = getattr(_StudyRunner(params, context), f"run_{name}")()
    result.save(REPORTS / "studies" / f"{name}.csv")
    records = [
        record | {"setting": trial.setting, "method": trial.method, "seed": seed}
        for trial in result.trials
        for seed, run in enumerate(trial.runs)
        for record in run["curve"]
    ]
    columns = ["epoch", "loss", "val_baac", "seconds", "setting", "method", "seed"]
    write_csv(pd.DataFrame(records, columns=columns), REPORTS / "studies" / f"{name}-curves.csv")
    logger.info(result.markdown())


def _list_manifests(params: Params) -> list[Path]:
    if not params.datasets:
        raise UserError("The studies need images. Name them with `dermcil configure --dataset`.")
    return [get_manifest_path(name) for name in params.datasets]


def _get_checkpoint_path(name: str) -> Path:
    return STUDY_MODELS / f"{name}.safetensors"


class _StudyRunner:
    def __init__(self, params: Params, context: DistributedContext) -> None:
        self._params, self._study_params, self._context = params, load_study_params(), context
        self._pool = Pool.from_manifests(_list_manifests(params))
        self._main_checkpoint = str(_get_checkpoint_path("main"))
        self._image_size = resolve_initial_model(self._main_checkpoint).image_size
        self._pixels = views.decode_images(self._pool.paths, self._image_size)

    def run_in_dataset(self) -> StudyResult:
        config = self._study_params.in_dataset
        methods = self._build_methods(config)
        trials = designs.run_in_dataset_trials(methods, config.seeds)
        title = "In-dataset classification"
        return StudyResult(title, trials, methods, show_confusion_matrices=True)

    def run_transfer(self) -> StudyResult:
        config = self._study_params.transfer
        methods = self._build_methods(config)
        notes = ["It takes two data sets, or a column in `by`."]
        trials = designs.run_transfer_trials(methods, config.seeds, config.by)
        return StudyResult("Transfer", trials or [designs.Trial("", "None", notes=notes)], methods)

    def run_few_labels(self) -> StudyResult:
        config = self._study_params.few_labels
        methods = self._build_methods(config)
        trials = designs.run_few_label_trials(methods, config.seeds, config.shares)
        return StudyResult("Few labels", trials, methods)

    def run_ablation(self) -> StudyResult:
        config, full = self._study_params.ablation, str(_get_checkpoint_path("full"))
        initial_models = {
            "Full model": resolve_initial_model(full),
            "No pretraining": resolve_initial_model(full, random_weights=True),
            "Single scale": resolve_initial_model(str(_get_checkpoint_path("single_scale"))),
            "No token merging": resolve_initial_model(str(_get_checkpoint_path("no_merging"))),
        }
        methods = self._build_finetuned(initial_models, config)
        unaugmented = replace(methods[0], title="No augmentation", augment=False)
        methods.insert(len(initial_models), unaugmented)
        epochs = initial_models["Full model"].metadata.steps[0]["epochs"]
        caption = f"In percent. Each pretraining here had {epochs} epochs."
        trials = designs.run_in_dataset_trials(methods, config.seeds)
        return StudyResult("Ablation", trials, methods, None, caption)

    def run_efficiency(self) -> StudyResult:
        """Measure the size, training time and latency of the in-dataset study's networks."""
        config, trials = self._study_params.in_dataset, []
        methods = self._build_networks(config)
        curve = pd.read_csv(commands.get_curve_path(Path(self._main_checkpoint)))
        minutes = curve["seconds"].sum() / 60
        for method in methods:
            common = {"parameters": method.initial_model.parameter_count / 1e6}
            common["latency_ms"] = method.measure_latency()
            common |= {"pretraining_minutes": minutes} if method is methods[0] else {}
            for trial in designs.run_in_dataset_trials([method], config.seeds):
                for run in trial.runs:
                    seconds = sum(record["seconds"] for record in run["curve"])
                    run |= common | {"finetuning_minutes": seconds / 60}
                    run["best_epoch"] = find_best_epoch(run["curve"])
                trials.append(trial)
        caption = (
            f"At {self._image_size} pixels. Latency is of one image in float32, on the "
            f"{self._context.device.type} with {torch.get_num_threads()} thread(s)."
        )
        return StudyResult("Efficiency", trials, methods, _EFFICIENCY_COLUMNS, caption)

    def _build_finetuned(
        self, initial_models: dict[str, InitialModel], config: StudyConfig
    ) -> list[FineTunedMethod]:
        initial_models = dict(initial_models)
        for name in config.baselines:
            model, random = name.removeprefix("random:"), name.startswith("random:")
            title = f"{model}, {'random' if random else 'published'} weights"
            initial_models[title] = resolve_initial_model(model, self._image_size, random)
        batch_size, methods = self._study_params.finetuning.batch_size, []
        patience = self._study_params.finetuning.patience
        for title, initial_model in initial_models.items():
            rate = initial_model.default_learning_rate
            training = TrainingConfig(config.epochs, batch_size, rate, patience=patience)
            arguments = self._pool, self._pixels, initial_model, training, self._context
            methods.append(FineTunedMethod(title, *arguments, STUDIES / "runs"))
        return methods

    def _build_networks(self, config: StudyConfig) -> list[FineTunedMethod]:
        initial_models = {"Pretrained": False, "Random weights": True}
        return self._build_finetuned(
            {
                k: resolve_initial_model(self._main_checkpoint, None, v)
                for k, v in initial_models.items()
            },
            config,
        )

    def _build_methods(self, config: StudyConfig) -> list[Method]:
        """Return the fine-tuned networks, the first two also frozen, and the cached backbones."""
        networks, pairs = self._build_networks(config), self._params.pairs
        methods: list[Method] = [
            replace(network, title=f"{network.title}, fine-tuned") for network in networks
        ]
        methods += [network.build_frozen_method(network.title) for network in networks[:2]]
        for backbone in dict.fromkeys(pair.backbone for pair in pairs.values()):
            caches = {
                pair.dataset: read_cache(get_cache_path(name))
                for name, pair in pairs.items()
                if pair.backbone == backbone
            }
            methods.append(FrozenMethod.from_caches(get_display_name(backbone), caches))
        return methods
