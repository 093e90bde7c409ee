import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn import model_selection as splitters
from sklearn.base import clone
from sklearn.decomposition import PCA as TheirPCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpupca import PCA, PCR, PCRCV
from tests.containers import counts, needs_torch
from tests.optional import pd
from tests.reference import cloud


def problem(n, d, targets=None):
    rng = np.random.default_rng(n + d)
    X = cloud(n, np.geomspace(5, 0.3, min(n, d)), d) * rng.uniform(0.5, 3, d) + rng.normal(size=d)
    shape = () if targets is None else (targets,)
    return X, X @ rng.normal(size=(d, *shape)) + 2 * rng.normal(size=(n, *shape)) + 9


def pipeline(count, scale=False):
    scaler = StandardScaler(with_std=scale)
    return make_pipeline(scaler, TheirPCA(count, svd_solver="full"), LinearRegression())


def refitted_errors(model, X, y, splits, counts):
    def error(count, train, test):
        return np.mean((model(count).fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2)

    return np.array([[error(count, *split) for split in splits] for count in counts])


@parametrize_with_checks([PCR(), PCR(scale=True), PCRCV(cv=3)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(600, 12), (30, 200)])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("targets", [None, 1, 3])
def test_matches_a_pipeline(backend, shape, scale, targets):
    X, y = problem(*shape, targets)
    model, new = PCR(5, scale, backend=backend).fit(X, y), X[::-1] * 1.1
    want = pipeline(5, scale).fit(X, y).predict(new)
    np.testing.assert_allclose(model.predict(new), want, rtol=1e-7, atol=1e-7, strict=True)
    np.testing.assert_allclose(new @ model.coef_.T + model.intercept_, want, rtol=1e-7, atol=1e-7)
    plain = LinearRegression().fit(X, y)
    assert model.coef_.shape == plain.coef_.shape
    assert np.shape(model.intercept_) == np.shape(plain.intercept_)


@pytest.mark.parametrize("model", [PCR(), PCRCV()])
def test_an_ill_conditioned_polynomial_is_recovered(backend, model):
    X = np.linspace(0, 20, 1500)[:, None] ** np.arange(1, 6)
    X = np.random.default_rng(0).permutation(X)
    model = clone(model).set_params(backend=backend).fit(X, 1 + X.sum(axis=1))
    np.testing.assert_allclose([model.intercept_, *model.coef_], 1, rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [PCR(), PCRCV()])
def test_null_directions_get_no_weight(backend, dtype, model):
    X, y = problem(2000, 4)
    twins = np.column_stack([X, X[:, 0] + X[:, 1], np.full(2000, 3.3)])
    want = np.linalg.lstsq(twins - twins.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    model = clone(model).set_params(backend=backend).fit(twins.astype(dtype), y)
    np.testing.assert_allclose(model.coef_, want, atol=1e-4)


@pytest.mark.parametrize("model", [PCR(4), PCRCV(6)])
def test_far_from_zero(backend, model):
    X, y = problem(1500, 6)
    X, y = (X + 1e9) - 1e9, (y + 1e9) - 1e9
    near, far = (clone(model).set_params(backend=backend).fit(X + c, y + c) for c in (0, 1e9))
    np.testing.assert_allclose(far.coef_, near.coef_, rtol=1e-7)
    np.testing.assert_allclose(far.predict(X + 1e9) - 1e9, near.predict(X), atol=2e-6)


@pytest.mark.parametrize(
    ("shape", "cv"),
    [
        ((1500, 8), splitters.KFold(4)),
        ((900, 8), splitters.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)),
        ((200, 8), splitters.TimeSeriesSplit(3)),
        ((200, 8), splitters.ShuffleSplit(9, test_size=0.5, random_state=0)),
        ((12, 5), splitters.LeaveOneOut()),
        ((30, 300), splitters.KFold(3)),
        ((60, 5), [(np.arange(80) % 45, np.arange(40, 60))]),
        ((60, 5), [(np.arange(45), np.arange(40, 55))]),
        ((60, 5), [(np.arange(45), np.arange(30) % 20 + 40)]),
    ],
)
@pytest.mark.parametrize("scale", [False, True])
def test_the_path_matches_refitting(backend, shape, cv, scale):
    X, y = problem(*shape, 2)
    model = PCRCV(4, cv, scale, backend=backend).fit(X, y)
    splits = list(splitters.check_cv(cv).split(X))
    want = refitted_errors(lambda count: pipeline(count, scale), X, y, splits, range(1, 5))
    np.testing.assert_allclose(model.mse_path_, want, rtol=1e-7)
    assert model.n_components_ == want.mean(axis=1).argmin() + 1
    final = pipeline(model.n_components_, scale).fit(X, y)
    np.testing.assert_allclose(model.predict(X), final.predict(X), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-3), (np.float64, 1e-5)])
