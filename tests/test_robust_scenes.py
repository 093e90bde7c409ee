"""RobustPCA on the kinds of scene that it is bought for, against medians and plain pursuit."""

import numpy as np
import pytest

from gpupca import RobustPCA


def video(seed, frames=100, block=4, period=20, noise=2.0, light=0.0, side=24, greys=255):
    """Frames in which a block retraces its path, and the background of each."""
    rng = np.random.default_rng(seed)
    brightness = 1 + light * np.sin(np.arange(frames) / 7)
    background = rng.integers(40, 200, (side, side)) * brightness[:, None, None]
    seen = background.copy()
    for t in range(frames):
        seen[t, 4 : 4 + block, t % period : t % period + block] = greys
    seen += noise * rng.normal(size=seen.shape)
    return seen.reshape(frames, -1), background.reshape(frames, -1)


def thin(seed, n, d, noise):
    rng = np.random.default_rng(seed)
    low = rng.normal(size=(n, 3)) @ rng.normal(size=(3, d)) / 3**0.5
    spikes = (rng.random((n, d)) < 0.05) * rng.uniform(-10, 10, (n, d))
    return low + spikes + noise * rng.normal(size=(n, d)), low


def table(seed, columns, levels):
    """Noisy columns of rank 2 beside one-hot ones."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 2)) @ rng.normal(size=(2, columns))
    return np.c_[X + 0.3 * rng.normal(size=X.shape), np.eye(levels)[rng.choice(levels, 500)]]


SCENES = [
    {},
    {"frames": 300},
    {"block": 6, "period": 18},
    {"block": 6, "period": 18, "noise": 0},
    {"block": 2, "period": 6, "noise": 8},
    {"frames": 300, "side": 12, "block": 3, "period": 9},
]


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("seed", range(len(SCENES)))
def test_a_still_background_is_found_at_least_as_well_as_by_medians(seed, center):
    X, background = video(seed, **SCENES[seed])
    model = RobustPCA(center=center).fit(X)
    assert model.n_components_ == (not center)
    by_medians = np.abs(np.median(X, axis=0) - background).max()
    assert np.abs(model.low_rank_ - background).max() <= max(by_medians, 1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_textured_object_in_eight_bit_frames_is_removed(seed):
    greys, noise = np.random.default_rng(seed).uniform(0, 255, (5, 5)), (0.4, 2)[seed % 2]
    X, background = video(seed, 150, 5, 13 + seed, noise, side=20, greys=greys)
    model = RobustPCA().fit(X.round().clip(0, 255).astype(np.uint8))
    assert model.n_components_ == 0
    assert np.abs(model.low_rank_ - background).max() < 1.5 * noise


def test_scaling_does_not_hide_an_object_that_reaches_a_quartile():
    X, background = video(0, block=6, period=18)
    assert np.abs(RobustPCA(scale=True).fit(X).low_rank_ - background).max() < 2


def worst_errors(model, X, background, columns=slice(None)):
    """That of the model's background, and that of the medians."""
    fits = model.fit(X).low_rank_, np.median(X, axis=0)
    return [np.abs(fit - background)[:, columns].max() for fit in fits]


@pytest.mark.parametrize("center", [True, False])
def test_an_object_that_lingers_on_some_pixels_spoils_no_others(center):
    X, background = video(0, block=6, period=10)
    crossed = (X > 230).mean(axis=0) < 0.45
    assert not crossed.all()
    ours, medians = worst_errors(RobustPCA(center=center), X, background, crossed)
    assert ours < medians


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("contrast", [6, 12])
def test_a_faint_object_neither_becomes_a_component_nor_pulls_the_level(backend, contrast, scale):
    X, background = video(0, 200, block=5, period=16, noise=0)
    X = background + contrast * (X == 255) + np.random.default_rng(1).normal(size=X.shape)
    model = RobustPCA(scale=scale, backend=backend)
    ours, medians = worst_errors(model, X, background)
    assert model.n_components_ == 0
    assert ours < medians


@pytest.mark.parametrize("seed", range(3))
def test_an_object_at_the_edge_of_the_noise_pulls_the_level_less_than_a_median(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 400))
    X[:, :8] += 4 * (rng.random((200, 8)) < 0.3)
    ours, medians = worst_errors(RobustPCA(), X, np.zeros_like(X))
    assert ours < medians


