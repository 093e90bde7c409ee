"""Eigenpairs of the whole centred kernel matrix."""

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import Promise
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.kernel.matrix import KernelMatrix, column_means
from gpupca.variants.kernel.spectrum import NULL_RATIO, Spectrum

# float32 tiles will do if the last eigenvalue is this many times the norm of their rounding.
FLOAT32_HEADROOM = 1e3
FLOAT32_UNDERFLOW = 1e-30
# A function magnifies the rounding of its argument, so float32 needs arguments under this.
FLOAT32_REACH = 50.0


def check_precomputed(backend: Backend, source: Source) -> None:
    """Refuse values that are not finite, and a matrix that a random vector shows to be lopsided."""
    columns, n = measure_columns(backend, source), source.shape[0]
    probe = backend.asarray(np.random.default_rng(0).standard_normal(n))

    def difference(block: Array, rows: slice) -> Array:
        part = probe[rows] @ block
        part[rows] -= block @ probe
        return part

    gaps = backend.to_host(backend.fold(Centred(source), difference, FLOAT64))
    if np.abs(gaps).max() > 1e-3 * np.sqrt(n * (columns.variance + 1e-4 * columns.mean**2).max()):
        raise ValueError("The precomputed kernel is not symmetric. Pass (K + K.T) / 2.")


class _KernelPromise(Promise):
    """A kernel's entries are rounded, which blurs its eigenvalues by a part of the largest."""

    def variance_error(self, values: np.ndarray, top: float) -> np.ndarray:
        return super().variance_error(values, top) + NULL_RATIO / 10 * top


def krylov_pairs(
    matrix: KernelMatrix,
    count: int,
    block: int,
    dtype: np.dtype,
    seed: int,
    patience: float,
    reach: float = 0.0,
) -> Eigenpairs:
    """To the promise for `dtype`. Tiles in float32 give unconverged pairs if they will not do."""
    # Scores inherit an eigenvector's error, and that is far above its eigenvalue's.
    usual = Promise.of(dtype)
    residual = usual.residual_rtol / 100, min(usual.residual_atol, 1e-8)
    promise = _KernelPromise(usual.dtype, usual.deviation_rtol, usual.null_ratio, *residual)

    def resolvable(values: np.ndarray) -> bool:
        noise = (1 + reach) * rounding_norm(matrix, values[0], FLOAT32)
        return bool(values[-1] > FLOAT32_HEADROOM * max(noise, FLOAT32_UNDERFLOW * matrix.order))

    return block_krylov(
        matrix.backend,
        matrix.centred_times,
        matrix.order,
        count,
        promise,
        seed=seed,
        block=block,
        patience=patience,
        top=matrix.row_length,
        resolvable=resolvable if matrix.dtype == FLOAT32 else None,
    )


def dense_pairs(matrix: KernelMatrix, count: int | None) -> Eigenpairs:
    centred = matrix.centred()
    with matrix.backend.dense_work(matrix.order):
        values, vectors = matrix.backend.eigh(centred, count)
    return Eigenpairs(values[:count], vectors[:, :count], steps=1)


def rounding_norm(matrix: KernelMatrix, top: float, dtype: np.dtype) -> float:
    """About the norm of the change that rounding each entry to `dtype` makes."""
    return float(np.finfo(dtype).eps) * (2 * matrix.row_length + top)


def exact_spectrum(
    matrix: KernelMatrix, pairs: Eigenpairs, drop_null: bool, scored: bool, given: np.dtype
) -> Spectrum:
    """`given` is the dtype that the kernel's values had before they reached us."""
    backend = matrix.backend
    centred = pairs.vectors - column_means(backend, pairs.vectors)
    top = max(float(pairs.values[0]), 0.0)
    floor = max(NULL_RATIO * top, 16 * rounding_norm(matrix, top, given), matrix.least_eigenvalue)
    live = pairs.values > floor
    kept = slice(int(live.sum()) if drop_null else None)
    factors = np.where(live, 1 / np.sqrt(np.where(live, pairs.values, 1)), 0)[kept]
    scores = None
    # Krylov reports a negative eigenvalue as zero, so a null direction needs the product too.
    if scored or not live.all():
        images = matrix.centred_times(pairs.vectors)
        scores = backend.to_host(images[:, kept]) * factors
        lowest = float(backend.dots(centred, images, 0).min())
        if lowest < -max(floor, (5e-3 if given == FLOAT32 else 1e-5) * top):
            raise ValueError(
                f"There are significant negative eigenvalues ({lowest:.3g}, beside a largest of "
                f"{top:.3g}): the kernel is not positive semidefinite. Ask for fewer components, "
                "or use another kernel; a matrix of distances is not one."
            )
    return Spectrum(
        np.where(live, pairs.values, 0)[kept],
        backend.to_host(pairs.vectors[:, kept]),
        scores,
        matrix.means,
        backend.to_host(centred[:, kept]) * factors,
        pairs.steps,
        pairs.converged,
        rounding_norm(matrix, 0, FLOAT64) > 1e-6 * top,
    )
