"""The files that the `tables` stage writes."""

import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from ruamel.yaml import YAML

from dermcil.report import latex, markdown
from dermcil.report.figures import canvas, methods

FIGURES = ("overview", "after-task", "confusion", "recall", "map")
TEXT_FILES = {
    *(f"table{number}.{suffix}" for number in "123" for suffix in ("csv", "md", "tex")),
    *("replication.md", "details.md", "details.csv", "index.html"),
}
MARKUP_CLASSES = ["=cmd()", "<b>", "a|b", "$x_1^$", "_na"]
PLUGINS = ["my_learner", "=_a.<b>|$x$:[*Learner*]"]


class ParsedPage(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href", "srcset")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def read_report_files(directory):
    paths = (
        path for path in directory.rglob("*") if path.is_file() and "results" not in path.parts
    )
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_another_process_writes_the_same_bytes_without_heavy_libraries(
    report_directory, create_params, tmp_path
):
    shutil.copytree(report_directory / "results", tmp_path / "reports/results")
    params = create_params("ham-clip", "own-clip").model_dump(mode="json")
    YAML().dump(params, tmp_path / "params.yaml")
    (tmp_path / "matplotlibrc").write_text("font.size: 30\ntext.usetex: True\n")
    script = (
        "import sys; sys.modules.update(torch=None, sklearn=None, h5py=None)\n"
        "from dermcil.workspace import params, reports\n"
        "reports.write_tables(params.load_params())"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    first, second = read_report_files(report_directory), read_report_files(tmp_path / "reports")
    figures = {f"figures/{name}.{suffix}" for name in FIGURES for suffix in ("pdf", "png")}
    assert set(first) == TEXT_FILES | figures | {"rows.json"}
    assert [name for name in first if first[name] != second[name]] == []
    assert b"CreationDate" not in first["figures/map.pdf"]


def test_rows_json_has_every_row_of_the_configured_pairs_only(report_directory, read_stage):
    rows = json.loads((report_directory / "rows.json").read_text())
    assert list(rows) == ["ham-clip", "own-clip"]
    expected = {
        key: {name: entry["metrics"][name] for name in ("baac", "forgetting")}
        for stage in ("rows", "baselines", "ablation")
        for key, entry in read_stage("ham-clip", stage).items()
    } | {
        f"published_{key}": {"reported": entry["metrics"]["reported"]}
        for key, entry in read_stage("ham-clip", "published").items()
    }
    assert rows["ham-clip"] == expected
    assert set(expected) - set(rows["own-clip"]) == {"mlp", "published_mlp"}


def test_every_output_warns_about_generated_data(report_directory):
    for name in TEXT_FILES:
        text = (report_directory / name).read_text()
        assert "GENERATED DATA" in text and "proves nothing about accuracy" in text, name
    left_colours, right_colours = (
        {colour for _, colour in half.getcolors(1 << 24)}
        for image in [Image.open(report_directory / "figures/confusion.png")]
        for start in (0, image.width // 2)
        for half in [image.crop((start, 0, start + image.width // 2, 100))]
    )
    assert (0xD5, 0x5E, 0) in right_colours - left_colours


def test_csv_files_have_numeric_columns_and_escaped_formulas(report_directory):
    table = pd.read_csv(report_directory / "table3.csv", index_col="row")
    assert table["ham-clip_baac"].dtype == table["own-clip_baac_high"].dtype == float
    assert table["ham-clip_baac_best"].sum() >= 1
    assert pd.isna(table.loc["mlp", "own-clip_baac"]) and "Skipped" in table.loc["mlp", "notes"]
    details = pd.read_csv(report_directory / "details.csv")
    assert details["value"].dtype == float
    assert "'=back" in set(details["row"])


def test_user_text_is_escaped_in_markdown_and_html(report_directory):
    rendered = MarkdownIt().enable("table").render((report_directory / "details.md").read_text())
    for page in (ParsedPage(rendered), ParsedPage((report_directory / "index.html").read_text())):
        assert {*MARKUP_CLASSES, "<i>"} <= set(page.texts)
        assert not page.tags & {"b", "i", "script"}


def test_plugin_names_are_escaped_in_every_format(report_directory, read_stage):
    name = PLUGINS[1]
    baac = read_stage("ham-clip", "baselines")[name]["metrics"]["baac"]
    rows = json.loads((report_directory / "rows.json").read_text())
    assert rows["ham-clip"][name]["baac"] == baac
    parser = MarkdownIt().enable("table")
    sources = [
        parser.render((report_directory / f"{n}.md").read_text()) for n in ("table1", "details")
    ]
    for source in (*sources, (report_directory / "index.html").read_text()):
        assert {*PLUGINS, "Plug-ins"} <= set(ParsedPage(source).texts)
    expected = r"=\_a.\textless{}b\textgreater{}\textbar{}\$x\$:{[}{*}Learner{*}{]} & "
    assert expected in (report_directory / "table1.tex").read_text()
    table = pd.read_csv(report_directory / "table1.csv", index_col="row")
    assert table.loc[f"'{name}", ["method", "ham-clip_baac"]].tolist() == [f"'{name}", baac]
    details = pd.read_csv(report_directory / "details.csv").set_index(["pair", "table", "row"])
    assert "minus_default" in set(
        details.sort_index().loc["ham-clip", "differences", f"'{name}"]["measure"]
    )


@pytest.mark.parametrize("chart", [methods.OVERVIEW, methods.AFTER_TASK, methods.RECALL])
def test_method_figures_show_the_best_plugin(load_report, chart):
    axes = Figure().add_subplot()
    chart.draw_panel(axes, load_report("ham-clip").pairs[0])
    assert PLUGINS[1] in [text.get_text() for text in axes.findobj(Text)]


def test_no_label_of_the_overview_is_clipped(report_directory):
    image = Image.open(report_directory / "figures/overview.png").convert("L")
    assert image.crop((0, 0, 8, image.height)).getextrema() == (255, 255)


def test_long_labels_keep_both_ends():
    assert (
        canvas.truncate_label("research.learners.prototypes:Learner")
        == "research.lear…ypes:Learner"
    )


def test_no_file_contains_ids_small_subgroups_or_other_metadata(report_directory):
    files = read_report_files(report_directory)
    assert b"face" in files["details.csv"]
    assert [name for name, content in files.items() if b"SECRET" in content] == []
    for path in (report_directory / "results").rglob("*.json"):
        assert "SECRET" not in path.read_text(), path


@pytest.mark.parametrize("text", ["*a* _b_ `c`", "[a](b) ![c](d)", "a\\|b &amp; ~~c~~", "# a_b"])
def test_escaped_markdown_renders_as_the_original_text(text):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    page = ParsedPage(parser.render(f"| {markdown.escape_text(text)} |\n|---|"))
    assert text in page.texts


def test_page_is_self_contained(report_directory):
    source = (report_directory / "index.html").read_text()
    links = ParsedPage(source).links
    assert sum(link.startswith("data:image/webp") for link in links) == 2 * len(FIGURES)
    assert all(link.startswith("data:") or f'id="{link[1:]}"' in source for link in links)
    assert not re.search(r"url\(|@import|https?:", source)
    assert "not a medical device" in source and len(source) < 600_000


def test_include_shifts_heading_levels(report_directory, load_report):
    section = load_report("ham-clip", "own-clip").replication
    assert markdown.include(report_directory / "replication.md", 3) == markdown.render(
        section, level=3
    )


def test_latex_is_escaped():
    assert latex.escape_text("5% & $x_1$ é 黒") == r"5\% \& \$x\_1\$ \'{e} {[}U+9ED2{]}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(report_directory, tmp_path, packages):
    tables = "".join((report_directory / f"table{number}.tex").read_text() for number in "123")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{tables}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-1000:]
