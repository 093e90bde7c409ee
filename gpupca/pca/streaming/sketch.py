"""Approximate moments of fixed rank, for streams too wide for a d x d matrix.

The stack is cut back to its leading directions whenever it has grown. What is cut is still
counted by column, so means, scales and the total variance stay exact, and no component's
variance is overstated.
"""

from dataclasses import replace

import numpy as np

from gpupca.backends.base import Backend
from gpupca.pca.streaming.moments import Moments

SPARE_RANK = 50  # directions kept beyond the components asked for
GROWTH = 2  # the stack is cut once it is this many times the rank


def truncated(backend: Backend, moments: Moments, rank: int, scale: bool | np.ndarray) -> Moments:
    """With `scale`, directions are ranked in units of each column's scale so far."""
    if moments.height < GROWTH * rank or moments.matrix is not None:
        return moments
    xp, rows = backend.xp, backend.asarray(moments.stack())
    squares = moments.squares(backend)
    units = np.sqrt(np.where(squares > 0, squares, 1)) if scale is True else scale
    ranked = rows if units is False else rows / backend.asarray(units)
    gram = ranked @ ranked.T
    with backend.dense_work(len(gram)):
        _, mixes = backend.eigh(gram)
    kept = backend.to_host(xp.ascontiguousarray(mixes[:, :rank].T) @ rows)
    dropped = np.maximum(squares - np.einsum("ij,ij->j", kept, kept), 0)
    return replace(moments, rows=(kept,), dropped=dropped)
