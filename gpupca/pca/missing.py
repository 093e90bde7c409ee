"""PCA in which a missing cell counts as its column's mean. The passes fill cells as they centre."""

import copy
from dataclasses import replace

import numpy as np

from gpupca.backends.base import Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.promise import orient
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.selection import Selection
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred


def filled(source: Source, fill: np.ndarray) -> Source:
    twin = copy.copy(source)
    twin.fill = fill
    return twin


def observed_means(
    backend: Backend, source: Source, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each column's mean over its observed cells, or else 0; whether it has any; the passes."""
    d, roots = source.shape[1], None if weights is None else np.sqrt(weights)
    mean = np.zeros(d)
    # Values narrower than float64 sum exactly enough. Others need a second pass about the first
    # mean, or a constant column would seem to vary.
    passes = 1 if source.dtype.itemsize <= 4 and weights is None else 2
    for _ in range(passes):
        observed, sums = backend.observed_sums(Centred(source, mean, root_weights=roots))
        if not np.isfinite(sums).all():
            refuse_non_finite(backend, filled(source, np.zeros(d)))
            raise ValueError("X has values too large to sum. Divide it by a constant first.")
        mean = mean + sums / np.where(observed > 0, observed, 1)
    if not observed.any():
        raise ValueError("Every cell of X is missing. Pass data with some observed values.")
    return mean, observed > 0, passes


def within_observed(selection: Selection, rows: int, observed: np.ndarray) -> Selection:
    """`selection`, for data whose empty columns can take no part in any component."""
    count = int(observed.sum())
    if isinstance(selection, int) and selection > count:
        raise ValueError(
            f"n_components={selection} must be at most {count}, the count of columns with an "
            "observed value."
        )
    return count if selection is None and count < min(rows, len(observed)) else selection


def without_empty_columns(found: Decomposition, observed: np.ndarray) -> Decomposition:
    """Only rounding, and null directions, give weight to a column that is all zero."""
    if observed.all() or not len(found.variances):
        return found
    components = found.components * observed
    if np.abs(found.components[:, ~observed]).max() > np.finfo(found.dtype).eps ** 0.5 / 100:
        backend = CpuBackend()
        with backend.activate():
            components[:, observed] = orthonormalise(backend, components[:, observed].T).T
        orient(components)
    return replace(found, components=components + 0.0)  # −0 prints as a loading
