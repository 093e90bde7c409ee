"""The values of T² and SPE that a new normal row exceeds with a given probability."""

import numpy as np

from gpupca.linalg.distances import gaussian_t2_limit
from gpupca.variants.monitor.subspace import Subspace

# A quantile is read off a sample that has this many values beyond it, and else extrapolated.
TAIL_VALUES = 25
# Axes fitted to noise overstate their variance, most of all on wide data. The F limit takes it on
# trust, so it applies only if new rows show this proportion of it.
REPRODUCED_RATIO = 0.8


def sample_limit(squares: np.ndarray, alpha: float) -> float:
    """The value that a new squared distance, drawn like these, exceeds with probability `alpha`."""
    n = len(squares)
    tail = min(TAIL_VALUES, n // 4)
    expected = alpha * (n + 1)
    if expected >= tail + 1:
        return float(np.quantile(squares, 1 - alpha, method="weibull"))
    # Beyond the sample, distances get an exponential tail, with the error of its rate allowed for.
    largest = np.sqrt(np.partition(squares, n - tail - 1)[n - tail - 1 :])
    excess = (largest - largest[0]).sum()
    return float((largest[0] + excess * (((tail + 1) / expected) ** (1 / tail) - 1)) ** 2)


def control_limits(
    subspace: Subspace, dtype: np.dtype, held_out: np.ndarray, fitted: np.ndarray, alpha: float
) -> tuple[float, float]:
    """The T² and SPE limits, from each training row's pair as a new row and as a fitted one."""
    n, count = len(held_out), subspace.axes.shape[1]
    t2 = sample_limit(held_out[:, 0], alpha)
    if held_out[:, 0].mean() >= REPRODUCED_RATIO * count:
        t2 = max(t2, gaussian_t2_limit(count, n, alpha))
    # The fitted rows and the floor decide only where the model leaves nothing but rounding.
    spe = sample_limit(held_out[:, 1], alpha), sample_limit(fitted[:, 1], alpha)
    return t2, max(*spe, subspace.rounding(dtype))
