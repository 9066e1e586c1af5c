"""Time dermcil and its baselines, and write the performance page.

Each section saves its results in a JSON file. It is skipped if that file exists, unless --only
names it.
"""

import argparse
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from page import describe_machine, render_page
from timing import BenchmarkInputs

import dermcil
from dermcil.core.files import write_text

# The sections in page order, each with the options that it requires.
SECTIONS = {
    "extraction": "images",
    "runtimes": "images",
    "release": "images released",
    "pipeline": "embeddings released",
    "gpu": "images",
    "accuracy": "int8_pair",
    "replay": "cache",
    "startup": "cache",
    "scale": None,
    "classes": None,
    "commands": "images",
}


def parse_arguments() -> argparse.Namespace:
    """Parse and validate the command line."""
    parser = argparse.ArgumentParser("python benchmarks/speed", description=__doc__)
    add = parser.add_argument
    add("--images", type=Path, help="a directory of 600 × 450 JPEG files")
    add("--cache", type=Path, help="HAM10000's clip cache")
    add("--int8-pair", type=Path, nargs=2, help="one data set's caches in float32 and in int8")
    add("--released", type=Path, help="a virtual environment with release 0.1.0")
    add("--embeddings", type=Path, help="an embedding file for `dvc repro`")
    add("--only", nargs="+", choices=SECTIONS, help="run only these sections")
    add("--tiny", action="store_true", help="use minimal inputs, to test the benchmark itself")
    add("--figures", type=Path, default=Path(__file__).parent / "figures", help="JSON directory")
    add("--page", type=Path, default=Path("docs/performance.md"), help="Markdown file to write")
    options = parser.parse_args()
    if options.tiny and any(vars(options)[n] == parser.get_default(n) for n in ("figures", "page")):
        parser.error("--tiny would overwrite real results; set both --figures and --page")
    for path in (options.images, options.cache, *(options.int8_pair or ())):
        if path and not path.exists():
            parser.error(f"{path} does not exist")
    return options


def run_section(section: str, options: argparse.Namespace) -> None:
    """Run the module named `section` and save its result."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(DERMCIL_STORE=f"{directory}/store", DVC_NO_ANALYTICS="1")
        inputs = BenchmarkInputs(
            Path(directory),
            options.images,
            options.cache,
            options.int8_pair,
            options.released,
            options.embeddings,
            options.tiny,
        )
        result = import_module(section).run_benchmark(inputs)
    content = {"title": result.title, "note": result.description, "summary": result.summary}
    content |= {"columns": result.columns, "rows": result.rows}
    content |= {"machine": describe_machine(), "command": _format_command(options)}
    write_text(options.figures / f"{section}.json", json.dumps(content, indent=1) + "\n")


def _format_command(options: argparse.Namespace) -> str:
    """Return the command line with file names only, because the directories are local."""
    paths = {"--images": [options.images], "--cache": [options.cache]}
    paths |= {"--released": [options.released], "--embeddings": [options.embeddings]}
    paths["--int8-pair"] = options.int8_pair or [None]
    arguments = [a for flag, ps in paths.items() if all(ps) for a in (flag, *(p.name for p in ps))]
    return shlex.join(["python", "benchmarks/speed", *arguments, *["--tiny"] * options.tiny])


def compile_bytecode(environment: Path, *directories: str) -> None:
    """Cache the bytecode of `environment` and `directories`, so that no timing includes it."""
    command = environment / "bin/python", "-m", "compileall", "-j0", environment / "lib"
    # Some libraries ship files that are not valid Python, so the exit code is ignored.
    subprocess.run([*command, *directories], capture_output=True, check=False)


def main() -> None:
    """Run the selected sections and write the page."""
    options, failed = parse_arguments(), []
    compile_bytecode(Path(sys.prefix), *dermcil.__path__)
    if options.released:
        compile_bytecode(options.released)
    for section in options.only or SECTIONS:
        if not options.only and (options.figures / f"{section}.json").exists():
            continue
        if missing := [n for n in (SECTIONS[section] or "").split() if not vars(options)[n]]:
            print(f"{section}: skipped; it requires --{missing[0].replace('_', '-')}")
            continue
        print(f"{section}: running", flush=True)
        # A separate process, so that no section inherits another's imports, threads or memory.
        process = multiprocessing.Process(target=run_section, args=(section, options))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(section)
    write_text(options.page, render_page(options.figures, list(SECTIONS)))
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    main()
