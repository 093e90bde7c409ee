import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.stats
import sklearn.decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpupca
from gpupca import PCA, Monitor
from gpupca.variants.monitor.limits import sample_limit
from tests.containers import counts, needs_torch
from tests.optional import pd
from tests.reference import cloud

DEVIATIONS = np.array([6, 4, 2.5, 1, 0.9, 0.8, 0.7, 0.6])
AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]
NOISE = {
    "gaussian": lambda rng, n: rng.normal(size=(n, 8)),
    "heavy": lambda rng, n: rng.normal(size=(n, 8)) / np.sqrt(rng.chisquare(3, (n, 1))),
    "skewed": lambda rng, n: rng.lognormal(size=(n, 8)),
    "rare events": lambda rng, n: (rng.random((n, 8)) < 0.05) + 0.01 * rng.random((n, 8)),
    "series": lambda rng, n: scipy.signal.lfilter([1], [1, -0.7], rng.normal(size=(n, 8)), axis=0),
}


def draw(n, seed=0, noise="gaussian", deviations=DEVIATIONS, axes=AXES):
    return (NOISE[noise](np.random.default_rng(seed), n) * deviations) @ axes + 20


@parametrize_with_checks([Monitor(PCA(1))])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("rows", [1, 5000])
def test_statistics_and_contributions_follow_their_definitions(backend, scale, rows):
    X, new = draw(300), draw(rows, seed=1)
    monitor = Monitor(PCA(3, scale=scale, whiten=True), backend=backend).fit(X)
    spread = X.std(axis=0, ddof=1) if scale else 1
    theirs = sklearn.decomposition.PCA(3, whiten=True, svd_solver="full").fit(X / spread)
    scores = theirs.transform(new / spread)
    squares = (new / spread - theirs.inverse_transform(scores)) ** 2
    t2, spe = monitor.statistics(new)
    np.testing.assert_allclose(t2, (scores**2).sum(axis=1), rtol=1e-8)
    np.testing.assert_allclose(spe, squares.sum(axis=1), rtol=1e-8)
    np.testing.assert_allclose(monitor.contributions(new), squares, atol=1e-9)
    np.testing.assert_allclose(monitor.contributions(new, "t2").sum(axis=1), t2)
    alarms = (t2 > monitor.t2_limit_) | (spe > monitor.spe_limit_)
    assert np.array_equal(monitor.predict(new), np.where(alarms, -1, 1))
    assert monitor.pca_.plan_.backend == backend
    assert not hasattr(monitor.pca, "components_")


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float64, 1e-9)])
@pytest.mark.parametrize("decades", [1, 3, 5])
def test_rows_that_the_model_fits_well_keep_their_digits(backend, dtype, rtol, decades):
    rng = np.random.default_rng(0)
    X = cloud(3000, np.logspace(0, -decades, 24)).astype(dtype)
    monitor = Monitor(PCA(4), backend=backend).fit(X)
    pca = monitor.pca_
    axes = np.linalg.qr(pca.components_.T.astype(float))[0]
    # Rows from far off the components down to nearly within them, and some at the mean.
    inside = rng.normal(size=(1000, 4)) @ axes.T
    X[::3] = pca.mean_ + inside + rng.normal(size=(1000, 24)) * np.logspace(0, -6, 1000)[:, None]
    X[1::300] = pca.mean_
    scores = (X - pca.mean_) @ axes
    t2 = scores**2 @ (1 / pca.explained_variance_)
    spe = ((X - pca.mean_ - scores @ axes.T) ** 2).sum(axis=1)
    for rows in (X, scipy.sparse.csr_array(X)):
        got = monitor.statistics(rows)
        np.testing.assert_allclose(got.t2, t2, rtol=rtol, atol=rtol)
        np.testing.assert_allclose(got.spe, spe, rtol=rtol)
    noise = pca.noise_variance_
    constant = np.log(2 * np.pi * pca.explained_variance_).sum() + 20 * np.log(2 * np.pi * noise)
    want = -0.5 * (t2 + spe / noise + constant)
    np.testing.assert_allclose(pca.score_samples(X), want, rtol=rtol, atol=100 * rtol)


