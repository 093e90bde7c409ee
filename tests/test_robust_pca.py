import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from gpupca import RobustPCA
from tests.optional import da


def planted(n, d, rank, share=0.05, size=10.0, noise=0.0):
    """The data, its low-rank part and its corruption."""
    rng = np.random.default_rng(0)
    low = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d)) / rank**0.5
    spikes = size * rng.choice([-1, 0, 1], (n, d), p=[share / 2, 1 - share, share / 2])
    return low + spikes + noise * rng.normal(size=(n, d)), low, spikes


def thin(n, d, rank, share=0.05):
    """Data whose corrupt cells differ in size, and its low-rank part."""
    _, low, spikes = planted(n, d, rank, share)
    return low + spikes * np.random.default_rng(1).random((n, d)), low


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("shape", [(150, 150, 12), (900, 30, 2), (30, 900, 2)])
def test_recovers_both_parts(backend, shape):
    X, low, spikes = planted(*shape)
    model = RobustPCA(backend=backend).fit(X)
    assert model.n_components_ == shape[2]
    assert error(model.low_rank_, low) < 1e-6
    assert error(model.sparse_, spikes) < 1e-6
    np.testing.assert_array_equal(model.sparse_ != 0, spikes != 0)
    variances = np.linalg.svd(low - low.mean(axis=0), compute_uv=False) ** 2 / (len(X) - 1)
    np.testing.assert_allclose(model.explained_variance_, variances[: shape[2]], rtol=1e-6)
    np.testing.assert_allclose(model.mean_, low.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("size", "shift", "unit"), [(1e12, 0, 1), (10, 1e7, 1), (10, 0, 1e-100), (10, 0, 1e100)]
)
def test_magnitudes_do_not_matter(size, shift, unit):
    X, low, _ = planted(120, 100, 4, size=size)
    model = RobustPCA().fit((X + shift) * unit)
    assert model.n_components_ == 4
    assert error(model.low_rank_ / unit - shift, low) < 1e-6


@pytest.mark.parametrize("shape", [(1000, 8, 3), (8, 1000, 2), (100, 100, 5)])
def test_clean_data_is_left_alone(shape):
    X, _, _ = planted(*shape, share=0)
    model = RobustPCA().fit(X)
    assert model.n_components_ == shape[2]
    assert not model.sparse_.any()


@pytest.mark.parametrize(("shape", "noise"), [((200, 150, 6), 1e-4), ((1500, 25, 3), 0.1)])
def test_noise_is_neither_rank_nor_corruption(backend, shape, noise):
    X, low, spikes = planted(*shape, noise=noise)
    model, (n, d, rank) = RobustPCA(backend=backend).fit(X), shape
    assert model.n_components_ == rank
    assert model.noise_variance_**0.5 == pytest.approx(noise, rel=0.05)
    assert ((model.sparse_ != 0) != (spikes != 0)).mean() < 1e-3
    # Least squares without the corruption would leave this much.
    assert np.linalg.norm(model.low_rank_ - low) < 1.2 * noise * np.sqrt((rank + 1) * (n + d))


@pytest.mark.parametrize("seed", [23, 42, 57, 69, 111])
def test_short_lines_that_the_convex_optimum_loses_are_recovered(backend, seed):
    rng = np.random.default_rng(seed)
    short, long, rank = rng.integers(20, 41), rng.integers(30, 300), rng.integers(1, 4)
    n, d = (short, long) if seed % 2 else (long, short)
    low = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d)) / rank**0.5
    X = low + (rng.random((n, d)) < 0.08) * rng.uniform(-10, 10, (n, d))
    model = RobustPCA(backend=backend).fit(X)
    assert model.n_components_ == rank
    assert error(model.low_rank_, low) < 1e-5
    assert error(model.inverse_transform(model.transform(X)), low) < 1e-5


@pytest.mark.parametrize(
    ("shape", "center"),
    [((240, 10, 2), True), ((12, 170, 3), True), ((200, 8, 2), False), ((10, 240, 3), False)],
)
def test_thin_matrices_are_recovered_from_their_sound_lines(backend, shape, center):
    X, low = thin(*shape)
    convex = RobustPCA(noise=0, center=center).fit(X)
    assert error(convex.low_rank_, low) > 0.01
    model = RobustPCA(center=center, backend=backend).fit(X)
    assert model.n_components_ == shape[2]
    assert error(model.low_rank_, low) < 1e-5
    assert error(model.inverse_transform(model.transform(X)), low) < 1e-5


@pytest.mark.parametrize("kind", ["row", "column"])
def test_a_short_line_with_no_cell_to_confirm_its_fit_is_named(kind):
    X = thin(200, 7, 3, share=0)[0]
    X[17, :4] += [5, -7, 9, 4]
    with pytest.warns(UserWarning, match=f"1 {kind}.s., first in {kind} 17"):
        RobustPCA(center=False).fit(X if kind == "row" else X.T)


