"""Varimax (Kaiser, 1958) and promax (Hendrickson and White, 1964), as R's stats defines them.

Each gives the matrix T for which loadings @ T are the rotated loadings.
"""

import warnings
from collections.abc import Callable
from math import cos, sin

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.linalg.promise import orient

# R's default gain of 1e-5 leaves the third digit of the loadings open.
LEAST_GAIN, LEAST_STEP, LEAST_ANGLE, MOST_STEPS = 1e-14, 1e-10, 1e-5, 10_000
PROMAX_POWER = 4
NEGLIGIBLE_LOADING = 1e-12  # over the largest: a feature that only rounding gives a direction


def varimax(loadings: np.ndarray) -> np.ndarray:
    """The orthogonal turn that spreads the squared loadings most, with all features equal."""
    lengths = np.linalg.norm(loadings, axis=1)
    used = lengths > NEGLIGIBLE_LOADING * lengths.max()
    unit, turn = loadings[used] / lengths[used, None], np.eye(loadings.shape[1])
    height, step = 0.0, np.inf
    for _ in range(MOST_STEPS):
        turned = unit @ turn
        squares = turned * turned
        left, values, right = np.linalg.svd(unit.T @ (turned * (squares - squares.mean(axis=0))))
        before, step = step, np.abs(left @ right - turn).max()
        # The last digits settle after rounding has hidden the gain.
        if values.sum() > height * (1 + LEAST_GAIN) or LEAST_STEP < step < min(before, LEAST_ANGLE):
            turn, height = left @ right, values.sum()
            continue
        # That step stalls at a minimum too, and on few features it can swing across the maximum.
        pair, angle = _best_plane(turned)
        if abs(angle) < LEAST_ANGLE:
            return turn
        turn[:, pair] = turn[:, pair] @ [[cos(angle), -sin(angle)], [sin(angle), cos(angle)]]
        height = 0.0
    warnings.warn(
        f"Varimax was still turning after {MOST_STEPS:,} steps, as it does among components that "
        "are mostly noise. Lower n_components.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return turn


def _best_plane(unit: np.ndarray) -> tuple[list[int], float]:
    """The two columns whose turning gains most, and Kaiser's angle for them."""
    squares, products, d = unit * unit, unit.T @ unit, len(unit)
    cubic, quartic = (squares * unit).T @ unit, squares.T @ squares
    gaps = products.diagonal()[:, None] - products.diagonal()
    sine = 4 * (cubic - cubic.T - gaps * products / d)
    cosine = quartic.diagonal()[:, None] + quartic.diagonal() - 6 * quartic
    cosine -= (gaps**2 - 4 * products**2) / d
    gains = np.triu(np.hypot(sine, cosine) - cosine, 1)
    first, second = np.unravel_index(gains.argmax(), gains.shape)
    angle = np.arctan2(sine[first, second], cosine[first, second]) / 4
    return [int(first), int(second)], float(angle) * (gains.max() > d * LEAST_GAIN)


def promax(loadings: np.ndarray) -> np.ndarray:
    """Varimax, then the oblique turn towards a power of its loadings, in which small ones fade."""
    turn = varimax(loadings)
    turned = loadings @ turn
    # Scaling a column changes nothing in the end, and keeps its power in range.
    peaks = np.abs(turned).max(axis=0)
    scaled = turned / peaks
    target = scaled * np.abs(scaled) ** (PROMAX_POWER - 1)
    turn = turn @ (np.linalg.lstsq(scaled, target)[0] / peaks[:, None])
    return turn * np.linalg.norm(np.linalg.inv(turn), axis=1)  # for scores of variance 1


ROTATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"varimax": varimax, "promax": promax}


def rotation_matrix(loadings: np.ndarray, live: np.ndarray, name: str) -> np.ndarray:
    """With the results by decreasing variance, under the sign rule. Null components stay put."""
    matrix, columns = np.eye(len(live)), np.flatnonzero(live)
    if len(columns) > 1:
        part = loadings[:, columns] / np.abs(loadings).max()
        turn = ROTATIONS[name](part)
        turned = part @ turn
        order = np.argsort(-np.linalg.norm(turned, axis=0), kind="stable")
        matrix[np.ix_(columns, columns)] = (turn * orient(turned.T))[:, order]
    return matrix
