"""PCA by block Krylov passes over the data, for when both sides are too large for a scatter."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.backends.base import FLOAT32, FLOAT64, Array
from gpupca.linalg.centring import Columns
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import MARGIN, Promise
from gpupca.linalg.rounding import TAIL_RTOL
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.direct import REFINE_BELOW
from gpupca.pca.job import Job
from gpupca.pca.selection import select_count

FIRST_COUNT = 32  # where the count is not given, it doubles from here
# The error that rounded products leave in a Ritz value, as a share of the largest.
PRODUCT_ERROR = {FLOAT32: 5e-8, FLOAT64: 1e-15}
TO_THE_LAST_DIGIT = Promise(FLOAT64, 0.0, 0.0, 0.0, 0.0)


def solve_by_krylov(
    job: Job, block: int, patience: float = math.inf, most: int | None = None
) -> Decomposition | None:
    """None if it would take over `patience` more steps, or over `most` components."""
    columns, size = job.columns(), min(job.source.shape)
    open_ended = isinstance(job.selection, float) or job.selection == "parallel"
    count = job.count or (min(size, FIRST_COUNT) if open_ended else size)
    search, start = _Search(job, columns, block, patience), None
    while True:
        with job.backend.dense_work(block):
            pairs = search.leading(count, start)
        if not pairs.converged:
            if patience < math.inf:
                return None
            warnings.warn(
                f"The Krylov solver stopped after {pairs.steps} passes, short of the accuracy "
                "promise: the spectrum is too flat. Use svd_solver='covariance_eigh'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        with job.backend.dense_work(count):
            found = job.finish(columns, pairs)
        if not open_ended or count == size:
            return found
        wanted = select_count(job.backend, job.selection, found, job.seed)
        if wanted < count + isinstance(job.selection, float):
            return found
        count, start = min(size, 2 * count), pairs.vectors
        if most is not None and count > most:
            return None


@dataclass
class _Search:
    job: Job
    columns: Columns
    block: int
    patience: float

    def leading(self, count: int, start: Array | None) -> Eigenpairs:
        """Float32 products where they are enough, then float64, then float64 with deflation."""
        if self.job.suits_float32(self.columns):
            pairs = self._krylov(FLOAT32, count, start)
            total = self.columns.scaled_variance.sum() * (self.columns.weight - 1)
            tail_holds = TAIL_RTOL * (total - pairs.values.sum()) > 2e-7 * total
            if not pairs.converged or (self._resolved(pairs, FLOAT32) and tail_holds):
                return pairs
            start = pairs.vectors
        return self._deflated(self._krylov(FLOAT64, count, start))

    def _resolved(self, pairs: Eigenpairs, dtype: np.dtype, top: float = 0.0) -> bool:
        allowed = self.job.promise.variance_error(pairs.values[-1:], max(top, pairs.values[0]))
        return bool(PRODUCT_ERROR[dtype] * pairs.values[0] <= MARGIN * allowed[0])

    def _deflated(self, pairs: Eigenpairs) -> Eigenpairs:
        """Lock the large pairs and search beside them, where rounding is smaller in proportion."""
        xp, top = self.job.backend.xp, float(pairs.values[0])
        values, locked = pairs.values[:0], pairs.vectors[:, :0]
        while pairs.converged and not self._resolved(pairs, FLOAT64, top):
            count = int((pairs.values > REFINE_BELOW * pairs.values[0]).sum())
            large = self._krylov(FLOAT64, count, pairs.vectors, locked, promise=TO_THE_LAST_DIGIT)
            values = np.concatenate([values, large.values])
            locked = xp.concatenate([locked, large.vectors], axis=1)
            rest = pairs.vectors[:, count:]
            pairs = self._krylov(FLOAT64, rest.shape[1], rest, locked, top=top)
        return replace(
            pairs,
            values=np.minimum.accumulate(np.concatenate([values, pairs.values])),
            vectors=xp.concatenate([locked, pairs.vectors], axis=1),
        )

    def _krylov(
        self,
        dtype: np.dtype,
        count: int,
        start: Array | None,
        locked: Array | None = None,
        top: float = 0.0,
        promise: Promise | None = None,
    ) -> Eigenpairs:
        job, backend = self.job, self.job.backend
        data, implicit = job.tall_view(self.columns), job.implicit(self.columns)

        def apply(vectors: Array) -> Array:
            job.note(dtype.name)
            vectors = backend.xp.ascontiguousarray(vectors, dtype=dtype)
            return backend.normal_product(data, vectors, implicit=implicit)

        return block_krylov(
            backend,
            apply,
            data.shape[1],
            count,
            promise or job.promise,
            start=start,
            seed=job.seed,
            block=max(self.block, count // 4),
            patience=self.patience,
            locked=locked,
            top=top,
        )