@pytest.mark.parametrize("unit", [1e-30, 1e-20, 1e19, 1e30])
def test_float32_squares_may_underflow_or_overflow(backend, unit):
    X = draw(5000).astype(np.float32)
    scaled = X * np.float32(unit)
    want = Monitor(PCA(2)).fit(X[:300]).statistics(X.astype(float))
    got = Monitor(PCA(2), backend=backend).fit(scaled[:300]).statistics(scaled)
    np.testing.assert_allclose(got.t2, want.t2, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(got.spe / unit**2, want.spe, rtol=1e-4)


def test_a_faulty_sensor_is_caught_and_named():
    monitor, faulty = Monitor(PCA(3)).fit(draw(500)), draw(50, seed=1)
    faulty[:, 5] += 25
    assert (monitor.predict(faulty) == -1).all()
    assert (monitor.contributions(faulty).argmax(axis=1) == 5).all()


@pytest.mark.parametrize("noise", NOISE)
def test_false_alarms_are_near_alpha(noise):
    rates, drifts = [], []
    for seed in range(0, 150, 10):
        monitor = Monitor(PCA(3), alpha=0.05).fit(draw(800, seed, noise))
        t2, spe = monitor.statistics(draw(2000, seed + 1, noise))
        rates.append([np.mean(t2 > monitor.t2_limit_), np.mean(spe > monitor.spe_limit_)])
        drifts += [monitor.drift(draw(200, seed + i, noise)).drifted for i in range(2, 10)]
    np.testing.assert_allclose(np.mean(rates, axis=0), 0.05, atol=0.012)
    assert np.mean(drifts) < 0.07


def test_a_long_memory_neither_raises_alarms_nor_hides_a_jump():
    rng, drifts = np.random.default_rng(0), []
    for _ in range(30):
        X = scipy.signal.lfilter([1], [1, -0.9], rng.normal(size=(2000, 8)), axis=0) * DEVIATIONS
        monitor = Monitor(PCA(3), alpha=0.05).fit(X[:1000])
        drifts += [monitor.drift(window).drifted for window in np.split(X[1000:], 10)]
    assert np.mean(drifts) < 0.11
    assert monitor.drift(X[-16:] + 100).drifted


def test_a_short_series_raises_few_alarms():
    rng, drifts = np.random.default_rng(0), []
    for _ in range(25):
        X = scipy.signal.lfilter([0.6], [1, -0.8], rng.normal(size=(400, 8)), axis=0) * DEVIATIONS
        monitor = Monitor(PCA(3), alpha=0.05).fit(X[20:120])
        drifts += [monitor.drift(window).drifted for window in np.split(X[160:], 8)]
        assert monitor.drift(X[-30:] + 8 * DEVIATIONS).drifted
    assert np.mean(drifts) < 0.08


def test_t2_alarms_near_alpha_where_components_are_fitted_to_noise():
    rng, rates = np.random.default_rng(0), []
    for _ in range(15):
        X = rng.normal(size=(600, 2)) @ rng.normal(size=(2, 150)) + rng.normal(size=(600, 150))
        monitor = Monitor(PCA(8), alpha=0.05).fit(X[:100])
        rates.append(np.mean(monitor.statistics(X[100:]).t2 > monitor.t2_limit_))
    assert np.mean(rates) == pytest.approx(0.05, abs=0.015)


def test_limits_and_drift_hold_with_fewer_rows_than_columns():
    rng, rates, drifts = np.random.default_rng(0), [], []
    axes = rng.normal(size=(3, 200))
    for _ in range(10):
        X = rng.normal(size=(560, 3)) @ axes + rng.laplace(size=(560, 200))
        monitor = Monitor(PCA(3), alpha=0.05).fit(X[:60])
        rates.append(np.mean(monitor.statistics(X[60:]).spe > monitor.spe_limit_))
        drifts += [monitor.drift(window).drifted for window in np.split(X[60:180], 4)]
    assert 0.01 < np.mean(rates) < 0.08
    assert np.mean(drifts) <= 0.15


@pytest.mark.parametrize("distribution", [scipy.stats.chi2(4), scipy.stats.weibull_min(0.5)])
def test_limits_beyond_the_sample_are_extrapolated(distribution):
    samples = distribution.rvs((1000, 200), random_state=0)
    assert 2e-4 < distribution.sf([sample_limit(each, 1e-3) for each in samples]).mean() < 1.2e-3


def turned(angle):
    axes = AXES.copy()
    axes[[2, 5]] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] @ AXES[[2, 5]]
    return axes


@pytest.mark.parametrize("noise", ["gaussian", "heavy"])
def test_each_kind_of_drift_is_found(backend, noise):
    monitor = Monitor(PCA(3), backend=backend).fit(draw(4000, 0, noise))
    windows = {
        "mean": draw(1000, 1, noise) + 0.25 * AXES[6],
        "axes": draw(1000, 2, noise, axes=turned(0.25)),
        "variance": draw(1000, 3, noise, DEVIATIONS * [1, 1.4, 1, 1, 1, 1, 1, 1]),
    }
    for kind, window in windows.items():
        drift = monitor.drift(window)
        assert drift.drifted
        assert drift.p_values[kind] < 0.003
    assert not monitor.drift(draw(1000, 4, noise)).drifted


