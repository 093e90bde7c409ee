"""A window is judged against how the training data changed over time."""

import pickle

import numpy as np
import pytest
import scipy.signal

import gpupca
from gpupca import PCA, Monitor
from tests.stored_models import FOLDER, ROWS


def series(seed, n, memory, slow, fast=1.0):
    """Three factors, each white noise and a wander, seen by 12 noisy sensors."""
    rng = np.random.default_rng(seed)
    shocks = rng.normal(size=(n + 2000, 3))
    wander = scipy.signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)[2000:]
    mixing = rng.normal(size=(3, 12))
    factors = fast * rng.normal(size=(n, 3)) + slow * wander
    return factors @ mixing + 0.2 * rng.normal(size=(n, 12)), mixing


@pytest.mark.parametrize("memory", [0.98, 0.995])
def test_a_weak_wander_that_training_showed_is_normal(memory):
    alarms = []
    for seed in range(6):
        X, mixing = series(seed, 8000, memory, 0.3)
        monitor = Monitor(PCA(3)).fit(X[:5000])
        alarms += [monitor.drift(window).drifted for window in np.split(X[5000:], 6)]
        assert monitor.drift(X[-500:] + 2.5 * mixing[0]).drifted
    assert sum(alarms) <= 1


def test_a_small_shift_of_steady_data_is_found():
    found = []
    for seed in range(15):
        X, mixing = series(seed, 5500, 0, 0)
        found.append(Monitor(PCA(3)).fit(X[:5000]).drift(X[5000:] + 0.4 * mixing[0]).drifted)
    assert sum(found) >= 14


def test_training_that_is_too_short_says_so():
    reports = []
    for seed in range(10):
        X, mixing = series(seed, 500, 0.97, 1, fast=0)
        monitor = Monitor(PCA(3)).fit(X[:100])
        reports += [monitor.drift(window) for window in np.split(X[100:], 4)]
    assert monitor.drift(X[-100:] + 100 * mixing[0]).drifted
    assert np.mean([report.drifted for report in reports]) <= 0.05
    assert np.mean([report.inconclusive for report in reports]) > 0.2


def test_long_training_is_conclusive():
    X, _ = series(0, 43_000, 0.98, 0.3)
    monitor = Monitor(PCA(3)).fit(X[:40_000])
    for window in np.split(X[40_000:], 6):
        report = monitor.drift(window)
        assert not report.drifted
        assert not report.inconclusive


@pytest.mark.parametrize("kind", ["npz", "pickle"])
def test_a_monitor_of_format_1_tests_windows(kind):
    path = FOLDER / "version1" / f"monitor.{kind}"
    monitor = gpupca.load(path) if kind == "npz" else pickle.loads(path.read_bytes())
    assert not monitor.drift(ROWS[::2]).drifted
    assert monitor.drift(ROWS[::2] + 30).drifted
