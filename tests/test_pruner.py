import numpy as np
import pytest
import scipy.sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpupca import CorrelationPruner
from gpupca.variants.pruner import twins as pruning
from tests.containers import counts, hdf5, needs_torch
from tests.optional import da, dd, pd


def greedy_twins(X, threshold):
    with np.errstate(invalid="ignore"):
        close = np.abs(np.corrcoef(X.T)) >= threshold
    twins = []
    for column in range(X.shape[1]):
        kept = (other for other in range(column) if twins[other] < 0 and close[other, column])
        twins.append(next(kept, -1))
    return twins


@parametrize_with_checks([CorrelationPruner(0.7)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(2000, 40), (50, 120)])
@pytest.mark.parametrize(
    "convert", [np.float32, np.int8, scipy.sparse.csr_array, lambda X: X * 2.0**-30 + 1024]
)
def test_matches_the_greedy_rule(backend, monkeypatch, shape, convert):
    monkeypatch.setattr(pruning, "PANEL_BYTES", 8 * 50 * 32)
    X = counts(*shape)
    want = greedy_twins(X, 0.52)
    assert 5 < want.count(-1) < shape[1] - 5
    assert CorrelationPruner(0.52, backend=backend).fit(convert(X)).twin_of_.tolist() == want


@pytest.mark.parametrize("shape", [(600, 30), (40, 90)])
def test_weights_count_as_repeats(backend, shape):
    X, weights = counts(*shape), np.arange(shape[0]) % 3
    model = CorrelationPruner(0.52, backend=backend).fit(X, sample_weight=weights)
    assert model.twin_of_.tolist() == greedy_twins(np.repeat(X, weights, axis=0), 0.52)


@pytest.mark.parametrize("n", [8, 100, 300_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_threshold_of_one_drops_exact_copies(n, dtype):
    X = np.random.default_rng(0).normal(size=(n, 6)).astype(dtype)
    model = CorrelationPruner(1).fit(np.hstack([X, -4 * X]))
    assert model.twin_of_.tolist() == [-1] * 6 + list(range(6))


@pytest.mark.parametrize("gap", [1e-2, 1e-9])
def test_a_threshold_beside_a_float32_correlation(backend, gap):
    X = np.random.default_rng(0).normal(size=(5000, 64)).astype(np.float32)
    X[:, 9] -= X[:, 4]
    size = -np.corrcoef(X[:, 4], X[:, 9])[0, 1]
    for threshold, twin in [(size - gap, 4), (size + gap, -1)]:
        twins = CorrelationPruner(threshold, backend=backend).fit(X).twin_of_
        assert twins.tolist() == [-1] * 9 + [twin] + [-1] * 54


def test_wide_data_over_many_tiles():
    X = np.random.default_rng(0).normal(size=(20, 600))
    assert CorrelationPruner(0.7).fit(X).twin_of_.tolist() == greedy_twins(X, 0.7)


def test_a_dropped_column_displaces_no_other():
    a, c = np.random.default_rng(0).normal(size=(2, 500))
    frame = pd.DataFrame({"a": a, "b": a + c, "c": c, "constant": 0.1})
    kept = CorrelationPruner(0.6).set_output(transform="pandas").fit_transform(frame)
    pd.testing.assert_frame_equal(kept, frame.drop(columns="b"))


@pytest.mark.parametrize(
    "convert",
    [
        hdf5,
        lambda X, _: needs_torch().tensor(X),
        lambda X, _: da.from_array(X, 80),
        lambda X, _: dd.from_array(X, 80),
    ],
)
def test_other_containers_are_sliced(tmp_path, convert):
    X = counts(200, 20)
    kept = CorrelationPruner(0.52).fit_transform(convert(X, tmp_path))
    assert (
        np.asarray(kept.compute() if hasattr(kept, "compute") else kept).tolist()
        == X[:, np.array(greedy_twins(X, 0.52)) < 0].tolist()
    )


@pytest.mark.parametrize("threshold", [0, 1.1, np.nan, "high"])
def test_an_impossible_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="threshold"):
        CorrelationPruner(threshold).fit(np.eye(3))
