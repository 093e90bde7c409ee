"""A fitted model's row-by-row result, apart from where and when it is computed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca.backends.base import Backend
from gpupca.backends.work import Cost
from gpupca.sources.base import Source


class RowJob(NamedTuple):
    """The functions are partials or bound methods, which a lazy result can copy as they stand."""

    action: str  # for the progress bar
    shape: tuple[int, ...]  # of one row's result
    dtype: np.dtype
    cost: Cost
    fill: Callable[[Backend, Source, Any], object]  # sets its last argument, or raises
    # The result of a few raw host rows with no set-up, or None if `fill` must take over.
    few: Callable[[np.ndarray], np.ndarray | None] | None = None
    # If the result is X @ matrix plus a constant, gives the matrix, for gradients.
    slope: Callable[[], np.ndarray] | None = None
    few_cells: int = 1 << 15  # beyond these, read or written, a pass is quicker than `few`
    few_may_be_sparse: bool = False
    accepts_missing: bool = False  # set by the estimator
