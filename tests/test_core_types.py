"""`Features` and `SampleTable`, compared with NumPy and pandas."""

import numpy as np
import pandas as pd
import pytest

from dermcil.core.features import FeatureKey, Features
from dermcil.core.samples import SampleTable


def test_features_of_several_backbones_and_views_are_selected_and_concatenated_together():
    random = np.random.default_rng(0)
    shapes = {("a", "center", "final"): (3,), ("a", "flip", "final"): (3,)}
    shapes["b", "center", "layers"] = 2, 5
    features = Features({FeatureKey(*k): random.normal(size=(9, *s)) for k, s in shapes.items()})
    features["a", "flip", "final"][2, 1] = np.nan
    features["b", "center", "layers"][7, 1, 4] = np.inf
    assert np.flatnonzero(~features.find_finite_samples()).tolist() == [2, 7]
    order = random.permutation(9)
    joined = Features.concatenate([features.select_samples(i) for i in np.split(order, [4])])
    np.testing.assert_equal(dict(joined), {key: array[order] for key, array in features.items()})
    with pytest.raises(ValueError, match="one backbone and one view"):
        features.get_array()


def test_a_learner_gets_the_layers_if_there_are_any():
    final, layers = np.ones((2, 3)), np.ones((2, 4, 3))
    assert list(Features.from_readouts(final, "a")) == [("a", "center", "final")]
    assert Features.from_readouts(final).get_array().dtype == np.float32
    assert Features.from_readouts({"layers": layers, "final": final}).get_array().ndim == 3


def test_sample_tables_are_concatenated_and_selected_like_data_frames():
    frames = [
        pd.DataFrame({"id": list("ab"), "label": list("xy"), "group": list("gg"), "sex": "f"}),
        pd.DataFrame({"id": list("cde"), "label": list("yxz"), "group": list("hii"), "age": "7"}),
    ]
    first, second = (
        SampleTable(
            **SampleTable.parse_columns(frame.assign(sha256="0", domain="")) | {"digests": digests},
            metadata={frame.columns[-1]: frame.iloc[:, -1].to_numpy(str)},
            grouped=digests is None,
            generated=digests is None,
        )
        for frame, digests in zip(frames, [np.array(["1", "2"]), None], strict=True)
    )
    actual = SampleTable.concatenate([first, second]).select_samples(np.array([4, 0, 2]))
    expected = pd.concat(frames).fillna("").iloc[[4, 0, 2]]
    columns = [actual.ids, actual.labels, actual.groups, *actual.metadata.values()]
    assert np.transpose(columns).tolist() == expected.to_numpy().tolist()
    assert (actual.digests, actual.grouped, actual.generated) == (None, False, True)
