"""The command line and the output function shared by the generators of documentation pages."""

import argparse
from pathlib import Path

from dermcil.core.files import write_text

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"


def parse_arguments(description: str | None) -> tuple[Path, str]:
    """Return the workspace directory, and the `--note` options as a Markdown list."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--note", action="append", default=[], help="data source or hardware")
    arguments = parser.parse_args()
    return arguments.workspace, "\n".join(f"- {note}" for note in arguments.note)


def write_page(name: str, *paragraphs: str) -> None:
    """Write the non-empty `paragraphs` to the file `name` in the documentation directory."""
    write_text(DOCS_DIRECTORY / name, "\n\n".join(p.strip() for p in paragraphs if p) + "\n")
