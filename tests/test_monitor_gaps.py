"""A monitor of a ProbabilisticPCA takes rows with missing cells."""

import numpy as np
import pytest

import gpupca
from gpupca import PCA, Monitor, ProbabilisticPCA

MIXING = np.random.default_rng(0).normal(size=(3, 12))


def readings(n, missing, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) @ MIXING + 0.3 * rng.normal(size=(n, 12)) + 5
    return np.where(rng.random(X.shape) < missing, np.nan, X)


@pytest.mark.parametrize("in_training", [0, 0.3])
def test_one_limit_serves_any_proportion_of_gaps(in_training):
    monitor = Monitor(ProbabilisticPCA(3), alpha=0.05).fit(readings(2000, in_training, 1))
    for missing in (0, 0.1, 0.4):
        t2, spe = monitor.statistics(readings(4000, missing, 2))
        assert np.mean(spe > monitor.spe_limit_) == pytest.approx(0.05, abs=0.02)
        assert np.mean(t2 > monitor.t2_limit_) == pytest.approx(0.05, abs=0.02)
        assert not monitor.drift(readings(400, missing, 3)).drifted
        assert monitor.drift(readings(400, missing, 3) + 0.4 * np.eye(12)[4]).drifted


@pytest.mark.parametrize("scale", [False, True])
def test_statistics_are_those_of_the_imputed_row(backend, scale):
    model = ProbabilisticPCA(3, scale=scale, whiten=True, backend=backend)
    monitor, new = Monitor(model).fit(readings(200, 0.1, 1)), readings(60, 0.1, 2)
    new[0] = np.nan
    t2, spe = monitor.statistics(new)
    np.testing.assert_allclose(t2, (monitor.pca_.transform(new) ** 2).sum(axis=1), rtol=1e-9)
    np.testing.assert_allclose(monitor.contributions(new).sum(axis=1), spe)
    np.testing.assert_allclose(monitor.contributions(new, "t2").sum(axis=1), t2)
    whole = ~np.isnan(new).any(axis=1)
    rebuilt = monitor.pca_.inverse_transform(monitor.pca_.transform(new[whole]))
    residuals = (new[whole] - rebuilt) / (monitor.pca_.scale_ if scale else 1)
    np.testing.assert_allclose(spe[whole], (residuals**2).sum(axis=1))
    assert monitor.predict(new)[0] == 1
    assert not monitor.drift(new).drifted


def test_a_fault_is_named_beside_a_dead_sensor(tmp_path):
    gpupca.save(Monitor(ProbabilisticPCA(3)).fit(readings(500, 0.05, 1)), tmp_path / "m.npz")
    monitor, new = gpupca.load(tmp_path / "m.npz"), readings(200, 0, 2)
    new[:, 2] = np.nan
    assert not monitor.drift(new).drifted
    new[:, 7] += 5
    masked = np.ma.masked_invalid(new)
    assert (monitor.predict(masked) == -1).all()
    assert (monitor.contributions(masked).argmax(axis=1) == 7).all()


def test_refusals():
    X = readings(100, 0.1, 1)
    with pytest.raises(ValueError, match=f"{np.isnan(X).sum()} of all cells"):
        Monitor(PCA(3)).fit(X)
    late = X.copy()
    late[:95, 4] = np.nan
    with pytest.raises(ValueError, match=r"parts of X.*column 4"):
        Monitor(ProbabilisticPCA(3, tol=1e-2)).fit(late)
    monitor = Monitor(ProbabilisticPCA(3)).fit(X)
    X[5, 6] = np.inf
    for call in (monitor.predict, monitor.contributions, monitor.drift):
        with pytest.raises(ValueError, match="infinity in column 6"):
            call(X)
