"""Measurements of the model file: size, memory, corrections and what it reveals.

python benchmarks/model_file.py scale NEW_DIRECTORY
python benchmarks/model_file.py corrections HAM_CACHE NEW_DIRECTORY
python benchmarks/model_file.py membership HAM_CACHE
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import typer
from even_lesions import find_odd_lesions
from scipy import linalg
from sklearn.metrics import roc_auc_score

import dermcil
from dermcil.core.features import Features
from dermcil.learners.discriminant.default import BlockDiscriminant
from dermcil.learners.discriminant.predictor import Predictor
from dermcil.model.loading import load_prediction_model
from dermcil.storage.cache import Cache, write_blocks

SHAPE, CLASS_COUNT, IMAGE_COUNT = (8, 1024), 114, 16_000  # CLIP's layers; Fitzpatrick17k
CLASS_SIZES = {10: 5, 30: 2, 100: 1, 300: 1, 1000: 1, 2000: 1}  # with the number of models
NON_MEMBER_COUNT = 300
RIDGE = 1e-3  # of the mean eigenvalue, in the membership tests

app = typer.Typer(add_completion=False)


def run_command(directory: Path, command: str) -> None:
    """Run a dermcil command, and print its CPU time, its peak memory and the model's size."""
    arguments = [sys.executable, "-m", "dermcil", *command.split()]
    process = subprocess.Popen(arguments, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    print(
        f"{command}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{usage.ru_maxrss / 2**20:.2f} GiB, model {(directory / 'm').stat().st_size / 1e6:.0f} MB",
        flush=True,
    )


def write_generated_cache(path: Path, codes: np.ndarray, seed: int) -> None:
    """Write Gaussian vectors around a mean for each class code, with one image of each lesion."""
    rng, ids = np.random.default_rng(seed), np.array([f"{seed}-{i}" for i in range(len(codes))])
    means = 0.1 * np.random.default_rng(0).standard_normal((CLASS_COUNT, *SHAPE), np.float32)
    layers = (
        means[batch] + rng.standard_normal((len(batch), *SHAPE), np.float32)
        for batch in np.array_split(codes, len(codes) // 500 + 1)
    )
    cache = Cache(path=path, ids=ids, labels="c" + codes.astype(str), groups=ids, backbone="net")
    write_blocks(cache, (Features.from_readouts({"final": x[:, 0], "layers": x}) for x in layers))


@app.command("scale")
def measure_scale(directory: Path) -> None:
    """Run the commands on generated vectors of 114 classes and 16,000 images."""
    directory.mkdir(parents=True)
    weights = 1 / np.arange(3, CLASS_COUNT + 3) ** 0.7
    codes = np.random.default_rng(0).choice(CLASS_COUNT, IMAGE_COUNT, p=weights / weights.sum())
    write_generated_cache(directory / "all.h5", codes, 1)
    write_generated_cache(directory / "month.h5", np.arange(3).repeat(20), 2)
    for command in (
        "learn m all.h5",
        "learn m month.h5",
        "forget m all.h5 --id 1-0",
        "export m -o e --flag",
        "predict m month.h5",
    ):
        run_command(directory, command)


@app.command("corrections")
def measure_corrections(ham_cache: Path, directory: Path) -> None:
    """Compare a corrected model with one learned at once, and recover a forgotten lesion."""
    directory.mkdir(parents=True)
    cache, rng, model = dermcil.read_cache(ham_cache), np.random.default_rng(0), directory / "m"
    layers, final, is_test = (
        cache.vectors("layers"),
        cache.vectors("final"),
        find_odd_lesions(cache.groups),
    )

    def write_subset(mask: np.ndarray, labels: np.ndarray = cache.labels) -> Path:
        columns = {"ids": cache.ids[mask], "labels": labels[mask], "groups": cache.groups[mask]}
        subset = Cache(path=directory / "subset.h5", backbone="clip", **columns)
        write_blocks(
            subset, [Features.from_readouts({"final": final[mask], "layers": layers[mask]})]
        )
        return subset.path

    def predict_probabilities() -> np.ndarray:
        scores = load_prediction_model(model).predictor.compute_scores(layers[is_test])
        return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))

    def export_center(name: str, flag: bool) -> np.ndarray:
        dermcil.export(model, directory / name, flag=flag)
        print(f"export {name}: {(directory / name).stat().st_size / 1e6:.2f} MB")
        return load_prediction_model(directory / name).predictor.center.astype(float)

    lesions = rng.permutation(np.unique(cache.groups[~is_test]))
    is_first, is_withdrawn, is_wrong = (
        np.isin(cache.groups, part) for part in np.split(lesions[:201], [1, 101])
    )
    wrong_labels = np.where(is_wrong, np.where(cache.labels == "nv", "mel", "nv"), cache.labels)
    counts = dermcil.learn(model, write_subset(~is_test, wrong_labels)).model.lesions
    print(f"model: {model.stat().st_size / 1e6:.0f} MB")
    export_center("with-flag", True)
    before = export_center("before", False)
    dermcil.forget(model, write_subset(is_first))
    label = cache.labels[is_first][0]
    # `center` is the mean of the class means, of which only one has changed.
    recovered = (before - export_center("after", False)) * len(counts) * (counts[label] - 1)
    predictor = load_prediction_model(directory / "with-flag").predictor
    mean = predictor.center + predictor.means[list(counts).index(label)]
    expected = layers[is_first].mean(axis=0).ravel() - mean
    error = np.linalg.norm(recovered - expected) / np.linalg.norm(expected)
    print(f"relative error of one of {counts[label]} lesions, from two exports: {error:.4f}")

    dermcil.forget(model, write_subset(is_withdrawn))
    dermcil.relabel(model, write_subset(is_wrong))
    dermcil.forget(model, classes="df")
    corrected = predict_probabilities()
    model.unlink()
    dermcil.learn(
        model, write_subset(~(is_test | is_first | is_withdrawn) & (cache.labels != "df"))
    )
    expected = predict_probabilities()
    print(
        f"largest difference in probability: {np.abs(corrected - expected).max():.5f}; "
        f"{(corrected.argmax(1) != expected.argmax(1)).sum()} of {len(expected)} labels differ"
    )


