"""A device's first products on tensor cores, compared with float64 on the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from gpupca.backends.base import Scatter
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.fused_scatter import fused_scatter
from gpupca.backends.cuda.fused_scores import fused_scores
from gpupca.backends.cuda.gemm import multiply_batches
from gpupca.backends.cuda.scatter import HALF_DEPTH, half_scatter
from gpupca.sources.centred import Centred
from gpupca.sources.dense import DenseSource

HalfMethod = Callable[[Device, Centred, float], Scatter]

OLDEST_CAPABILITY, OLDEST_FUSING = 75, 80
# The ratio of a sum lost for each row in it. The least is assumed even where less is measured,
# because cuBLAS may split a small product into shorter sums than it does a large one.
LEAST_TRUNCATION, WORST_TRUNCATION = 8e-9, 4e-8
HEADROOM = 1.25
SCORE_ERROR = 2e-6
CUBLAS_LACKS_IT = (8, 15)  # ARCH_MISMATCH and NOT_SUPPORTED


@cache
def tensor_core_truncation(device: Device) -> float | None:
    """What `half_scatter` must allow for on this device, or None if it should not run there."""
    if device.capability < OLDEST_CAPABILITY:
        return None
    with _unless_lacking(device):
        measured = HEADROOM * _measure_truncation(device, half_scatter)
        truncation = max(LEAST_TRUNCATION, measured)
        if measured <= WORST_TRUNCATION and _holds(device, half_scatter, truncation):
            return truncation
    return None


@cache
def fuses_scatter(device: Device, truncation: float) -> bool:
    """Whether `fused_scatter` runs on this device, and loses no more than cuBLAS does."""
    return (
        device.capability >= OLDEST_FUSING
        and _measure_truncation(device, fused_scatter) <= truncation
        and _holds(device, fused_scatter, truncation)
    )


@cache
def fuses_scores(device: Device) -> bool:
    """Whether `fused_scores` runs on this device, and keeps its digits on cells of one sign."""
    if device.capability < OLDEST_FUSING:
        return False
    values = np.random.default_rng(0).uniform(1, 2, (40, 500)).astype(np.float32)
    axes, scores = values[:11].T.copy(), np.empty((40, 11), np.float32)
    fused_scores(device, Centred(DenseSource(values)), device.xp.asarray(axes), scores)
    return np.allclose(scores, values.astype(np.float64) @ axes, rtol=SCORE_ERROR, atol=0)


@cache
def multiplies_bytes(device: Device) -> bool:
    """Whether batches of 8-bit products are exact, also past the 24 bits of a float."""
    if device.capability < OLDEST_CAPABILITY:
        return False
    values = np.random.default_rng(0).integers(-128, -96, (16, 2, 2048), np.int8)
    with _unless_lacking(device):
        xp, wide = device.xp, values.astype(np.float64).swapaxes(0, 1)
        columns = xp.asarray(values).swapaxes(0, 1)
        products = xp.empty((2, 16, 16), np.int32)
        multiply_batches(device, columns, columns.swapaxes(1, 2), products)
        return np.array_equal(products.get(), wide @ wide.swapaxes(1, 2))
    return False


@contextmanager
def _unless_lacking(device: Device) -> Iterator[None]:
    """Any other failure may pass, so it is raised, and the next call checks again."""
    try:
        yield
    except device.cublas.CUBLASError as error:
        if error.status not in CUBLAS_LACKS_IT:
            raise


def _scatters(
    device: Device, method: HalfMethod, values: np.ndarray, truncation: float
) -> tuple[Scatter, np.ndarray]:
    data, wide = Centred(DenseSource(values.astype(np.float32))), values.astype(np.float64)
    return method(device, data, truncation), wide.T @ wide


def _measure_truncation(device: Device, method: HalfMethod) -> float:
    """Values that float16 holds exactly get no dither, and with one sign every loss adds up."""
    values = np.random.default_rng(0).uniform(1, 2, (2 * HALF_DEPTH, 64)) * np.geomspace(1, 2, 64)
    scatter, exact = _scatters(device, method, values.astype(np.float16), LEAST_TRUNCATION)
    return float(abs(scatter.matrix.get() / exact - 1).max()) / HALF_DEPTH


def _holds(device: Device, method: HalfMethod, truncation: float) -> bool:
    """The width needs padding, and the outlier and the tiny column each force a new scale."""
    values = np.random.default_rng(0).standard_normal((2 * HALF_DEPTH - 5, 60), np.float32)
    values[7, 3] = 1e6
    values[:, 5] *= 1e-9
    scatter, exact = _scatters(device, method, values, truncation)
    rounding, squares = scatter.rounding, exact.diagonal()
    spread = np.outer(squares, rounding.grain)
    allowed = np.sqrt(np.outer(rounding.bias, rounding.bias)) + 5 * np.sqrt(spread + spread.T)
    within = (abs(scatter.matrix.get() - exact) <= allowed).all()
    return bool(within and np.allclose(scatter.squares, squares, rtol=1e-5, atol=0))
