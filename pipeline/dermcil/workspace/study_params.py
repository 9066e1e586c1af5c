"""The schema of studies/params.yaml."""

from typing import Annotated

from pydantic import Field, PositiveInt

from dermcil.workspace.params import Section, read_yaml, validate_section
from dermcil.workspace.paths import STUDIES


class Pretraining(Section):
    """Options of `dermcil pretrain`. None selects the default of `size`."""

    size: str
    image_size: PositiveInt | None
    batch_size: PositiveInt | None
    epochs: PositiveInt | None
    ablation_epochs: PositiveInt | None


class Finetuning(Section):
    """Options of `dermcil finetune` that all studies share."""

    batch_size: PositiveInt
    patience: PositiveInt


class StudyConfig(Section):
    """A study's numbers of `seeds` and `epochs`, and the timm models that it compares."""

    seeds: PositiveInt
    epochs: PositiveInt
    baselines: list[str] = Field(default_factory=list)


class Transfer(StudyConfig):
    """The transfer study; `by` is the column whose values define the domains."""

    by: str | None


class FewLabels(StudyConfig):
    """The few-labels study; `shares` are the labelled fractions of the training split."""

    shares: list[Annotated[float, Field(gt=0, le=1)]] = Field(min_length=1)


class StudyParams(Section):
    """The contents of studies/params.yaml, one attribute for each top-level key."""

    launcher: str
    pretraining: Pretraining
    finetuning: Finetuning
    in_dataset: StudyConfig
    transfer: Transfer
    few_labels: FewLabels
    ablation: StudyConfig


def load_study_params() -> StudyParams:
    """Read and validate studies/params.yaml in the working directory."""
    path = STUDIES / "params.yaml"
    return validate_section(StudyParams, read_yaml(path), path)
