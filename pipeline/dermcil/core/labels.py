"""Class names: their normal form, the one table of synonyms, and the user's label map."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dermcil.core.errors import UserError, format_items

SYNONYMS = {
    "mel": ("melanoma", "malignant melanoma", "melanoma nos"),
    "nv": ("nevus", "nevi", "nev", "melanocytic nevus", "melanocytic nevi"),
    "bcc": ("basal cell carcinoma",),
    "scc": ("squamous cell carcinoma", "squamous cell carcinoma nos"),
    "akiec": (
        "actinic keratoses and intraepithelial carcinoma",
        "actinic keratosis and intraepithelial carcinoma",
    ),
    "ak": ("ack", "actinic keratosis", "actinic keratoses", "solar or actinic keratosis"),
    "bkl": (
        *("benign keratosis", "benign keratosis like lesion", "benign keratosis like lesions"),
        "pigmented benign keratosis",
    ),
    "sk": ("sek", "seborrheic keratosis", "seborrheic keratoses"),
    "df": ("dermatofibroma",),
    "vasc": ("vascular lesion", "vascular lesions"),
}
"""Names of one diagnosis, by short name. A narrower diagnosis is not a synonym."""

BROADER_CLASSES = {
    **dict.fromkeys(("common nevus", "atypical nevus", "dysplastic nevus"), "nv"),
    **dict.fromkeys(("melanoma in situ", "melanoma invasive", "invasive melanoma"), "mel"),
    "malignant melanocytic proliferations (melanoma)": "mel",  # the ISIC Archive's level 2
    **dict.fromkeys(("sk", "solar lentigo", "lichenoid keratosis"), "bkl"),
    "ak": "akiec",
}
"""The HAM10000 class that contains each narrower diagnosis, by `get_class_key`."""

MISSING_LABELS = frozenset(
    {"unknown", "unk", "unlabelled", "unlabeled", "missing", "not available", "not known"}
    | {"n/a", "n.a.", "na", "#n/a", "<na>", "nan", "null", "?", "??", "???", "-", "--"}
)
"""Normalized labels that mean that the diagnosis is not known."""

DROPPED_REASON = "dropped by --label-map"
_RENAME_HINT = (
    "To rename or join classes, use --label-map for a source, or `dermcil rename` for a model."
)

type LabelMap = Mapping[str, str | None]
"""New class name by normalized old name. None drops the class, and "" makes it unlabelled."""

_SHORT_NAMES = {name: short for short, names in SYNONYMS.items() for name in names}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\u200b\ufeff]")  # with a terminal's colour codes
_SPACES = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")  # with the control characters
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_REDUNDANT_ENDING = re.compile(r"^(?:(-?\d+)[.,]0+|([^.]*[^\W\d_])\.)$")


@dataclass(frozen=True)
class MappedLabels:
    """The result of `map_labels`.

    Attributes:
        labels: Class name of each sample, shape (N,); "" if it is unlabelled or dropped.
        is_dropped: Whether the label map drops each sample, shape (N,).
        notes: Messages for the user.
    """

    labels: np.ndarray
    is_dropped: np.ndarray
    notes: list[str]


def normalize_class_name(text: str) -> str:
    """Normalize the label `text`: `MEL ` and `mel.` are `mel`, and `1.0` is `1`."""
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).translate(_FULL_WIDTH)
    name = _SPACES.sub(" ", visible).strip().lower()
    return _REDUNDANT_ENDING.sub(r"\1\2", name)


def get_class_key(name: str) -> str:
    """Return a key that is equal for synonyms of `name`, such as `MEL` and `Melanoma`."""
    # Only punctuation between letters separates words: `-1` and `1`, or `1,5` and `1-5`, differ.
    key = re.sub(r"(?<=[^\W\d_])[ _,-]+(?=[^\W\d_])", " ", normalize_class_name(name))
    key = key.replace("naev", "nev").replace("rrhoeic", "rrheic")
    return _SHORT_NAMES.get(key, key)


def get_broad_class_key(name: str) -> str:
    """Return the key of the broader class that contains `name`, or else that of `name`."""
    key = get_class_key(name)
    return BROADER_CLASSES.get(key, key)


def find_class(name: str, classes: Collection[str]) -> str:
    """Return the item of `classes` that `name` means, or else the normalized `name`.

    An equal name takes precedence. A synonym matches only if it matches exactly one class.
    """
    if name in classes:
        return name
    for get_key in (normalize_class_name, get_class_key):
        if len(found := {c for c in classes if get_key(c) == get_key(name)}) == 1:
            return found.pop()
    return normalize_class_name(name)


def split_class_names(text: str, classes: Collection[str]) -> list[str]:
    """Split `text` at the commas outside class names, and apply `find_class` to each name."""
    parts, names = text.split(","), []
    while parts:
        candidates = [find_class(",".join(parts[: n + 1]), classes) for n in range(len(parts))]
        last = max((n for n, name in enumerate(candidates) if name in classes), default=0)
        names.append(candidates[last])
        del parts[: last + 1]
    return list(filter(None, names))


def match_classes(names: Iterable[str], known: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Match the classes of one data set or model to those of another, one to one.

    Two classes of `names` never get the same name, even if they are synonyms.

    Args:
        names: All class names of the source. Repeats and "" are ignored.
        known: The class names that are kept, such as a model's.

    Returns:
        The known name of each class that needs renaming, and messages for the user.

    Raises:
        UserError: If a class has no equal known name, and its synonyms are ambiguous.
    """
    sources, targets = _group_synonyms(names), _group_synonyms(known)
    new_names: dict[str, str] = {}
    for key in sorted(sources.keys() & targets.keys()):
        if len(sources[key]) == len(targets[key]) == 1:
            new_names[sources[key][0]] = targets[key][0]
        elif set(sources[key]) - set(targets[key]) and set(targets[key]) - set(sources[key]):
            raise UserError(
                f"The classes ({format_items(sources[key])}) and ({format_items(targets[key])}) "
                "are synonyms, but do not match one to one. " + _RENAME_HINT
            )
    new_names = {name: new_name for name, new_name in new_names.items() if name != new_name}
    pairs = format_items(f"{name!r} is {new_name!r}" for name, new_name in new_names.items())
    notes = [f"Matched by synonym: {pairs}."] if pairs else []
    notes += [
        f"{sources[key][0]!r} and {targets[other][0]!r} are separate classes, although one "
        f"contains the other. {_RENAME_HINT}"
        for key in sorted(sources.keys() - targets.keys())
        for other in sorted(targets.keys() - sources.keys())
        if BROADER_CLASSES.get(key) == other or BROADER_CLASSES.get(other) == key
    ]
    return new_names, notes


