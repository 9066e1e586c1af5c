"""A label table with identifying columns. No value that starts with SECRET may be printed."""

import numpy as np
import pandas as pd

from caches import write_cache

INDICES = np.arange(120)
VECTORS = np.random.default_rng(0).normal(size=(120, 4)) + 3 * np.eye(4)[INDICES // 30]
IDENTIFYING = ["PatientName", "surname", "dob", "record_no"]
TABLE = pd.DataFrame(
    {
        "id": [f"image{index}" for index in INDICES],
        "label": np.array(["df", "mel", "nv", "vasc"])[INDICES // 30],
        "group": [f"lesion{index // 2}" for index in INDICES],
        "Sex": np.where(INDICES // 2 % 2, "female", "male"),
        # The rare clinic has 18 images but only 9 lesions.
        "clinic": np.where(INDICES // 2 % 7 == 0, "SECRETclinic", "north"),
        "age": 41 + 20 * (INDICES // 2 % 2),
        "Ward Name": np.where(INDICES // 2 % 3, "upper", "lower"),
        "split": np.where(INDICES // 2 % 5, "train", "test"),
        **{name: [f"SECRET{index // 2 % 3}" for index in INDICES] for name in IDENTIFYING},
    }
)


def write_old_cache(path, **fields):
    """Write a cache with every column, as release 0.1.0 did."""
    metadata = {name.lower().replace(" ", "_"): TABLE[name] for name in TABLE.columns[3:]}
    samples = {"ids": TABLE["id"], "labels": TABLE["label"], "groups": TABLE["group"]}
    return write_cache(path, embeddings=VECTORS, metadata=metadata, **samples, **fields).path
