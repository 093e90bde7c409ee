"""What both sparse solvers return, and what follows from loadings that are not orthogonal."""

from dataclasses import dataclass

import numpy as np

from gpupca.linalg.promise import orient
from gpupca.linalg.scatter_operator import ScatterOperator


@dataclass(frozen=True)
class SparseFit:
    loadings: np.ndarray  # k x d, of any length
    errors: list[float]  # the objective after each iteration
    converged: bool


def unit_rows(loadings: np.ndarray) -> np.ndarray:
    """Rows of length 1 under the sign rule. Zero rows stay zero."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    components = loadings / np.where(lengths > 0, lengths, 1)
    orient(components)
    return components + 0.0  # −0 prints as a loading


def added_squares(scatter: ScatterOperator, components: np.ndarray) -> np.ndarray:
    """The sum of squares of each component's projections that earlier ones do not predict.

    This is the adjusted variance of Zou, Hastie and Tibshirani (2006): the pivots of a Cholesky
    factorisation, which here passes over components that depend on earlier ones.
    """
    gram = scatter.apply(components) @ components.T
    factor, squares = np.zeros_like(gram), np.zeros(len(gram))
    for j in range(len(gram)):
        left = gram[j] - factor[:j, j] @ factor[:j]
        if left[j] > 1e-12 * abs(gram[j, j]):
            squares[j], factor[j] = left[j], left / np.sqrt(left[j])
    return squares


def ridge_axes(components: np.ndarray, ridge: float) -> np.ndarray:
    """The d x k matrix that takes centred rows to their ridge scores."""
    components = components.astype(np.float64)
    gram = components @ components.T + ridge * np.eye(len(components))
    return components.T @ np.linalg.pinv(gram, hermitian=True)