def map_labels(
    labels: Iterable[str], label_map: LabelMap | None = None, known: Iterable[str] = ()
) -> MappedLabels:
    """Normalize labels, apply the label map, clear `MISSING_LABELS`, and match known classes.

    Args:
        labels: Label of each sample. Pass a whole data set, so that its classes stay distinct.
        label_map: From `read_label_map`. Each label is looked up once, so names may be swapped.
        known: Class names to use instead of their synonyms, such as a model's.

    Raises:
        UserError: As for `match_classes`.
    """
    texts, indices = np.unique(np.asarray(list(labels), dtype=str), return_inverse=True)
    names = [normalize_class_name(text) for text in texts.tolist()]
    label_map = label_map or {}
    classes = set(names) - {""}
    # An entry that names a class exactly takes precedence over one that names its synonym.
    entries = {find_class(name, classes): new for name, new in label_map.items()} | dict(label_map)
    missing_counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(indices).tolist(), strict=True):
        missing_counts[name] += count * (name in MISSING_LABELS and name not in entries)
    mapped = [entries.get(name, "" if name in MISSING_LABELS else name) for name in names]
    new_names, notes = match_classes(filter(None, mapped), known)
    if counts := format_items(f"{name!r} {count:,}" for name, count in (+missing_counts).items()):
        notes.append(f"Images counted as unlabelled: {counts}.")
    if unused := [name for name in label_map if find_class(name, classes) not in classes]:
        notes.append(f"--label-map names classes that the source lacks: {format_items(unused)}.")
    notes += [
        f"The classes ({format_items(group)}) are synonyms, and stay separate because one data "
        "set has them all. --label-map can join them."
        for group in _group_synonyms(filter(None, mapped)).values()
        if len(group) > 1
    ]
    new_labels = np.array([new_names.get(name or "", name or "") for name in mapped], dtype=str)
    is_dropped = np.array([name is None for name in mapped], dtype=bool)
    return MappedLabels(new_labels[indices], is_dropped[indices], notes)


def _group_synonyms(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted({str(name) for name in names} - {""}):
        groups[get_class_key(name)].append(name)
    return groups
