"""`set_output` makes frames of scores that were computed on a GPU."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone

import gpupca
from tests.cuda.matrices import normal
from tests.optional import pd, pl

X = normal(60, 6, np.float64) * np.geomspace(8, 1, 6)
TRANSFORMERS = [
    gpupca.PCA(2),
    gpupca.IncrementalPCA(2),
    gpupca.KernelPCA(2),
    gpupca.SparsePCA(2),
    gpupca.TrimmedPCA(2),
    gpupca.ProbabilisticPCA(2),
    gpupca.CorrelationPruner(0.9),
]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("model", TRANSFORMERS, ids=lambda model: type(model).__name__)
def test_frames_from_device_data(cuda, model, library):
    given = cuda.asarray(X)
    want = clone(model).fit_transform(given).get()
    framing = clone(clone(model).set_output(transform=library.__name__))  # as a search does
    for scores in framing.fit_transform(given), framing.transform(given):
        assert isinstance(scores, library.DataFrame)
        assert list(scores.columns) == list(framing.get_feature_names_out())
        np.testing.assert_allclose(scores.to_numpy(), want, atol=1e-8)


def test_the_global_setting_counts_and_the_models_own_wins(cuda):
    given, out = cuda.asarray(X), cuda.xp.empty((60, 2))
    model = gpupca.PCA(2).fit(given)
    with config_context(transform_output="pandas"):
        np.testing.assert_array_equal(model.transform(given, out=out).to_numpy(), out.get())
        assert isinstance(model.set_output(transform="default").transform(given), cuda.xp.ndarray)
