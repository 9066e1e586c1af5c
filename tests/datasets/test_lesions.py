import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components

from dermcil.datasets.ham import SAME_LESION_PAIRS
from dermcil.datasets.lesions import merge_lesion_groups


@pytest.mark.parametrize("seed", range(10))
def test_unions_are_the_connected_components_in_any_row_order(seed):
    rng = np.random.default_rng(seed)
    ids, groups, digests = (rng.integers(n, size=50).astype(str) for n in (10**9, 40, 60))
    digests[:10] = ""
    linked = (groups[:, None] == groups) | ((digests[:, None] == digests) & (digests != ""))
    component = connected_components(linked)[1]
    expected = np.array([min(groups[component == number]) for number in component])
    order = rng.permutation(50)
    joined = merge_lesion_groups("custom", ids[order], groups[order], digests[order])
    assert list(joined) == list(expected[order])


@pytest.mark.parametrize(("dataset", "groups"), [("ham", "aac"), ("isic2018", "aac"), ("x", "bac")])
def test_known_pairs_hold_for_the_sets_that_have_them(dataset, groups):
    ids = ["ISIC_0033481", "ISIC_0033421", "ISIC_0033556"]
    assert list(merge_lesion_groups(dataset, ids, list("bac"))) == list(groups)


def test_the_pairs_are_the_published_ones(real_data):
    published = pd.read_csv(real_data / "data/ham/same_lesion_pairs.csv")
    assert set(SAME_LESION_PAIRS) == set(published.itertuples(index=False, name=None))
