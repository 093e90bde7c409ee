"""Sample weights, which count as repeats of their rows."""

from typing import Any

import numpy as np

from gpupca.sources.checks import is_a

LARGEST_WEIGHT = 1e280


def on_host(values: Any) -> Any:
    """A torch or CuPy array as one that NumPy can read. Anything else passes through."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16 and no 8-bit floats.
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if narrow else tensor).numpy()
    return values.get() if is_a(values, "cupy", "ndarray") else values


def check_weights(weights: Any, n: int, may_be_zero: bool = False) -> np.ndarray | None:
    """One finite, non-negative float64 for each of `n` rows, on the host. Not to be written to."""
    if weights is None:
        return None
    if np.ma.is_masked(weights):
        raise ValueError("sample_weight has masked cells. Fill them with 0 to leave the rows out.")
    values = np.asarray(on_host(weights))
    if values.dtype.kind in "cSUmM":
        raise ValueError(f"sample_weight must hold real numbers, but its dtype is {values.dtype}.")
    values = values.astype(np.float64, copy=False)
    if values.ndim == 0:
        values = np.full(n, values)
    if values.shape != (n,):
        raise ValueError(
            f"sample_weight has shape {values.shape}, but X has {n} rows: expected shape ({n},)."
        )
    lowest, highest = values.min(), values.max()
    if not (lowest >= 0 and highest < np.inf):
        row = int(np.argmin(np.isfinite(values) & (values >= 0)))
        raise ValueError(
            f"sample_weight must be finite and non-negative, but row {row} has {values[row]}."
        )
    if highest == 0 and not may_be_zero:
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    if highest > LARGEST_WEIGHT:
        raise ValueError(f"sample_weight reaches {highest:g}, too large to sum. Rescale it.")
    return np.ascontiguousarray(values)
