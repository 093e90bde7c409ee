"""PCA by block Krylov passes over the data, for when both sides are too large for a scatter."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.backends.base import FLOAT32, FLOAT64, Array
from gpupca.linalg.centring import Columns
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import EXTRA, FLOAT32_NOISE, FLOAT64_NOISE, block_krylov
from gpupca.linalg.precision import RANKS, settle
from gpupca.linalg.promise import MARGIN, Promise
from gpupca.linalg.rounding import TAIL_RTOL
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.direct import REFINE_BELOW
from gpupca.pca.job import Job

FIRST_COUNT = 32  # where the count is not given, it grows from here
# The error that rounded products leave in a Ritz pair, relative to the largest value. That of
# 16-bit products is only a place to stop, as their result is always checked in float32.
NOISE = {
    "int16": 2e-6,
    "float16": 2e-6,
    "float32": FLOAT32_NOISE,
    "split": 2e-9,
    "float64": FLOAT64_NOISE,
}
TRACE_NOISES = 4  # the error in the sum of the values found, relative to the total
VISIBLE = 10  # times the noise: a smaller value may have been missed altogether
TO_THE_LAST_DIGIT = Promise(FLOAT64, 0.0, 0.0, 0.0, 0.0)


def solve_by_krylov(
    job: Job,
    block: int,
    patience: float = math.inf,
    most: float = math.inf,
    arithmetic: str = "float32",
) -> Decomposition | None:
    """None if it would take over `patience` more steps, or over `most` components.

    It begins in `arithmetic`, or in float64 where the data's range or type rules that out.
    """
    columns, size = job.columns(), min(job.source.shape)
    search = _Search(job, columns, block, arithmetic, patience)
    count = job.count or (min(size, FIRST_COUNT) if search.open_ended else size)
    while True:
        with job.backend.dense_work(block):
            pairs = search.leading(count)
        if not pairs.converged:
            if patience < math.inf:
                return None
            warnings.warn(
                f"The Krylov solver stopped after {pairs.steps} passes, short of the accuracy "
                "promise. Use svd_solver='covariance_eigh'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        least = search.needed(pairs.values) if search.open_ended else 0
        if least <= len(pairs.values) or len(pairs.values) == size:
            with job.backend.dense_work(len(pairs.values)):
                return job.finish(columns, pairs)
        if least > most:
            return None
        # The next search begins with all of these vectors, so its steps take longer.
        search.patience = patience * min(1.0, block / (count + EXTRA))
        count = int(min(size, most, max(2 * count, 1.25 * least)))


@dataclass
class _Search:
    job: Job
    columns: Columns
    block: int
    arithmetic: str
    patience: float
    latest: Eigenpairs | None = None  # every search begins where the one before it ended
    seen: int = 0  # its count, if all of its values stood out from the rounding

    @property
    def open_ended(self) -> bool:
        return isinstance(self.job.selection, float) or self.job.selection == "parallel"

    def needed(self, values: np.ndarray) -> int:
        """The least count of pairs that can settle an open count, going by the leading `values`."""
        job, values = self.job, np.maximum(values, 0)
        count = job.select(job.spectrum(self.columns, values))
        if not isinstance(job.selection, float):
            return count + 1  # the one that fails the test
        if count <= len(values):
            return count
        # No later component explains more than the last one found.
        missing, size = job.selection * self._squares.sum() - values.sum(), min(job.source.shape)
        return min(size, count + int(missing / max(values[-1], missing / size, 1e-300)))

    def leading(self, count: int) -> Eigenpairs:
        job, names = self.job, {"float64"}
        if job.suits_float32(self.columns):
            exact = job.backend.exact_arithmetic(job.tall_view(self.columns), count + EXTRA)
            names |= {self.arithmetic, "float32", exact}
        elif job.promise.dtype == FLOAT32 and job.implicit(self.columns):
            names.add("float32")  # for the basis alone, as sparse products are in float64
        names = {name for name in names if RANKS[name] >= RANKS[self.arithmetic]}
        pairs = settle({name: RANKS[name] for name in names}, lambda one: self._attempt(one, count))
        assert pairs is not None
        return pairs

    def _attempt(self, arithmetic: str, count: int) -> Eigenpairs | None:
        rounded = RANKS[arithmetic] < RANKS["float32"]
        if rounded and self._rounded_product is None:
            return None
        start = None if self.latest is None else self.latest.tracked
        resumed = self.seen == count
        needed = self.needed if self.open_ended else None
        pairs = self.latest = self._krylov(arithmetic, count, start, resumed=resumed, needed=needed)
        self.seen = count * (pairs.values[-1] > VISIBLE * NOISE[arithmetic] * pairs.values[0])
        if not pairs.converged:
            return pairs
        if arithmetic == "float64":
            return self._deflated(pairs)
        total = self._squares.sum()
        tail_holds = (
            TAIL_RTOL * (total - pairs.values.sum()) > TRACE_NOISES * NOISE[arithmetic] * total
        )
        return pairs if pairs.resolved and tail_holds and not rounded else None

    @property
    def _squares(self) -> np.ndarray:
        return self.columns.scaled_variance * (self.columns.weight - 1)

    @cached_property
    def _rounded_product(self) -> Callable[[Array], Array] | None:
        job = self.job
        product = job.backend.rounded_normal_product(job.tall_view(self.columns), self._squares)
        job.passes += product is not None
        return product

    def _deflated(self, pairs: Eigenpairs) -> Eigenpairs:
        """Lock the large pairs and search beside them, where rounding is smaller in proportion."""
        xp, top = self.job.backend.xp, float(pairs.values[0])
        values, locked = pairs.values[:0], pairs.vectors[:, :0]
        while pairs.converged and FLOAT64_NOISE * pairs.values[0] > MARGIN * float(
            self.job.promise.variance_error(pairs.values[-1:], top)[0]
        ):
            count = int((pairs.values > REFINE_BELOW * pairs.values[0]).sum())
            large = self._krylov("float64", count, pairs.vectors, locked, promise=TO_THE_LAST_DIGIT)
            values = np.concatenate([values, large.values])
            locked = xp.concatenate([locked, large.vectors], axis=1)
            rest = pairs.vectors[:, count:]
            pairs = self._krylov("float64", rest.shape[1], rest, locked, top=top)
        if not len(values):
            return pairs
        return replace(
            pairs,
            values=np.minimum.accumulate(np.concatenate([values, pairs.values])),
            vectors=xp.concatenate([locked, pairs.vectors], axis=1),
        )

    def _krylov(
        self,
        arithmetic: str,
        count: int,
        start: Array | None,
        locked: Array | None = None,
        *,
        top: float = 0.0,
        promise: Promise | None = None,
        resumed: bool = False,
        needed: Callable[[np.ndarray], int] | None = None,
    ) -> Eigenpairs:
        job, backend = self.job, self.job.backend
        data, implicit = job.tall_view(self.columns), job.implicit(self.columns)

        def apply(vectors: Array) -> Array:
            job.note(arithmetic)
            if RANKS[arithmetic] < RANKS["float32"] and self._rounded_product is not None:
                return self._rounded_product(vectors)
            if arithmetic == "split":
                return backend.exact_normal_product(data, vectors)
            vectors = backend.xp.ascontiguousarray(
                vectors, dtype=FLOAT64 if implicit else arithmetic
            )
            return backend.normal_product(data, vectors, implicit=implicit)

        return block_krylov(
            backend,
            apply,
            data.shape[1],
            count,
            promise or job.promise,
            start=start,
            resumed=resumed,
            needed=needed,
            seed=job.seed,
            block=max(self.block, count // 8),
            patience=self.patience,
            locked=locked,
            top=top,
            noise=NOISE[arithmetic],
        )
