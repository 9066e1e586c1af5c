"""Feature sets: one or more backbones, each with its views and readouts, named by one string.

A name is a preset, or backbones joined by `+`, each with the optional suffixes `@rich` and
`@Nviews`. Importing this module imports no deep-learning library.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from dermcil.backbones import assembly, registry
from dermcil.backbones.specs import BackboneRunner, BackboneSpec
from dermcil.backbones.views import VIEWS
from dermcil.core.errors import UserError, validate_choice

PRESETS = {
    "fast": "dinov2-small@rich@3views",
    "balanced": "clip+dinov2-small@rich@3views",
    "best": "clip@3views+dinov2-small@rich@3views",
}
DEFAULT_PRESET = "balanced"
_SUFFIX_PATTERN = re.compile(r"(.+)@(?:rich|(\d{1,9})views?)")


class Member(NamedTuple):
    """One backbone of a feature set, as its name gives it.

    Attributes:
        backbone: A backbone's name, or the path of a checkpoint.
        rich: Whether it gives the rich readouts.
        view_count: Number of views.
    """

    backbone: str
    rich: bool = False
    view_count: int = 1

    def __str__(self) -> str:
        views = f"@{self.view_count}views" if self.view_count > 1 else ""
        return self.backbone + "@rich" * self.rich + views


@dataclass(frozen=True)
class FeatureSet:
    """The backbones whose vectors form one cache or one model's input.

    Attributes:
        backbones: Their specs, in order.
        runners: The variant and runner that each backbone last embedded with, by name. A caller
            that keeps this object loads each model once.
    """

    backbones: tuple[BackboneSpec, ...]
    runners: dict[str, tuple[BackboneSpec, BackboneRunner]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @property
    def name(self) -> str:
        """The canonical name. It is never a preset, whose definition a release may change."""
        return "+".join(str(Member(b.name, b.rich, len(b.views))) for b in self.backbones)

    @property
    def recipe(self) -> dict[str, str]:
        """A lone backbone's recipe; or each backbone's, with its name as a prefix of the keys."""
        if self.name == self.backbones[0].name:
            return self.backbones[0].recipe
        recipe: dict[str, str] = {}
        for backbone in self.backbones:
            entries = backbone.recipe | {"views": ",".join(backbone.views)}
            entries |= {"rows": json.dumps(assembly.RICH_ROWS)} if backbone.rich else {}
            recipe |= {f"{backbone.name}.{key}": value for key, value in entries.items()}
        return recipe


def parse_members(name: str) -> list[Member]:
    """Split the name of a feature set, without checking that its backbones exist.

    Args:
        name: A preset, a backbone, a checkpoint's path, or a join.

    Raises:
        UserError: If a backbone is empty or repeated, or a number of views is out of range.
    """
    if name not in PRESETS and Path(name).is_file():
        return [Member(name)]
    members = []
    for text in name.split("+"):
        member = Member(text.strip())
        while match := _SUFFIX_PATTERN.fullmatch(member.backbone):
            if match[2]:
                member = member._replace(backbone=match[1], view_count=_validate_views(match[2]))
            else:
                member = member._replace(backbone=match[1], rich=True)
        if (preset := PRESETS.get(member.backbone)) and member != Member(member.backbone):
            raise UserError(f"The preset {member.backbone} takes no suffix. It is {preset}.")
        members += parse_members(preset) if preset else [member]
    backbones = [member.backbone for member in members]
    if not all(backbones) or len(set(backbones)) < len(backbones):
        raise UserError(
            f"backbone must name each backbone once, as in clip+dinov2-small, got {name!r}."
        )
    return members


def combine_options(
    backbone: str | Path | None, preset: str | None = None, views: int | None = None
) -> str:
    """Return the name of the feature set that the options select; by default `DEFAULT_PRESET`.

    Args:
        backbone: Value of `--backbone`.
        preset: Value of `--preset`.
        views: Value of `--views`, which replaces every backbone's number of views.

    Raises:
        UserError: If both `backbone` and `preset` are given, or a value is invalid.
    """
    if preset is not None:
        validate_choice("preset", preset, PRESETS)
        if backbone is not None:
            raise UserError("--backbone and --preset exclude each other. Omit one of them.")
    members = parse_members((preset or DEFAULT_PRESET) if backbone is None else str(backbone))
    if views is not None:
        members = [member._replace(view_count=_validate_views(views)) for member in members]
    return "+".join(map(str, members))


def canonicalize_name(name: str, weights: Path | None = None) -> str:
    """Return the `FeatureSet.name` that `name` and `weights` resolve to, without reading files."""
    return "+".join(
        str(member._replace(backbone=registry.parse_backbone_name(member.backbone, path)[0]))
        for member, path in assign_weights(name, weights)
    )


def assign_weights(name: str, weights: Path | None = None) -> list[tuple[Member, Path | None]]:
    """Pair each member of a feature set with the local weights that the user gave for it.

    Args:
        name: Name of the feature set.
        weights: Value of `--weights`. In a join, it is for the one backbone that needs a file.

    Raises:
        UserError: If it is ambiguous which backbone `weights` is for.
    """
    members = parse_members(name)
    owners = [m for m in members if len(members) == 1 or m.backbone in registry.LOCAL_NAMES]
    if weights is not None and len(owners) != 1:
        raise UserError(
            f"--weights needs a single backbone, or a join with exactly one of "
            f"{', '.join(registry.LOCAL_NAMES)}; got {name}. Select one with --backbone."
        )
    return [(member, weights if member in owners else None) for member in members]


def resolve_feature_set(
    name: str,
    weights: Path | None = None,
    precision: str = "auto",
    recipe: Mapping[str, str] | None = None,
) -> FeatureSet:
    """Describe a feature set, as `registry.resolve_backbone` describes each of its backbones.

    Args:
        name: Name of the feature set.
        weights: Value of `--weights`.
        precision: One of `registry.PRECISIONS`.
        recipe: A model's recorded recipe. Loader options that it lacks are left out.

    Raises:
        UserError: If the name is invalid, or a backbone cannot be loaded.
    """
    backbones = []
    for member, path in assign_weights(name, weights):
        entries = recipe and {k.removeprefix(f"{member.backbone}."): v for k, v in recipe.items()}
        spec = registry.resolve_backbone(member.backbone, path, precision, entries)
        if member.rich and spec.family in ("derm", "plugin"):
            raise UserError(f"{spec.name} has no rich readouts. Leave @rich out for it.")
        backbones.append(replace(spec, rich=member.rich, views=tuple(VIEWS)[: member.view_count]))
    feature_set = FeatureSet(tuple(backbones))
    parse_members(feature_set.name)  # two checkpoints would have one name
    return feature_set


def _validate_views(views: int | str) -> int:
    if not (str(views).isdecimal() and 1 <= int(views) <= len(VIEWS)):
        raise UserError(f"views must be a whole number from 1 to {len(VIEWS)}, got {views}.")
    return int(views)
