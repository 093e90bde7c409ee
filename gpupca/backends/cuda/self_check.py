"""A device's first float16 scatters, compared with float64 on the host."""

from functools import cache

import numpy as np

from gpupca.backends.base import Scatter
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.scatter import HALF_DEPTH, HalfScatter
from gpupca.sources.centred import Centred
from gpupca.sources.dense import DenseSource

OLDEST_CAPABILITY = 75
# The share of a sum lost for each row in it. The least is assumed even where less is measured,
# because cuBLAS may split a small product into shorter sums than it does a large one.
LEAST_TRUNCATION, WORST_TRUNCATION = 8e-9, 4e-8
HEADROOM = 1.25
CUBLAS_LACKS_IT = (8, 15)  # ARCH_MISMATCH and NOT_SUPPORTED


@cache
def tensor_core_truncation(device: Device) -> float | None:
    """What `HalfScatter` must allow for on this device, or None if it should not run there."""
    if device.capability < OLDEST_CAPABILITY:
        return None
    try:
        measured = HEADROOM * _measure_truncation(device)
        truncation = max(LEAST_TRUNCATION, measured)
        return truncation if measured <= WORST_TRUNCATION and _holds(device, truncation) else None
    except device.cublas.CUBLASError as error:
        # Any other failure may pass, so it is raised, and the next call checks again.
        if error.status not in CUBLAS_LACKS_IT:
            raise
        return None


def _scatters(device: Device, values: np.ndarray, truncation: float) -> tuple[Scatter, np.ndarray]:
    data, wide = Centred(DenseSource(values.astype(np.float32))), values.astype(np.float64)
    return HalfScatter(device, data, truncation).run(), wide.T @ wide


def _measure_truncation(device: Device) -> float:
    """Values that float16 holds exactly get no dither, and with one sign every loss adds up."""
    values = np.random.default_rng(0).uniform(1, 2, (2 * HALF_DEPTH, 64)) * np.geomspace(1, 2, 64)
    scatter, exact = _scatters(device, values.astype(np.float16), LEAST_TRUNCATION)
    return float(abs(scatter.matrix.get() / exact - 1).max()) / HALF_DEPTH


def _holds(device: Device, truncation: float) -> bool:
    """The width needs padding, and the outlier and the tiny column each force a new scale."""
    values = np.random.default_rng(0).standard_normal((2 * HALF_DEPTH - 5, 61), np.float32)
    values[7, 3] = 1e6
    values[:, 5] *= 1e-9
    scatter, exact = _scatters(device, values, truncation)
    rounding, squares = scatter.rounding, exact.diagonal()
    spread = np.outer(squares, rounding.grain)
    allowed = np.sqrt(np.outer(rounding.bias, rounding.bias)) + 5 * np.sqrt(spread + spread.T)
    within = (abs(scatter.matrix.get() - exact) <= allowed).all()
    return bool(within and np.allclose(scatter.squares, squares, rtol=1e-5, atol=0))
