import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from gpupca import PCA, ProbabilisticPCA
from tests.optional import da, pd
from tests.reference import cloud


def with_gaps(n, d, share=0.3, noise=0.1):
    """Rows near three dimensions, and a copy with cells hidden."""
    rng = np.random.default_rng(1)
    X = cloud(n, np.array([9, 7, 5]) * (d / 40) ** 0.5, d) + noise * rng.normal(size=(n, d)) + 50
    return X, np.where(rng.random(X.shape) < share, np.nan, X)


def hidden_error(filled, X, gaps):
    return np.sqrt(np.mean((filled - X)[np.isnan(gaps)] ** 2))


@pytest.mark.parametrize(
    ("shape", "share"), [((1500, 40), 0.3), ((1500, 80), 0.8), ((90, 1100), 0.3)]
)
def test_imputes_near_the_noise(backend, shape, share):
    X, gaps = with_gaps(*shape, share)
    model = ProbabilisticPCA(3, backend=backend).fit(gaps)
    filled, seen = model.impute(gaps), ~np.isnan(gaps)
    np.testing.assert_array_equal(filled[seen], X[seen])
    assert hidden_error(filled, X, gaps) < 0.12
    assert model.n_iter_ < 20


def test_reaches_the_maximum_that_a_general_optimiser_finds():
    _, gaps = with_gaps(60, 4, share=0.15, noise=0.5)
    gaps -= 50
    seen = ~np.isnan(gaps)

    def deviance(mean, covariance):
        # A missing cell becomes an independent zero, which adds a constant.
        blocks = np.where(seen[:, :, None] & seen[:, None], covariance, np.eye(4))
        rows = np.where(seen, gaps - mean, 0)[:, :, None]
        return np.linalg.slogdet(blocks)[1].sum() + (rows * np.linalg.solve(blocks, rows)).sum()

    def loss(p):
        loadings = p[5:].reshape(4, 2)
        return deviance(p[:4], loadings @ loadings.T + np.exp(p[4]) * np.eye(4))

    best = scipy.optimize.minimize(loss, np.random.default_rng(0).normal(size=13))
    model = ProbabilisticPCA(2, tol=1e-10).fit(gaps)
    assert deviance(model.mean_, model.get_covariance() * 59 / 60) == pytest.approx(
        best.fun, abs=1e-4
    )


@pytest.mark.parametrize(("scale", "count", "n"), [(False, 3, 200), (True, 9, 200), (False, 3, 10)])
def test_rows_follow_the_conditional_gaussian(backend, scale, count, n):
    _, gaps = with_gaps(n, 12, share=0.2)
    model = ProbabilisticPCA(count, scale=scale, backend=backend).fit(gaps)
    rows, mean, covariance = gaps[:8], model.mean_, model.get_covariance()
    filled, densities = rows.copy(), []
    for row in filled:
        seen = ~np.isnan(row)
        inner = covariance[seen][:, seen]
        densities.append(multivariate_normal(mean[seen], inner).logpdf(row[seen]))
        row[:] = mean + covariance[:, seen] @ np.linalg.solve(inner, (row - mean)[seen])
    np.testing.assert_allclose(model.impute(rows), filled)
    np.testing.assert_allclose(model.score_samples(rows), densities)
    scores = (filled - mean) / (model.scale_ if scale else 1) @ model.components_.T
    np.testing.assert_allclose(model.transform(rows), scores, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}])
@pytest.mark.parametrize("count", [2, 6])
def test_complete_data_gives_pca(options, count):
    X = with_gaps(200, 6)[0]
    ours, plain = (kind(count, **options).fit(X) for kind in (ProbabilisticPCA, PCA))
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "noise_variance_",
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(plain, name), atol=1e-8)
    np.testing.assert_allclose(ours.transform(X), plain.transform(X), atol=1e-7)
    np.testing.assert_allclose(ours.score_samples(X), plain.score_samples(X))


def test_empty_rows_change_nothing_and_get_the_mean(backend):
    gaps = with_gaps(100, 10)[1]
    padded = np.r_[np.full((300, 10), np.nan), gaps]
    model = ProbabilisticPCA(3, backend=backend).fit(padded)
    expected = ProbabilisticPCA(3).fit(gaps).explained_variance_
    np.testing.assert_allclose(model.explained_variance_, expected)
    np.testing.assert_array_equal(model.impute(padded[:1])[0], model.mean_)
    assert not model.transform(padded[:1]).any()


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e7, 1), (0, 1e-100), (0, 1e100)])
def test_data_without_noise_is_completed_exactly(count, shift, unit):
    X, gaps = with_gaps(200, 20, noise=0)
    given = (gaps + shift) * unit
    filled = ProbabilisticPCA(count).fit(given).impute(given)
    assert hidden_error(filled / unit - shift, X, gaps) < 1e-6


def test_constant_columns_keep_their_value():
    gaps = with_gaps(100, 10)[1]
    for given in (np.c_[gaps * 0 + 0.1, gaps], gaps * 0 + 0.1):
        model = ProbabilisticPCA(3, scale=True).fit(given)
        np.testing.assert_allclose(model.impute(given)[:, :10], 0.1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda gaps: np.ma.array(np.nan_to_num(gaps, nan=1e9), mask=np.isnan(gaps)),
        lambda gaps: pd.DataFrame(gaps).astype("Float32"),
        np.asfortranarray,
        scipy.sparse.csr_array,
        da.from_array,
    ],
)
def test_every_way_to_mark_a_gap(wrap):
    gaps = with_gaps(100, 10)[1].astype(np.float32)
    plain, model = (ProbabilisticPCA(3).fit(given) for given in (gaps, wrap(gaps)))
    filled = np.asarray(model.impute(wrap(gaps)))
    assert filled.dtype == np.float32
    np.testing.assert_allclose(filled, plain.impute(gaps), rtol=1e-6)
    np.testing.assert_allclose(model.transform(wrap(gaps)), plain.transform(gaps), atol=1e-5)


def test_impute_into_out():
    gaps = with_gaps(100, 10)[1]
    model, out = ProbabilisticPCA(3).fit(gaps), np.empty((100, 10))
    assert model.impute(gaps, out=out) is out
    np.testing.assert_array_equal(out, model.impute(gaps))


def test_bad_columns_are_named():
    frame = pd.DataFrame(with_gaps(50, 4, share=0.1)[1], columns=list("abcd"))
    model = ProbabilisticPCA().fit(frame)
    with pytest.raises(ValueError, match="no observed value in column 'c'"):
        model.fit(frame.assign(c=np.nan))
    frame.loc[3, "b"] = np.inf
    for call in (model.fit, model.transform, model.impute, model.score):
        with pytest.raises(ValueError, match="infinity in column 'b'"):
            call(frame)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_stopping_short_warns(steps):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert ProbabilisticPCA(3, max_iter=steps).fit(with_gaps(99, 9, 0.5)[1]).n_iter_ == steps


def test_estimator_checks():
    check_estimator(ProbabilisticPCA(1), on_skip=None)
