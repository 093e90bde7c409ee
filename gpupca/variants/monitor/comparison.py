"""Tests of whether a window shares the mean, axes and variances of normal rows, on the host.

A change counts if it is beyond both the luck of which rows were drawn (`permutation`) and the
training data's own changes over time (`wander`).
"""

from typing import NamedTuple

import numpy as np

from gpupca.variants.monitor.permutation import MOST_BLOCKS, Shuffles, block_length
from gpupca.variants.monitor.wander import Wander

MOST_AXES = 24  # whose turning is tested; any further ones are tested by their variance
BATCHES_A_WINDOW = 4
FEWEST_BATCHES, MOST_BATCHES = 40, 80


class Runs(NamedTuple):
    """Equally long stretches of the training data."""

    rows: np.ndarray  # (runs, rows, coordinates)
    starts: np.ndarray  # the time of each one's first row
    held_out: np.ndarray  # whether the model was fitted without it


def compare(
    training: Runs, window: np.ndarray, times: np.ndarray, count: int, rounding: float, level: float
) -> tuple[dict[str, float], bool]:
    """p-values for "mean", "axes" and "variance", and whether training is too short to tell.

    A row holds `count` scores, then some coordinates of its residual, then the residual's length.
    `times` are those of the window's rows. Variances up to `rounding` are ignored.
    """
    runs, run, _ = training.rows.shape
    # All rows are treated alike here, so this cannot disturb the permutation test's level.
    features = _Features(np.concatenate([*training.rows, window]), count, rounding)
    places = np.arange(runs * run).reshape(runs, run)
    held_out, new = places[training.held_out].ravel(), runs * run + np.arange(len(window))

    length = max(1, min(len(window) // BATCHES_A_WINDOW, runs * run // FEWEST_BATCHES))
    each = min(run // length, MOST_BATCHES // runs)
    starts = (training.starts[:, None] + length * np.arange(each)).ravel()
    wander = Wander(starts, training.held_out.repeat(each), length, times)
    batches = features.means(places[:, : each * length].reshape(-1, length))
    normal, now = features.means(held_out[None]), features.means(new[None])

    length = block_length(len(held_out), len(window), level)
    count = min(len(held_out) // length, MOST_BLOCKS)
    shuffled = np.concatenate([held_out[: count * length], new[len(new) % length :]])
    blocks = features.means(shuffled.reshape(-1, length))

    p_values, too_short, stretches = {}, False, wander.stretches(batches["mean"])
    shuffles = Shuffles(len(shuffled) // length, count, level)
    for name in blocks:
        by_luck = shuffles.p_value(_standardised(blocks[name], 1e-20))
        verdict = wander.judge(batches[name], (now[name] - normal[name])[0], stretches)
        p_values[name] = max(by_luck, verdict.p_value)
        too_short |= max(by_luck, verdict.at_face_value) <= level
    return p_values, too_short


class _Features:
    """Numbers for each row, whose means show its kind of change."""

    def __init__(self, rows: np.ndarray, count: int, rounding: float) -> None:
        scores = _standardised(rows[:, :count], rounding)
        self._axes = min(count, MOST_AXES)
        self._coordinates = np.hstack([scores, _whitened(rows[:, count:-1], rounding)])
        # Products and squares have long tails, above all in a series. Damping them keeps a few
        # far rows from raising an alarm, or from hiding a change in all the others.
        lengths = np.square(self._coordinates)
        lengths += 1
        self._damped = np.divide(self._coordinates, np.sqrt(lengths, out=lengths), out=lengths)
        self._spreads = np.arcsinh(np.hstack([abs(scores), _standardised(rows[:, -1:], rounding)]))

    def means(self, groups: np.ndarray) -> dict[str, np.ndarray]:
        """A row of means for each row of indices."""
        damped, shares = self._damped[groups], np.full(groups.shape[1], 1 / groups.shape[1])
        first, second = np.triu_indices(self._axes, 1, damped.shape[2])
        return {
            "mean": shares @ self._coordinates[groups],
            "axes": (damped[:, :, : self._axes].mT @ damped)[:, first, second] / groups.shape[1],
            "variance": shares @ self._spreads[groups],
        }


def _standardised(columns: np.ndarray, rounding: float) -> np.ndarray:
    centred = columns - columns.mean(axis=0)
    variances = np.einsum("ij,ij->j", centred, centred) / len(centred)
    return centred / np.sqrt(np.where(variances > rounding, variances, np.inf))


def _whitened(columns: np.ndarray, rounding: float) -> np.ndarray:
    centred = columns - columns.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    live = variances > max(rounding, 1e-13 * variances.max(initial=0))
    return centred @ (axes[:, live] / np.sqrt(variances[live]))
