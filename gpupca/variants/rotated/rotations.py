"""Varimax (Kaiser, 1958) and promax (Hendrickson and White, 1964), with the settings of R's stats.

Each gives the matrix T for which loadings @ T are the rotated loadings.
"""

from collections.abc import Callable

import numpy as np

from gpupca.linalg.promise import orient

# R stops on this relative gain, which leaves the third digit of the loadings open. So to agree with
# it, the steps must be the same too.
LEAST_GAIN, MOST_STEPS = 1e-5, 1000
PROMAX_POWER = 4
NEGLIGIBLE_LOADING = 1e-12  # over the largest: a feature that only rounding gives a direction


def varimax(loadings: np.ndarray) -> np.ndarray:
    """The orthogonal turn that spreads the squared loadings most, with all features equal."""
    lengths = np.linalg.norm(loadings, axis=1)
    used = lengths > NEGLIGIBLE_LOADING * lengths.max()
    unit, turn, height = loadings[used] / lengths[used, None], np.eye(loadings.shape[1]), 0.0
    for _ in range(MOST_STEPS):
        turned = unit @ turn
        squares = turned * turned
        left, values, right = np.linalg.svd(unit.T @ (turned * (squares - squares.mean(axis=0))))
        turn, before, height = left @ right, height, values.sum()
        if height <= before * (1 + LEAST_GAIN):
            break
    return turn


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