def test_an_object_that_inflates_its_columns_scale_is_still_called_corrupt():
    X, background = video(0, 200, block=5, period=16, noise=0)
    covered = X == 255
    X = background + 9 * covered + np.random.default_rng(1).normal(size=X.shape)
    corrupt = RobustPCA(scale=True).fit(X).sparse_ != 0
    assert corrupt[covered].mean() > 0.95
    assert corrupt[~covered].mean() < 0.005


@pytest.mark.parametrize("size", [3, 6, 50])
@pytest.mark.parametrize("two_levels", [False, True])
def test_factors_of_a_few_columns_each_are_not_taken_for_objects(size, two_levels):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(200, 3))
    low = size * (np.sign(scores) if two_levels else scores) @ np.kron(np.eye(3, 20), np.ones(12))
    model = RobustPCA().fit(low + rng.normal(size=low.shape) + 100 * (rng.random(low.shape) < 0.02))
    assert model.n_components_ == 3
    assert np.abs(model.low_rank_ - low).max() < 2


@pytest.mark.parametrize("light", [0.05, 0.3])
def test_a_background_under_changing_light_is_found(backend, light):
    X, background = video(0, block=6, period=18, light=light)
    model = RobustPCA(backend=backend).fit(X)
    assert model.n_components_ == 1
    assert np.abs(model.low_rank_ - background).max() < 3


@pytest.mark.parametrize("seed", range(3))
def test_sparse_factors_with_varied_scores_are_not_taken_for_objects(seed):
    rng = np.random.default_rng(seed)
    scores = rng.exponential(size=(400, 4)) * (rng.random((400, 4)) < 0.25)
    low = scores @ np.kron(np.eye(4, 5), 1 + rng.random(24))
    X = low + 0.01 * rng.normal(size=low.shape) + 10 * (rng.random(low.shape) < 0.01)
    model = RobustPCA().fit(X)
    assert model.n_components_ == 4
    assert np.abs(model.low_rank_ - low).max() < 0.1


@pytest.mark.parametrize(
    ("columns", "levels", "scale"), [(5, 2, True), (5, 3, True), (5, 10, True), (20, 4, False)]
)
def test_clean_one_hot_columns_are_left_alone(columns, levels, scale):
    for seed in range(3):
        corrupt = RobustPCA(scale=scale).fit(table(seed, columns, levels)).sparse_ != 0
        assert not corrupt[:, columns:].any()
        assert corrupt.mean(axis=0).max() < 0.05


def test_standardised_one_hot_columns_are_left_alone():
    X = table(0, 5, 3)
    assert not RobustPCA(scale=True).fit((X - X.mean(axis=0)) / X.std(axis=0)).sparse_[:, 5:].any()


def test_corruption_within_one_hot_columns_is_still_found(backend):
    clean = table(0, 20, 4)
    corrupt = np.random.default_rng(1).random(clean.shape) < 0.02
    model = RobustPCA(backend=backend).fit(np.where(corrupt, -999, clean))
    assert (model.sparse_[corrupt] != 0).all()
    assert not model.sparse_[:, 20:][~corrupt[:, 20:]].any()


@pytest.mark.parametrize("shape", [(5000, 12), (12, 5000)])
@pytest.mark.parametrize(("seed", "noise"), [(1, 0.01), (2, 0.1)])
def test_thin_noisy_data_gets_its_rank_and_its_lines(shape, seed, noise):
    X, low = thin(seed, *shape, noise)
    model = RobustPCA().fit(X)
    assert model.n_components_ == 3
    assert model.noise_variance_**0.5 == pytest.approx(noise, rel=0.05)
    errors = np.abs(model.low_rank_ - low)
    # A few lines have so many corrupt cells that two fits are about as likely.
    assert (errors.max(axis=np.argmin(shape)) > 10 * noise).sum() <= 5
    # Least squares without the corruption would leave 0.5 to 0.58 of the noise.
    assert np.sqrt(np.mean(errors**2)) < 0.7 * noise
    assert errors.max() < np.abs(RobustPCA(noise=0).fit(X).low_rank_ - low).max()


def test_transform_repairs_short_noisy_rows(backend):
    X, low = thin(0, 3000, 12, 0.1)
    model = RobustPCA(backend=backend).fit(X[:1000])
    scores = model.transform(X[1000:])
    assert np.abs(model.inverse_transform(scores) - low[1000:]).max() < 1.5
    np.testing.assert_allclose(model.transform(X[1000:1007]), scores[:7], atol=1e-9)
