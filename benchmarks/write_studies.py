"""Write docs/foundation-results.md from a workspace in which the studies have run.

python benchmarks/write_studies.py WORKSPACE [--note TEXT]...
"""

from pathlib import Path

import pandas as pd
from documentation import parse_arguments, write_page

from dermcil.report import markdown

STUDIES = ("in_dataset", "few_labels", "transfer", "ablation", "efficiency")
QUOTED_RESULTS = (
    "Nasir et al. report accuracies of 94.87 on ISIC 2018, 97.32 on HAM10000 and 98.17 on PH2 "
    "(quoted), with 96 million parameters, 300 epochs of pretraining and a different split. Those "
    "values are not reproduced here. They are unbalanced accuracy, and two thirds of the HAM10000 "
    "images are nevi."
)
# The study, setting and training mode of each comparison with random weights.
COMPARISONS = [
    ("in_dataset", "ham", "frozen, with default"),
    ("few_labels", "ham, 10% of the labels", "fine-tuned"),
]


def format_gains(directory: Path) -> str:
    """Return a Markdown table of BAAC with and without pretraining, from the studies' CSV files."""
    lines = ["| Setting | Pretrained | Random weights | Gain |", "|:--|--:|--:|--:|"]
    for study, setting, mode in COMPARISONS:
        baac = pd.read_csv(directory / f"{study}.csv", index_col=["setting", "method"])["baac"]
        pretrained, random = (
            baac[setting, f"{w}, {mode}"] for w in ("Pretrained", "Random weights")
        )
        gain = pretrained - random
        lines.append(f"| {setting}, {mode} | {pretrained:.2f} | {random:.2f} | {gain:+.2f} |")
    return "\n".join(lines)


def main() -> None:
    """Write the page."""
    workspace, notes = parse_arguments(__doc__)
    directory = workspace / "reports/studies"
    missing = [study for study in STUDIES if not (directory / f"{study}.md").exists()]
    settings = [
        line.partition("  #")[0]
        for line in (workspace / "studies/params.yaml").read_text().splitlines()
        if line and not line.startswith(("#", *missing))
    ]
    write_page(
        "foundation-results.md",
        "# Results of the hierarchical transformer",
        "`benchmarks/write_studies.py` generates this page from a workspace in which "
        "[the studies](foundation.md#the-studies) have run.",
        QUOTED_RESULTS,
        notes,
        *(f"**The study `{study}` has no results on real images.**" for study in missing),
        "The settings in `studies/params.yaml`:",
        "\n".join(["```yaml", *settings, "```"]),
        "## BAAC gain from pretraining",
        format_gains(directory),
        *(markdown.include(directory / f"{s}.md", 2) for s in STUDIES if s not in missing),
    )


if __name__ == "__main__":
    main()
