"""A study's trials as Markdown and CSV tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermcil.core.csv_io import write_csv
from dermcil.core.errors import format_items
from dermcil.core.files import validate_output_suffix, validate_replaceable, write_text
from dermcil.core.notes import GENERATED_NOTE, UNGROUPED_NOTE
from dermcil.evaluation.scoring import METRIC_TITLES
from dermcil.report import markdown
from dermcil.report.document import Cell, Column, Table, TableRow, format_value
from dermcil.studies.designs import Trial
from dermcil.studies.methods import Method

_CAPTION = (
    "On the test part of the fixed split by lesion: the mean and the standard deviation over the "
    "seeds. A method that the seed does not change has one run."
)


@dataclass(frozen=True)
class StudyResult:
    """The result of a study.

    Attributes:
        title: Heading of the table.
        trials: One for each row.
        methods: The methods of the trials, whose pools determine the warnings.
        metric_titles: Column title by metric key. None uses accuracy, BAAC, macro F1 and AUROC.
        caption_prefix: Start of the caption.
        show_confusion_matrices: Whether the Markdown includes each trial's confusion matrix.
    """

    title: str
    trials: list[Trial]
    methods: Sequence[Method]
    metric_titles: dict[str, str] | None = None
    caption_prefix: str = "In percent."
    show_confusion_matrices: bool = False

    @property
    def frame(self) -> pd.DataFrame:
        """One row for each trial, with each metric's mean and standard deviation."""
        records = []
        for trial in self._sorted_trials:
            record: dict[str, Any] = {"setting": trial.setting, "method": trial.method}
            for key in self.metric_titles or METRIC_TITLES:
                record[key], record[f"{key}_deviation"] = _summarize_metric(trial, key)
            record |= {"runs": len(trial.runs), "test_images": _count_test_images(trial)}
            records.append(record | {"notes": " ".join([*self._warnings, *trial.notes])})
        return pd.DataFrame(records)

    def markdown(self) -> str:
        """Return the table as Markdown."""
        titles = self.metric_titles or METRIC_TITLES
        columns = [Column(key, title) for key, title in titles.items()]
        columns += [Column("runs", "Runs", "count"), Column("images", "Test images", "count")]
        lines = []
        for trial in self._sorted_trials:
            cells = {key: Cell(_format_metric(*_summarize_metric(trial, key))) for key in titles}
            cells |= {"runs": Cell(len(trial.runs)), "images": Cell(_count_test_images(trial))}
            lines.append(TableRow("", trial.method, cells, trial.setting, tuple(trial.notes)))
        caption, warning = f"{self.caption_prefix} {_CAPTION}", " ".join(self._warnings)
        table = Table("", self.title, caption, columns, lines, warning=warning)
        scored = [t for t in self._sorted_trials if t.runs and self.show_confusion_matrices]
        matrices = [markdown.render(_build_confusion_table(trial), level=2) for trial in scored]
        return "\n".join([markdown.render(table), *matrices])

    def save(self, path: str | Path) -> None:
        """Write `NAME.csv` and `NAME.md`.

        Args:
            path: Either file, or `NAME`.

        Raises:
            UserError: If `path` has another suffix, or a file exists and is not a study's.
        """
        csv_path, markdown_path = resolve_output_paths(Path(path))
        write_csv(self.frame, csv_path, "%.6g")
        write_text(markdown_path, self.markdown())

    @property
    def _sorted_trials(self) -> list[Trial]:
        settings = list(dict.fromkeys(trial.setting for trial in self.trials))
        return sorted(self.trials, key=lambda trial: settings.index(trial.setting))

    @property
    def _warnings(self) -> list[str]:
        pools = [method.pool for method in self.methods]
        ungrouped = dict.fromkeys(name for pool in pools for name in pool.ungrouped_datasets)
        warnings = [GENERATED_NOTE] * any(pool.generated for pool in pools)
        return warnings + [f"{format_items(ungrouped)}: {UNGROUPED_NOTE}"] * bool(ungrouped)


def resolve_output_paths(path: Path) -> tuple[Path, Path]:
    """Return the CSV and Markdown paths of a study.

    Args:
        path: Either file, or their name without a suffix.

    Raises:
        UserError: If `path` has another suffix, or a file exists and is not a study's.
    """
    validate_output_suffix(path, ".csv", ".md")
    csv_path, markdown_path = path.with_suffix(".csv"), path.with_suffix(".md")
    validate_replaceable(csv_path, rb"setting,method,", "study")
    validate_replaceable(markdown_path, rb"(?s)# .*On the test part of the fixed split", "study")
    return csv_path, markdown_path


def _summarize_metric(trial: Trial, key: str) -> tuple[float | None, float | None]:
    values = [run[key] for run in trial.runs if run.get(key) is not None]
    mean = float(np.mean(values)) if values else None
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 else None


def _format_metric(mean: float | None, deviation: float | None) -> str:
    suffix = f" ± {format_value(deviation)}" if deviation and deviation > 1e-9 else ""
    return format_value(mean) + suffix


def _count_test_images(trial: Trial) -> int:
    return trial.runs[0]["test_images"] if trial.runs else 0


def _build_confusion_table(trial: Trial) -> Table:
    classes, counts = trial.runs[0]["classes"], sum(np.array(r["confusion"]) for r in trial.runs)
    lines = [
        TableRow(
            "", name, {c: Cell(100 * n / row.sum()) for c, n in zip(classes, row, strict=True)}
        )
        for name, row in zip(classes, np.asarray(counts), strict=True)
        if row.sum()
    ]
    caption = "The predictions for each true class, in percent, over all the seeds."
    columns = [Column(name, name) for name in classes]
    return Table("", f"{trial.setting}: {trial.method}", caption, columns, lines, "True class")