def compute_distances(covariance: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return squared Mahalanobis distances, after removing any shrinkage from `covariance`."""
    deviation = np.sqrt(np.diag(covariance))
    correlation = (covariance / np.outer(deviation, deviation)).astype(np.float32)
    values, vectors = linalg.eigh(correlation, driver="evd")
    values = values - values[0]
    return np.square(residuals / deviation @ vectors) @ (1 / (values + RIDGE * values.mean()))


def compute_attack_scores(x: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> dict:
    """Learn `x`, and score `queries` of the class nv with what each kind of file holds.

    A higher score suggests a member.
    """
    predictor: Predictor = BlockDiscriminant().fit(x, labels).build_predictor()
    index, members = predictor.classes.tolist().index("nv"), x[labels == "nv"]
    scores, residuals = predictor.compute_scores(queries), queries - members.mean(axis=0)
    class_distances = [
        compute_distances(np.cov(members[:, block], rowvar=False), residuals[:, block])
        for block in range(x.shape[1])
    ]
    pooled = [
        compute_distances(linalg.inv(w.astype(float) @ w.T), residuals[:, block])
        for block, w in enumerate(predictor.whitenings)
    ]
    return {
        "model": -np.log(class_distances).mean(axis=0),
        "export --flag": -np.log(pooled).mean(axis=0),
        "export": scores[:, index] - np.delete(scores, index, axis=1).mean(axis=1),
    }


@app.command("membership")
def measure_membership(ham_cache: Path) -> None:
    """Print the AUROC of membership tests for nevi, by the number of lesions in each class."""
    cache, rng = dermcil.read_cache(ham_cache), np.random.default_rng(0)
    first = np.unique(cache.groups, return_index=True)[1]  # one image of each lesion
    x, labels, is_odd = (
        cache.vectors("layers")[first],
        cache.labels[first],
        find_odd_lesions(cache.groups)[first],
    )

    def draw_lesions(mask: np.ndarray, size: int) -> np.ndarray:
        classes = (np.flatnonzero(mask & (labels == name)) for name in np.unique(labels))
        return np.concatenate([rng.permutation(indices)[:size] for indices in classes])

    for size, repeats in CLASS_SIZES.items():
        results: dict[str, list[tuple[float, float]]] = {}
        for _ in range(repeats):
            train, public = draw_lesions(is_odd, size), draw_lesions(~is_odd, size)
            others = np.setdiff1d(np.flatnonzero(is_odd & (labels == "nv")), train)
            members = train[labels[train] == "nv"][:NON_MEMBER_COUNT]
            queries = np.r_[members, rng.permutation(others)[:NON_MEMBER_COUNT]]
            # The attacker's own model shows how typical each query is.
            target, reference = (
                compute_attack_scores(x[rows], labels[rows], x[queries]) for rows in (train, public)
            )
            for name, scores in target.items():
                slope = np.polyfit(reference[name], scores, 1)[0]
                tests = scores, scores - slope * reference[name]
                aurocs = tuple(roc_auc_score(np.isin(queries, members), test) for test in tests)
                results.setdefault(name, []).append(aurocs)
        best = {name: f"{np.mean(rows, axis=0).max():.3f}" for name, rows in results.items()}
        print(f"{size} nevi of {len(train)} lesions: {best}", flush=True)


if __name__ == "__main__":
    app()
