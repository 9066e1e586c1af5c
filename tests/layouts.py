"""Generated images in each data set's official layout.

Every `write_*` function takes the directory to fill and the number of lesions in each class, and
returns the label that each image id should get. Classes differ in colour, so they can be learned.
"""

import csv
import zlib
from itertools import count

import numpy as np
import openpyxl
from PIL import Image

CLASSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
D7P_DIAGNOSES = {
    "basal cell carcinoma": "bcc",
    "clark nevus": "nv",
    "melanoma (less than 0.76 mm)": "mel",
    "dermatofibroma": "df",
    "seborrheic keratosis": "bkl",
    "vascular lesion": "vasc",
    "lentigo": None,
    "melanosis": None,
    "miscellaneous": None,
}
DMF_DIRECTORIES = {
    "AK": "akiec", "IEC": "akiec", "BCC": "bcc", "DF": "df", "MEL": "mel",
    "ML": "nv", "SK": "bkl", "VASC": "vasc", "PYO": "vasc", "SCC": None,
}  # fmt: skip
PH2_CLASSES = ("common nevus", "atypical nevus", "melanoma")


def write_image(path, label="", key=None):
    """Write a small image in its class's colour. Its noise is seeded by `key`, or else its name."""
    colour = np.random.default_rng(zlib.crc32(label.encode())).integers(40, 215, 3)
    noise = np.random.default_rng(zlib.crc32(f"{label} {key or path.name}".encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((colour + noise.integers(-40, 40, (24, 32, 3))).astype(np.uint8)).save(path)
    return path


def write_mask(path):
    mask = Image.new("1", (32, 24))
    mask.paste(1, (8, 6, 24, 18))
    path.parent.mkdir(parents=True, exist_ok=True)
    mask.save(path)


def write_rows(path, rows, delimiter=","):
    """Write a table as an Excel workbook or as delimited text, by its extension."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def _iterate_isic_images(lesions, first):
    """Yield image id, lesion id and label. Every second lesion has two images."""
    numbers = count(first)
    for lesion, label in enumerate(CLASSES * lesions):
        for _ in range(1 + lesion % 2):
            yield f"ISIC_{next(numbers):07d}", f"HAM_{lesion:07d}", label


def write_ham(directory, lesions=2, layout="dataverse", table="HAM10000_metadata.csv"):
    """`layout` is dataverse (two parts), flat (one folder) or kaggle (both parts twice)."""
    rows = [["lesion_id", "image_id", "dx", "dx_type", "age", "sex", "localization", "dataset"]]
    for number, (image, lesion, label) in enumerate(_iterate_isic_images(lesions, 1)):
        part = f"HAM10000_images_part_{1 + number % 2}"
        subdirectories = {"dataverse": [part], "flat": ["images"], "kaggle": [part, part.lower()]}[
            layout
        ]
        for subdirectory in subdirectories:
            write_image(directory / subdirectory / f"{image}.jpg", label)
        write_mask(directory / subdirectories[0] / f"{image}_segmentation.png")
        rows.append([lesion, image, label, "histo", "80.0", "male", "scalp", "vidir_modern"])
    write_rows(directory / table, rows, "\t" if table.endswith(".tab") else ",")
    return {row[1]: row[2] for row in rows[1:]}


def write_isic2018(directory, lesions=2):
    order, labels = ["mel", "nv", "bcc", "akiec", "bkl", "df", "vasc"], {}
    for part, size in [("Training", lesions), ("Validation", 1), ("Test", 1)]:
        prefix = f"ISIC2018_Task3_{part}"
        images = list(_iterate_isic_images(size, len(labels) + 1))
        rows = [["image", *map(str.upper, order)]]
        for image, _, label in images:
            write_image(directory / f"{prefix}_Input" / f"{image}.jpg", label)
            rows.append([image, *(float(label == name) for name in order)])
            labels[image] = label
        for name in ("LICENSE.txt", "ATTRIBUTION.txt"):
            (directory / f"{prefix}_Input" / name).write_text("CC BY-NC 4.0")
        write_rows(directory / f"{prefix}_GroundTruth" / f"{prefix}_GroundTruth.csv", rows)
        if part == "Training":
            rows = [[image, lesion, "histopathology"] for image, lesion, _ in images]
            header = ["image", "lesion_id", "diagnosis_confirm_type"]
            write_rows(directory / f"{prefix}_LesionGroupings.csv", [header, *rows])
    return labels


def write_d7p(directory, lesions=2):
    """Case 1 is listed in another letter case than its directory has, as the real case 816 is."""
    root, labels = directory / "release_v0", {}
    rows = [["case_num", "diagnosis", "sex", "clinic", "derm", "case_id", "notes"]]
    for case, (diagnosis, label) in enumerate(list(D7P_DIAGNOSES.items()) * lesions, 1):
        clinic, derm = f"FCL{2 * case:03d}.JPG", f"Fcl{2 * case + 1:03d}.jpg"
        write_image(root / "images" / "FCL" / clinic, "clinical")
        write_image(root / "images" / "FCL" / derm, diagnosis)
        subdirectory = "FCl" if case == 1 else "FCL"
        rows.append([case, diagnosis, "female", f"FCL/{clinic}", f"{subdirectory}/{derm}", "", ""])
        if label:
            labels[str(case)] = label
    write_rows(root / "meta" / "meta.csv", rows)
    for start, part in enumerate(["train", "valid", "test"]):
        indices = [[index] for index in range(start, len(rows) - 1, 3)]
        write_rows(root / "meta" / f"{part}_indexes.csv", [["indexes"], *indices])
    return labels


def write_dmf(directory, lesions=2, case=str.upper):
    labels, lines = {}, []
    for number, (subdirectory, label) in enumerate(list(DMF_DIRECTORIES.items()) * lesions, 1):
        name = f"A{number}"
        write_image(directory / case(subdirectory) / name / f"{name}.png", label or "scc")
        write_mask(directory / case(subdirectory) / name / f"{name}mask.png")
        lines.append(f"{number} {name} {subdirectory}\n")
        if label:
            labels[name] = label
    (directory / "lesionlist.txt").write_text("".join(lines))
    return labels


def write_dmf_paper(directory, lesions=2):
    """Write the paper's copy, which lists B511b and lacks its image."""
    rows = [["image_id", "lesion_id", "dx", "dx_idx"]]
    for number, label in enumerate(CLASSES * lesions):
        for view in "ab"[: 1 + number % 2]:
            write_image(directory / "DMF" / "images" / f"D{number}{view}.png", label)
            rows.append([f"D{number}{view}", f"D{number}", label, CLASSES.index(label)])
    write_rows(directory / "DMF" / "meta-dmf.csv", [*rows, ["B511b", "B511", "nv", 5]])
    return {row[0]: row[2] for row in rows[1:]}


def write_ph2(directory, lesions=2, tables=("txt", "xlsx"), space=" "):
    root = directory / "PH2Dataset"
    labels = {f"IMD{n:03d}": label for n, label in enumerate(PH2_CLASSES * lesions, 2)}
    lines = ["||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Colors ||"]
    header = ["Image Name", "Histological Diagnosis", *map(str.title, PH2_CLASSES)]
    cells = [["PH2 Dataset"], *[[]] * 10, [None, None, "Clinical Diagnosis"], header]
    for name, label in labels.items():
        subdirectory = root / space.join(["PH2", "Dataset", "images"]) / name
        write_image(subdirectory / f"{name}_Dermoscopic_Image" / f"{name}.bmp", label)
        write_mask(subdirectory / f"{name}_lesion" / f"{name}_lesion.bmp")
        write_mask(subdirectory / f"{name}_roi" / f"{name}_R1_Label4.bmp")
        histology = "Lentigo Maligna" if label == "melanoma" else ""
        lines.append(
            f"|| {name} || {histology:>22} || {PH2_CLASSES.index(label):>18} || 2 | 3 4 ||"
        )
        cells.append([name, histology, *("X" if label == c else None for c in PH2_CLASSES)])
    if "txt" in tables:
        legend = ["", "", "Legends for Clinical Diagnosis:", "\t0 - Common Nevus;"]
        (root / "PH2_dataset.txt").write_bytes("\r\n".join(lines + legend).encode())
    if "xlsx" in tables:
        write_rows(root / "PH2_dataset.xlsx", cells)
    return labels


def write_class_directories(directory, lesions=2, classes=CLASSES):
    labels = {f"{label}_{number}": label for label in classes for number in range(lesions)}
    for name, label in labels.items():
        write_image(directory / label / f"{name}.jpg", label)
    return labels


WRITERS = {
    "ham": write_ham,
    "isic2018": write_isic2018,
    "d7p": write_d7p,
    "dmf": write_dmf,
    "ph2": write_ph2,
    "custom": write_class_directories,
}