@pytest.mark.parametrize("noise", [1, 1e-2, 1e-6])
def test_the_errors_of_a_close_fit_do_not_cancel(backend, dtype, rtol, noise):
    X = problem(3000, 5)[0].astype(dtype)
    X[2000:] += 3
    y = X @ np.arange(1.0, 6) + noise * np.random.default_rng(0).normal(size=3000)
    splits = list(splitters.KFold(3).split(X))
    want = refitted_errors(pipeline, X.astype(float), y, splits, range(1, 6))
    # A float32 summary fixes the training fit to about six digits.
    atol = 1e-10 * y.var() if dtype == np.float32 else 0
    np.testing.assert_allclose(PCRCV(cv=3, backend=backend).fit(X, y).mse_path_, want, rtol, atol)


def test_groups_and_robust_scaling():
    X, y = problem(300, 6)
    groups, cv = np.array(list("abc") * 100), splitters.LeaveOneGroupOut()
    model = PCRCV(3, cv, "robust").fit(X, y, groups=groups)

    def robust(count):
        return make_pipeline(PCA(count, scale="robust"), LinearRegression())

    want = refitted_errors(robust, X, y, list(cv.split(X, y, groups)), [1, 2, 3])
    np.testing.assert_allclose(model.mse_path_, want, rtol=1e-7)


def test_counts_beyond_a_folds_rank_add_nothing():
    path = PCRCV(99, cv=2).fit(*problem(10, 40)).mse_path_
    assert path.shape == (10, 2)
    assert (path[4:] == path[3]).all()


def test_weights_count_as_repeats(backend):
    X, y = problem(1200, 6)
    weights, folds = np.random.default_rng(0).integers(0, 4, 1200), np.arange(1200) % 3
    rows = np.repeat(np.arange(1200), weights)
    weighted = PCRCV(5, splitters.PredefinedSplit(folds), True, backend=backend).fit(X, y, weights)
    repeated = PCRCV(5, splitters.PredefinedSplit(folds[rows]), True).fit(X[rows], y[rows])
    np.testing.assert_allclose(weighted.mse_path_, repeated.mse_path_, rtol=1e-8)
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, rtol=1e-8)


@pytest.mark.parametrize("shape", [(1500, 20), (40, 90)])
@pytest.mark.parametrize(
    "convert",
    [
        scipy.sparse.csr_array,
        scipy.sparse.csc_matrix,
        pd.DataFrame,
        lambda X: np.asfortranarray(X, np.int8),
        lambda X: needs_torch().tensor(X).half(),
    ],
)
def test_containers_agree(backend, shape, convert):
    X = counts(*shape)
    y = X[:, :6].sum(axis=1)
    got, want = PCRCV(3, 3, True, backend=backend).fit(convert(X), y), PCRCV(3, 3, True).fit(X, y)
    np.testing.assert_allclose(got.mse_path_, want.mse_path_, rtol=1e-4)
    np.testing.assert_allclose(got.predict(convert(X)).tolist(), want.predict(X), atol=1e-3)
    assert got.score(convert(X), y) == pytest.approx(want.score(X, y), abs=1e-4)


def test_wide_data_never_needs_columns_squared():
    X, y = problem(20, 30_000)
    tracemalloc.start()
    PCRCV(3, 2, True, backend="cpu").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 256e6


def test_bad_input_is_named_and_changes_nothing(backend):
    X, y = problem(40, 4)
    model = PCRCV(3, backend=backend).fit(X, y)
    before, gap = model.predict(X), np.arange(40) == 2
    for arguments, message in [
        ((np.where(gap[:, None], np.nan, X), y), "NaN in column 0"),
        ((X, np.where(gap, np.inf, y)), "y contains infinity"),
        ((X, np.ma.array(y, mask=gap)), "y has masked"),
        ((X, y[:-1, None]), "40 and 39"),
        ((X, y * 1e200), "overflow"),
        ((X, y, np.arange(40) >= 8), "Fold 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
        assert np.array_equal(model.predict(X), before)
    for bad, message in [(PCRCV(0), "max_comp"), (PCRCV(cv=[]), "no splits"), (PCR(5), "between")]:
        with pytest.raises(ValueError, match=message):
            bad.fit(X, y)