@pytest.mark.parametrize(("kind", "remedy"), [("row", "TrimmedPCA"), ("column", "scale=True")])
def test_a_line_that_cannot_be_recovered_is_named(kind, remedy):
    X = planted(100, 100, 3)[0]
    X[17] = np.random.default_rng(1).normal(size=100)
    with pytest.warns(UserWarning, match=f"first in {kind} 17.*{remedy}"):
        RobustPCA().fit(X if kind == "row" else X.T)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("sentinel", "dtype"), [(-1e9, np.float64), (9.97e36, np.float32)])
def test_a_sentinel_that_reaches_a_quartile_sets_no_scale(scale, sentinel, dtype):
    low = planted(200, 100, 3)[1]
    X = low.astype(dtype)
    X[:60, 0] = sentinel
    model = RobustPCA(scale=scale).fit(X)
    assert model.n_components_ == 3
    assert error(model.low_rank_, low) < 1e-5


def test_heavy_corruption_beside_noise_adds_no_components():
    X, low, _ = planted(200, 200, 5, share=0.25, size=3, noise=0.01)
    model = RobustPCA().fit(X)
    assert model.n_components_ == 5
    assert error(model.low_rank_, low) < 0.004


def test_real_data_gets_a_low_rank_and_more_noise_a_lower_one():
    X = load_digits().data
    rank = RobustPCA().fit(X).n_components_
    assert 2 <= RobustPCA(noise=4).fit(X).n_components_ < rank < 25


def test_no_noise_gives_the_convex_optimum():
    """Against plain ADMM with full SVDs, where the optimum is not the planted split."""
    X, alpha = planted(40, 30, 3, share=0.1, size=3, noise=0.2)[0], 40**-0.5
    low, dual = np.zeros_like(X), np.zeros_like(X)
    for _ in range(500):
        clipped = np.clip(X - low + dual, -alpha, alpha)
        left, values, right = np.linalg.svd(low + clipped, full_matrices=False)
        dual = (left * np.minimum(values, 1)) @ right
        low = low + clipped - dual
    model = RobustPCA(noise=0, center=False).fit(X)
    ours, best = (
        np.linalg.norm(part, "nuc") + alpha * np.abs(X - part).sum()
        for part in (model.low_rank_, low)
    )
    assert ours == pytest.approx(best, rel=2e-3)
    np.testing.assert_allclose(model.low_rank_ + model.sparse_, X, atol=1e-4)
    assert not model.mean_.any()


@pytest.mark.parametrize(("noise", "allowed"), [(0, 1e-5), (0.05, 0.02)])
def test_transform_ignores_corrupt_cells_of_new_rows(backend, noise, allowed):
    X, low, _ = planted(300, 80, 4, size=1e6, noise=noise)
    model = RobustPCA(backend=backend).fit(X[:200])
    scores = model.transform(X[200:])
    assert error(model.inverse_transform(scores), low[200:]) < allowed
    np.testing.assert_allclose(model.transform(X[200:201]), scores[:1], atol=1e-9)


def test_scale_evens_out_units():
    X, low, _ = planted(300, 60, 3)
    units = np.geomspace(1e-4, 1e4, 60)
    model = RobustPCA(scale=True).fit(X * units)
    assert model.n_components_ == 3
    assert error(model.low_rank_ / units, low) < 1e-5
    assert error(model.inverse_transform(model.transform(X * units)) / units, low) < 1e-5


@pytest.mark.parametrize("wrap", [np.asfortranarray, scipy.sparse.csr_array, da.from_array])
def test_float32_in_other_containers(wrap):
    X, low, _ = planted(120, 100, 4)
    X = wrap((X + 100).astype(np.float32))
    model = RobustPCA().fit(X)
    assert (model.n_components_, model.low_rank_.dtype) == (4, np.float32)
    assert error(model.low_rank_ - 100, low) < 1e-5
    assert error(np.asarray(model.inverse_transform(model.transform(X))) - 100, low) < 1e-4


@pytest.mark.parametrize("level", [0, 7])
@pytest.mark.parametrize("size", [0, 10])
def test_a_constant_background_has_rank_zero(backend, level, size):
    spikes = planted(60, 50, 1, size=size)[2]
    model = RobustPCA(backend=backend).fit(level + spikes)
    assert model.transform(spikes).shape == (60, 0)
    np.testing.assert_allclose(model.sparse_, spikes, atol=1e-6)


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert RobustPCA(max_iter=3).fit(planted(60, 50, 2)[0]).n_iter_ == 3


def test_bad_input_is_refused_and_the_model_kept():
    X = planted(60, 50, 2)[0]
    model = RobustPCA().fit(X)
    before = model.low_rank_
    X[3, 7] = np.inf
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match="infinity in column 7"):
            call(X)
    with pytest.raises(MemoryError, match="Fit a sample"):
        model.fit(np.broadcast_to(1.0, (10**7, 10**5)))
    with pytest.raises(ValueError, match="'noise'"):
        model.set_params(noise=-1).fit(X)
    assert model.low_rank_ is before


def test_estimator_checks():
    check_estimator(RobustPCA(), on_skip=None)
