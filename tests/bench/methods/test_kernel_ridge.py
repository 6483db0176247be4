import numpy as np
import pytest

from canopy_bench.methods.kernel_ridge import KernelRidge


def test_when_labels_follow_a_smooth_law_among_idle_features_then_it_is_found_whatever_their_units():
    random = np.random.default_rng(0)
    features = random.normal(size=(3000, 20))
    truth = 20 + 4 * np.tanh(features[:, 0] - features[:, 1]) + 2 * features[:, 2]
    labels = truth + random.normal(0, 3, 3000)
    found = []
    for values in (features, features * np.logspace(-3, 3, 20) + np.logspace(-2, 4, 20)):
        ridge = KernelRidge.fit(values[:2000].astype("f4"), np.arange(20), labels[:2000], 0)
        found.append(ridge.predict(values[2000:].astype("f4")))
    assert np.std(found[0] - truth[2000:]) < 0.3 * truth.std()
    np.testing.assert_allclose(*found, atol=0.01)


@pytest.mark.parametrize("rows", [1, 3, 500])
@pytest.mark.parametrize("spread", [0, 1])
def test_when_features_are_constant_or_missing_then_it_predicts_the_mean(rows, spread):
    features = np.tile(np.float32([7, 0, np.nan]), (rows, 1))
    labels = 5 + spread * np.random.default_rng(0).normal(size=rows)
    ridge = KernelRidge.fit(features, np.arange(3), labels, 0)
    np.testing.assert_allclose(ridge.predict(np.float32([[7, 0, np.nan], [np.nan, 1e9, 3]])), labels.mean(), atol=1e-6)
