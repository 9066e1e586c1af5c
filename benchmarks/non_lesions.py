"""Write 60 images that show no lesion, with a label table, for `clinic.py flag`.

    python benchmarks/non_lesions.py DIRECTORY
    dermcil prepare custom DIRECTORY --metadata-column part

The column `part` assigns the images of each type alternately to `tuning` and `report`.
The screenshots need Chromium. Nothing is downloaded.
"""

import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageColor

# Each is written with and without sensor noise. The last four are skin tones.
BLANK_COLOURS = ["black", "white", "grey", "navy", "#e0ac9a", "#c68642", "#f1c2c8", "#8d5524"]
PAGES = {
    "text": "<h1>Referral letter</h1>" + "<p>Thank you for seeing this patient again.</p>" * 14,
    "table": "<table border=1 width=100%>" + ("<tr>" + "<td>12.5" * 8) * 24,
    "form": "<h2>Sign in</h2>" + "<p><label>Name <input></label> <button>Send</button></p>" * 6,
    "terminal": "<body bgcolor=black text=lime><pre>" + "$ ls -l images | sort | head\n" * 30,
    "chart": "".join(
        f"<div style='background:teal;height:30px;margin:9px;width:{n * 37 % 90}%'></div>"
        for n in range(1, 14)
    ),
    "error": "<body bgcolor=#0a5ab4 text=white><h1 style='margin:25%'>No signal</h1>",
    "tiles": "<button style='width:150px;height:110px;margin:9px;background:pink'>Open</button>"
    * 20,
    "dialog": "<body bgcolor=#c9a18c><dialog open style='top:40%'>Save? <button>OK</button>",
    "list": "<body bgcolor=#222 text=#ddd><h2>Inbox</h2><ul>" + "<li>Results are ready<hr>" * 16,
}


def copy_samples(directory: Path) -> list[Path]:
    """Copy the PNG and JPEG files that are bundled with scikit-image."""
    paths = sorted(Path(str(files("skimage") / "data")).iterdir())
    return [Path(shutil.copy(p, directory)) for p in paths if p.suffix in (".png", ".jpg")]


def write_blanks(directory: Path) -> list[Path]:
    """Write two single-colour images for each of `BLANK_COLOURS`."""
    paths, rng = [], np.random.default_rng(0)
    for index, colour in enumerate(BLANK_COLOURS):
        for noise in (0, 4) if index % 2 else (4, 0):
            pixels = rng.normal(ImageColor.getrgb(colour), noise, (450, 600, 3))
            paths.append(directory / f"blank-{colour.strip('#')}-{noise}.jpg")
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=92)
    return paths


def take_screenshots(directory: Path) -> list[Path]:
    """Write a desktop and a mobile screenshot of each of `PAGES`."""
    paths = []
    with tempfile.TemporaryDirectory() as temporary:
        for index, (name, html) in enumerate(PAGES.items()):
            page = Path(temporary) / f"{name}.html"
            page.write_text(html)
            for size in ("1280,720", "420,800")[:: 1 if index % 2 else -1]:
                paths.append(directory.absolute() / f"screen-{name}-{size.replace(',', 'x')}.png")
                options = ["--headless", "--no-sandbox", "--disable-background-networking"]
                options += [f"--user-data-dir={temporary}/profile", f"--window-size={size}"]
                command = ["chromium", *options, f"--screenshot={paths[-1]}", page.as_uri()]
                subprocess.run(command, check=True, capture_output=True)
    return paths


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    writers = {"samples": copy_samples, "blanks": write_blanks, "screenshots": take_screenshots}
    rows = [
        {"image": path.name, "label": label, "part": ("tuning", "report")[index % 2]}
        for label, write_images in writers.items()
        for index, path in enumerate(write_images(directory))
    ]
    pd.DataFrame(rows).to_csv(directory / "labels.csv", index=False)
