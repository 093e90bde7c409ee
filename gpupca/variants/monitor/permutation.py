"""Permutation tests of whether two runs of rows share their mean, axes and variances.

They assume nothing about the distribution. Blocks of neighbouring rows move together, which
keeps the tests near their level on autocorrelated series. The inputs are small, and on the host.
"""

import math

import numpy as np

BLOCKS = 256  # longer inputs are averaged into about this many blocks
MOST_BLOCKS = 1024
MOST_AXES = 24  # whose turning is tested; any further ones are tested by their variance
MOST_SHUFFLES = 100_000
SHUFFLES_AT_ONCE = 250
# Shuffling stops once this many results are as extreme as the observed one (Besag and Clifford).
ENOUGH_EXTREMES = 10


def two_sample_p_values(
    reference: np.ndarray, window: np.ndarray, count: int, rounding: float, level: float
) -> dict[str, float]:
    """p-values for "mean", "axes" and "variance", resolved down to `level`.

    A row holds `count` scores, then some coordinates of its residual, then the residual's length.
    Variances up to `rounding` are ignored.
    """
    length = _block_length(reference, len(window), level)
    blocks = min(len(reference) // length, MOST_BLOCKS)
    # All that follows treats the two runs alike, so it cannot disturb the level.
    pooled = np.concatenate([reference[: blocks * length], window[len(window) % length :]])
    scores = _standardised(pooled[:, :count], rounding)
    coordinates = np.hstack([scores, _whitened(pooled[:, count:-1], rounding)])
    # Absolute values find a change of spread where heavy tails would swamp the squares.
    spreads = np.hstack([np.abs(scores), _standardised(pooled[:, -1:], rounding)])
    grouped = coordinates.reshape(len(pooled) // length, length, coordinates.shape[1])
    first, second = np.triu_indices(min(count, MOST_AXES), 1, grouped.shape[2])
    features = {
        "mean": grouped.mean(axis=1),
        "axes": (grouped[:, :, : min(count, MOST_AXES)].mT @ grouped)[:, first, second] / length,
        "variance": spreads.reshape(len(grouped), length, -1).mean(axis=1),
    }
    memory = _memory(coordinates[: blocks * length])
    # A Gaussian series' spread has half of its memory, though few rows do not show it.
    inherited = np.append(memory[:count], memory[count:].max(initial=0)) / 2
    memories = {
        "mean": memory,
        "axes": np.minimum(memory[first], memory[second]),
        "variance": np.maximum(_memory(spreads[: blocks * length]), inherited),
    }
    return {
        name: _p_value(values, blocks, _variance_kept(memories[name], length), level)
        for name, values in features.items()
    }


def _block_length(reference: np.ndarray, window_rows: int, level: float) -> int:
    """Blocks that outlast the autocorrelation, if that leaves enough ways to shuffle them."""
    n = len(reference)
    length = max(math.ceil(8 * _memory(reference).max()), (n + window_rows) // BLOCKS, 1)
    # One or two blocks could never tell a lasting change from a rare row.
    length = max(1, min(length, window_rows // 4, n // 4))
    while length > 1 and math.comb(n // length + window_rows // length, n // length) < 10 / level:
        length -= 1
    return length


def _memory(rows: np.ndarray) -> np.ndarray:
    """The mean |lag| under each column's autocorrelation: 0 on independent rows."""
    n = len(rows)
    spectrum = np.abs(np.fft.rfft(_standardised(rows, 0.0), 2 * n, axis=0)) ** 2
    correlations = np.fft.irfft(spectrum, axis=0)[1 : n // 2] / n
    geometric = _geometric_memory(correlations[:1].sum(axis=0), n)
    correlations *= np.logical_and.accumulate(correlations > 3 / np.sqrt(n))
    lags = np.arange(1, len(correlations) + 1)
    return np.maximum(2 * (lags @ correlations) / (1 + 2 * correlations.sum(axis=0)), geometric)


def _geometric_memory(first: np.ndarray, n: int) -> np.ndarray:
    """The memory if correlations fall geometrically from `first`. Few rows show no later lags."""
    # What all columns share may stand clear of chance where no single one does.
    shared = first.sum() > 2 * np.sqrt(np.count_nonzero(first) / n)
    clear = shared | (first > 2.5 / np.sqrt(n))
    # Centring a short series, and joining its runs, both make the estimate too low.
    first = np.clip(clear * (first + (1 + 8 * first) / n), 0, max(0, 1 - 2 / n))
    return 2 * first / (1 - first**2)


def _variance_kept(memory: np.ndarray, length: int) -> np.ndarray:
    """The share of a mean's variance that shuffled blocks keep, if correlations fall steadily."""
    ratio = np.maximum(memory / length, 1e-9)
    return (1 + ratio * np.expm1(-1 / ratio)).astype(np.float32)


def _standardised(columns: np.ndarray, rounding: float) -> np.ndarray:
    centred = columns - columns.mean(axis=0)
    variances = np.square(centred).mean(axis=0)
    return centred / np.sqrt(np.where(variances > rounding, variances, np.inf))


def _whitened(columns: np.ndarray, rounding: float) -> np.ndarray:
    centred = columns - columns.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    live = variances > max(rounding, 1e-13 * variances.max(initial=0))
    return centred @ (axes[:, live] / np.sqrt(variances[live]))


def _p_value(features: np.ndarray, reference_blocks: int, kept: np.ndarray, level: float) -> float:
    """How often a random choice of blocks has features as far from the rest as the window's."""
    features = _standardised(features, 1e-20).astype(np.float32)
    chosen = (np.arange(len(features)) >= reference_blocks).astype(np.float32)

    def distances(squares: np.ndarray) -> np.ndarray:
        # Fourth powers keep one moved feature from drowning among hundreds that stayed.
        return np.einsum("...j,...j->...", squares, squares)

    # Shrink the ratio of the variance between the two runs to that within them, so that a change
    # which separates them outright still counts in full.
    squares = np.square(chosen @ features)
    between = np.minimum(squares / (reference_blocks * chosen.sum()), 1)
    squares *= kept / (1 - (1 - kept) * between)
    observed = distances(squares) * (1 - 1e-4)  # ties count, however they round
    rng, choices = np.random.default_rng(0), np.tile(chosen, (SHUFFLES_AT_ONCE, 1))
    extremes = shuffles = 0
    while extremes < ENOUGH_EXTREMES and shuffles < min(ENOUGH_EXTREMES / level, MOST_SHUFFLES):
        shuffled = np.square(rng.permuted(choices, axis=1) @ features)
        extremes += int((distances(shuffled) >= observed).sum())
        shuffles += SHUFFLES_AT_ONCE
    # A level too fine for the shuffles to resolve is met when none of them is as extreme.
    return (extremes + 1) / (shuffles + 1) if extremes else min(1 / (shuffles + 1), level)
