"""The replication section: the paper's values next to those of both protocols."""

from collections.abc import Sequence

from dermcil.evaluation.methods import PAPER_METHODS
from dermcil.report import labels
from dermcil.report.document import Cell, Column, Section, Table, TableRow
from dermcil.report.quoted import get_quoted_value
from dermcil.report.results import MethodResult, PairResults
from dermcil.scenarios.tasks import PAPER_TASKS

_INTRODUCTION = (
    f"The published protocol follows the code released by {labels.PAPER_CITATION}. The strict "
    "protocol follows the paper's description of class-incremental learning. For several methods, "
    "the two protocols measure different quantities.",
    "Under the published protocol, each MLP head is scored on the test images of its task, so "
    "the task id is given. The hyperbolic prototypes are trained on all classes jointly and scored "
    "by unbalanced accuracy, which frequent classes dominate. Norm. is standardisation; it, PCA "
    "and LDA are fitted on all tasks. The test images are one 20% hold-out by image; for HAM10000 "
    "they come from the lesions that have only one image.",
    "Under the strict protocol, a learner trains on one task at a time and predicts among all "
    "classes, Norm. is ℓ2 normalisation, and the split is by lesion. Its test images therefore "
    "differ from those of the other columns.",
    "The published split depends on the order of the images, and every value depends on the "
    "embeddings, so reproducing a quoted value exactly may require the authors' embedding files. "
    "LDA is also sensitive to rounding when the image count is close to the number of dimensions.",
)
_COLUMNS = (
    Column("quoted", "Paper (quoted)"),
    Column("reported", "Published protocol"),
    Column("no_task", "Same model: BAAC, no task given"),
    Column("strict", "Strict protocol: BAAC (95%)"),
)
_FOOTNOTES = {
    "mlp": ("Under the published protocol, the task id is given.",),
    "hyperbolic": ("Under the published protocol, unbalanced accuracy after joint training.",),
}


def build_replication(pairs: Sequence[PairResults]) -> Section:
    """Return the replication section, with one table for each of `pairs`."""
    blocks: list[str | Table] = [*_INTRODUCTION, *map(_build_table, pairs)]
    return Section("Replication", blocks, labels.format_warning(pairs))


def _build_table(pair: PairResults) -> Table:
    rows = []
    for key, method in PAPER_METHODS.items():
        published = pair.published.get(key, MethodResult())
        cells = {
            "quoted": Cell(get_quoted_value(pair, key)),
            "reported": published.create_cell("reported"),
            "no_task": published.create_cell("baac"),
            "strict": pair.get_result(key).create_cell("baac", with_interval=True),
        }
        footnotes = _FOOTNOTES.get(method.classifier, ())
        rows.append(TableRow(key, method.title, cells, footnotes=footnotes))
    sentences = ["In percent."]
    if get_quoted_value(pair, "nmc") is None:
        sentences.append("The paper reports no value for this data set and backbone.")
    elif pair.scenario != "class":
        sentences.append(
            f"The strict protocol uses the scenario {pair.scenario}, unlike the paper."
        )
    elif pair.metadata["tasks"] != PAPER_TASKS[pair.metadata["dataset"]]:
        sentences.append("The tasks differ from the paper's.")
    if metadata := next((r.metadata for r in pair.published.values() if not r.skip_reason), None):
        sentences.append(
            f"Test images: {metadata['test_images']:,} under the published protocol, "
            f"{pair.metadata['test_images']:,} under the strict one."
        )
    caption = " ".join([*sentences, *labels.list_caveats(pair)])
    return Table(f"replication-{pair.name}", pair.title, caption, _COLUMNS, rows)
