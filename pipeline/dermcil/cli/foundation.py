"""Commands that train a backbone and run studies on it. Their parameters are those of the API."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import dermcil

app = typer.Typer()

Checkpoint = Annotated[Path, Option("--output", "-o", help="The new checkpoint (.safetensors).")]
ImageSize = Annotated[int | None, Option(help="Input side in pixels. Default: the model's.")]
Seed = Annotated[int, Option(help="Seed of the weights and the batches. The split is fixed.")]
Caches = Annotated[list[Path], Argument(help="Caches of one backbone.")]
Table = Annotated[Path | None, Option("--output", "-o", help="NAME.csv; also writes NAME.md.")]


@app.command()
def pretrain(
    manifests: Annotated[list[Path], Argument(help="From `dermcil prepare`; labels optional.")],
    output: Checkpoint,
    size: Annotated[str, Option(help="tiny, or paper for GPUs.")] = "tiny",
    epochs: Annotated[int | None, Option(help="Default: 100 for tiny, 300 for paper.")] = None,
    batch_size: Annotated[int | None, Option(help="Over all processes. Default: by size.")] = None,
    learning_rate: Annotated[float | None, Option(help="Peak rate. Default: by size.")] = None,
    image_size: ImageSize = None,
    variant: Annotated[str, Option(help="full, single_scale or no_merging.")] = "full",
    seed: Seed = 0,
) -> None:
    """Pretrain the hierarchical transformer. Repeat the command to resume an interrupted run."""
    dermcil.pretrain(**locals())


@app.command()
def finetune(
    manifest: Annotated[Path, Argument(help="From `dermcil prepare`.")],
    backbone: Annotated[str, Option(help="A checkpoint, timm:<name>, or untrained tiny or paper.")],
    output: Checkpoint,
    epochs: Annotated[int, Option(help="Maximum number of epochs.")] = 100,
    patience: Annotated[int, Option(help="Epochs without a higher validation BAAC.")] = 15,
    batch_size: Annotated[int, Option(help="Images per step, over all processes.")] = 64,
    learning_rate: Annotated[
        float | None, Option(help="Default: 0.0003, or 0.0001 above 20 million parameters.")
    ] = None,
    image_size: ImageSize = None,
    random_weights: Annotated[
        bool, Option("--random-weights", help="Use only the backbone's architecture.")
    ] = False,
    labels: Annotated[float, Option(help="Fraction of the training lesions to use.")] = 1.0,
    augment: Annotated[bool, Option(help="Random crops, rotations and color jitter.")] = True,
    seed: Seed = 0,
) -> None:
    """Train a whole network on labeled images, and evaluate it on the fixed split."""
    dermcil.finetune(**locals())


@app.command()
def explain(
    checkpoint: Annotated[Path, Argument(help="From `dermcil pretrain` or `finetune`.")],
    images: Annotated[list[Path], Argument(help="Image files and directories.")],
    output: Annotated[Path, Option("--output", "-o", help="Output directory.")] = Path("maps"),
    label: Annotated[str | None, Option(help="Class to map. Default: the prediction.")] = None,
) -> None:
    """Draw each stage's attention and, after fine-tuning, the class activation map."""
    typer.echo(f"Wrote {len(dermcil.explain(**locals())):,} to {output}")


@app.command()
def transfer(
    caches: Caches,
    by: Annotated[str | None, Option(help="A column of clinics; its values are printed.")] = None,
    output: Table = None,
) -> None:
    """Train on one data set or clinic and test on another, for every ordered pair."""
    typer.echo(dermcil.transfer(**locals()).markdown())


@app.command()
def few_labels(
    caches: Caches,
    shares: Annotated[
        list[float], Option("--share", help="Fraction of the training lesions; repeatable.")
    ] = [0.1, 0.25, 0.5],  # noqa: B006
    seeds: Annotated[int, Option(min=1, help="Random subsamples of each fraction.")] = 5,
    output: Table = None,
) -> None:
    """Train on fractions of the labeled lesions."""
    typer.echo(dermcil.few_labels(**locals()).markdown())
