import numpy as np
import pytest

from caches import generate_lesion_samples
from dermcil.core.splits import assign_fixed_split, assign_folds, subsample_groups


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_stratified_and_no_lesion_crosses_them(seed):
    sizes = np.random.default_rng(seed).integers(5, 60, 7)
    _, labels, groups = generate_lesion_samples(sizes, seed=seed)
    folds = assign_folds(labels, groups, 5, seed)
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    for name in set(labels):
        counts = np.bincount(folds[labels == name], minlength=5)
        assert counts.min() > 0
        assert np.ptp(counts) <= 3  # the most images that one lesion has


def test_a_patient_with_lesions_of_several_classes_stays_on_one_side():
    _, labels, _ = generate_lesion_samples(40)
    patients = np.random.default_rng(0).integers(0, 150, len(labels))
    folds = assign_folds(labels, patients, 5, 0)
    assert all(len(set(folds[patients == patient])) == 1 for patient in set(patients))
    assert all(set(labels[folds == fold]) == set(labels) for fold in range(5))


def test_folds_depend_on_the_seed_and_not_on_the_sample_order():
    _, labels, groups = generate_lesion_samples()
    order = np.random.default_rng(1).permutation(len(labels))
    folds = assign_folds(labels, groups, 5, 3)
    assert (assign_folds(labels[order], groups[order], 5, 3) == folds[order]).all()
    assert (assign_folds(labels, groups, 5, 4) != folds).any()


def test_the_fixed_split_has_its_proportions_and_is_stable_for_each_lesion():
    groups = np.array([f"HAM_{number // 2:07d}" for number in range(20_000)])
    splits = assign_fixed_split(groups)
    fractions = [(splits == split).mean() for split in ("train", "val", "test")]
    assert fractions == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
    assert (splits[::2] == splits[1::2]).all()
    subset = np.random.default_rng(0).permutation(len(groups))[:500]
    assert (assign_fixed_split(groups[subset]) == splits[subset]).all()


def test_an_official_split_replaces_the_fixed_one():
    groups = np.array([f"lesion{number // 2}" for number in range(400)])
    official = np.array(["train"] * 301 + ["test"] * 99)
    splits = assign_fixed_split(groups, official)
    assert (splits[302:] == "test").all()
    assert splits[301] == splits[300] != "test"
    assert set(splits[:300]) == {"train", "val"}


@pytest.mark.parametrize("seed", range(5))
def test_a_subsample_has_whole_lesions_of_every_class(seed):
    _, labels, groups = generate_lesion_samples([40, 20, 20, 20, 20, 20, 3], seed=seed)
    small, large = (subsample_groups(labels, groups, fraction, seed) for fraction in (0.1, 0.5))
    assert large[small].all()
    assert not set(groups[small]) & set(groups[~small])
    lesions = [len(set(groups[small & (labels == name)])) for name in set(labels)]
    assert sorted(lesions) == [1, 2, 2, 2, 2, 2, 4]


def test_renamed_copies_of_an_image_are_in_one_split():
    groups = np.array([f"image{number}" for number in range(400)])
    splits = assign_fixed_split(groups, hashes=1000 + np.arange(400)[:, None] // 2)
    assert (splits[::2] == splits[1::2]).all()
    assert "test" in splits


@pytest.mark.parametrize("seed", range(10))
def test_a_class_that_only_occurs_with_a_rarer_one_is_still_sampled(seed):
    labels = np.array(["mel"] * 20 + ["nv"] * 30)
    patients = np.array([*range(20), *[0, 1] * 15]).astype(str)
    assert set(labels[subsample_groups(labels, patients, 0.05, seed)]) == {"mel", "nv"}