def test_drift_measures_the_change(backend):
    monitor = Monitor(PCA(3), backend=backend).fit(draw(20_000))
    drift = monitor.drift(draw(20_000, 1, axes=turned(0.5)) + 2 * AXES[0])
    variances = DEVIATIONS**2
    kept, lost = variances[:3].sum(), np.sin(0.5) ** 2 * (variances[2] - variances[5])
    np.testing.assert_allclose(drift.principal_angles, [0.5, 0, 0], atol=0.02)
    assert drift.explained_at_fit == pytest.approx(kept / variances.sum(), abs=0.002)
    assert drift.explained_now == pytest.approx((kept - lost) / variances.sum(), abs=0.002)
    assert drift.mean_shift == pytest.approx(2 / np.sqrt(variances.sum()), abs=0.02)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [None, 8, 10])
def test_rounding_raises_no_alarm_but_a_broken_relation_does(dtype, count):
    X = draw(1500)
    X = np.column_stack([X, X[:, 0] - X[:, 1], np.full(1500, 0.1)]).astype(dtype)
    monitor = Monitor(PCA(count)).fit(X[:1000])
    assert (monitor.statistics(X[1000:]).spe <= monitor.spe_limit_).mean() > 0.98
    assert not monitor.drift(X[1000:]).drifted
    X[:, 9] += 0.01
    assert (monitor.predict(X[1000:]) == -1).all()
    assert monitor.drift(X[1000:]).drifted


def test_a_stuck_stream_has_drifted():
    drift = Monitor(PCA(3), alpha=1e-6).fit(draw(500)).drift(np.full((100, 8), 20.0))
    assert drift.drifted
    assert drift.explained_now == 0


@pytest.mark.parametrize(
    "convert", [scipy.sparse.csr_array, pd.DataFrame, np.int8, lambda X: needs_torch().tensor(X)]
)
def test_containers_agree(backend, convert):
    X = counts(300, 15)
    want = Monitor(PCA(3, scale=True)).fit(X[:200])
    got = Monitor(PCA(3, scale=True, backend=backend)).fit(convert(X[:200]))
    new = convert(X[200:])
    assert (got.t2_limit_, got.spe_limit_) == pytest.approx((want.t2_limit_, want.spe_limit_), 1e-3)
    np.testing.assert_allclose(got.statistics(new).spe.tolist(), want.statistics(X[200:]).spe, 1e-3)
    assert got.predict(new).tolist() == want.predict(X[200:]).tolist()
    assert got.drift(new).explained_now == pytest.approx(want.drift(X[200:]).explained_now, 1e-4)


@pytest.mark.parametrize("name", ["IncrementalPCA", "TrimmedPCA", "ProbabilisticPCA"])
def test_other_models_can_be_watched(name):
    monitor = Monitor(getattr(gpupca, name)(3)).fit(draw(400))
    assert np.mean(monitor.predict(draw(1000, 1)) == -1) < 0.05
    assert monitor.drift(draw(200, 2, axes=turned(1))).drifted
    # The folds have too few rows for this many components.
    assert Monitor(getattr(gpupca, name)(6)).fit(draw(12)).pca_.n_components_ == 6


def test_bad_input_is_named_and_changes_nothing(backend):
    X = draw(100)
    monitor = Monitor(PCA(3), backend=backend).fit(X)
    limit, broken = monitor.spe_limit_, X.copy()
    broken[4, 6] = np.nan
    for call in (monitor.fit, monitor.predict, monitor.contributions, monitor.drift):
        with pytest.raises(ValueError, match="NaN in column 6"):
            call(broken)
    for call, rows, message in [
        (monitor.fit, X[:9], "at least 10"),
        (monitor.drift, X[:1], "window"),
        (monitor.statistics, X[:, :7], "7 features"),
        (monitor.statistics, X * 1e200, "overflow"),
        (Monitor(PCA(3), alpha=1).fit, X, "alpha"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(rows)
    for other in (sklearn.decomposition.PCA(3), gpupca.RobustPCA()):
        with pytest.raises(TypeError, match="gpupca's PCA"):
            Monitor(other).fit(X)
    assert monitor.spe_limit_ == limit
