"""What users pass, as sources. Libraries are recognised among the modules already loaded."""

from typing import Any

import numpy as np

from gpupca.sources.base import Source
from gpupca.sources.dense import DenseSource

__all__ = ["Source", "as_source"]


def as_source(X: Any, *, allow_missing: bool = False) -> Source:
    """Check the container, shape and type of `X`, copying nothing."""
    if type(X) is np.ndarray:
        return DenseSource(X)
    if isinstance(X, Source):
        return X
    if np.ma.is_masked(X):
        raise ValueError("X has masked cells. Fill them, or use ProbabilisticPCA.")
    return DenseSource(np.asarray(X))
