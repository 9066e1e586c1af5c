"""Sizes and variants of the hierarchical transformer, and each size's pretraining defaults."""

from dataclasses import dataclass, replace

from dermcil.core.errors import UserError, validate_choice

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VARIANTS = ("full", "single_scale", "no_merging")
MAX_IMAGE_SIZE = 1024


@dataclass(frozen=True)
class TransformerConfig:
    """Dimensions of a hierarchical transformer.

    Attributes:
        image_size: Side of the input in pixels.
        patch_size: Side of a patch in pixels.
        width: Channels of the first stage.
        depths: Number of blocks in each stage.
        merging: Whether four tokens become one of twice the width between stages.
    """

    image_size: int
    patch_size: int
    width: int
    depths: tuple[int, ...]
    merging: bool = True

    @property
    def widths(self) -> list[int]:
        """Channels of each stage."""
        return [self.width << stage * self.merging for stage in range(len(self.depths))]

    @property
    def stride(self) -> int:
        """Side of a token of the last stage, in pixels."""
        return self.patch_size * self.widths[-1] // self.width

    def to_dict(self) -> dict[str, object]:
        """Return the values under the keys that checkpoints and run keys use."""
        values = self.image_size, self.patch_size, self.width, self.depths, self.merging
        return dict(zip(CONFIG_KEYS, values, strict=True))


CONFIG_KEYS = ("image_size", "patch", "width", "depths", "merging")


@dataclass(frozen=True)
class SizePreset:
    """A named size.

    Attributes:
        config: Dimensions of the network.
        epochs: Default number of pretraining epochs.
        batch_size: Default images in one step, summed over all processes.
        learning_rate: Default peak of the schedule.
    """

    config: TransformerConfig
    epochs: int
    batch_size: int
    learning_rate: float


SIZES = {
    "tiny": SizePreset(TransformerConfig(96, 8, 64, (2, 2, 2)), 100, 128, learning_rate=1e-3),
    "paper": SizePreset(TransformerConfig(224, 8, 256, (2, 21, 2)), 300, 256, learning_rate=1.5e-4),
}


def resolve_config(
    size: str, variant: str = "full", image_size: int | None = None
) -> TransformerConfig:
    """Build the dimensions of a named size.

    Args:
        size: Key of `SIZES`.
        variant: One of `VARIANTS`. Both ablations keep the depth: `single_scale` runs all blocks
            at the second stage's resolution, and `no_merging` at the first stage's.
        image_size: Input side in pixels. None uses that of `size`.

    Raises:
        UserError: If an argument is invalid.
    """
    validate_choice("size", size, SIZES)
    validate_choice("variant", variant, VARIANTS)
    config = replace(SIZES[size].config, merging=variant == "full")
    if image_size is not None:
        validate_image_size(image_size, SIZES[size].config.stride)
        config = replace(config, image_size=image_size)
    if variant == "single_scale":
        return replace(config, patch_size=2 * config.patch_size, width=2 * config.width)
    return config


def validate_image_size(image_size: int, stride: int) -> None:
    """Raise `UserError` unless `image_size` is a multiple of `stride` up to `MAX_IMAGE_SIZE`."""
    if image_size % stride or not 0 < image_size <= MAX_IMAGE_SIZE:
        expected = f"a positive multiple of {stride} up to {MAX_IMAGE_SIZE}"
        raise UserError(f"image_size must be {expected}, got {image_size}.")
