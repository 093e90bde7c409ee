"""A pass's report of its rounding, and products whose sums are short enough to report on."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

# The most terms that one sum of a scatter may hold, by the bytes of its type.
CHAINS = {4: 256, 8: 512}
# Float64 adds up the chains, and takes one more step for about this many rows.
ROWS_A_STEP = 1 << 14


@dataclass(frozen=True)
class Rounding:
    """How far a computed scatter BᵀB may lie from the exact one.

    Along a unit vector v with v·BᵀB·v = λ, the error is at most about `relative`·λ plus
    Σ v²·`bias`, plus a random part with standard deviation 2·sqrt(λ·Σ v²·`grain`). Errors
    that columns share add |`shared`[0]·v|² to the first sum, and |`shared`[1]·v|² to the second.
    """

    relative: float
    bias: np.ndarray  # by column: accumulated rounding, and the summed variance of the dither
    grain: np.ndarray  # by column: the largest variance that dithering gave one cell
    shared: np.ndarray | None = None

    def most(self) -> np.ndarray:
        """The most that shared errors add to the two sums, over all directions together."""
        return np.zeros(2) if self.shared is None else np.square(self.shared).sum(axis=(1, 2))


def float_rounding(
    squares: np.ndarray, rows: int, dtype: np.dtype, chain: int | None = None
) -> Rounding:
    """The error of sums of up to `chain` products in `dtype`, whatever their order.

    Each addition loses at most half an eps of the sum so far, and on columns with few distinct
    values the losses all lean one way. That bounds every entry. Along a vector, the entries' errors
    are taken to add up only where they follow the scatter itself, or belong to copies of a column.
    The default chain is that of `chained_gram`.
    """
    eps, tiny = _limits(dtype)
    terms = min(rows, chain or CHAINS[np.dtype(dtype).itemsize]) + 4  # centring rounds cells too
    worst = (terms * eps + rows / ROWS_A_STEP * 2.0**-52) / 2
    bias = worst * squares * _twins(squares) + rows * tiny
    return Rounding(worst, bias, np.zeros(squares.shape))


@cache
def _limits(dtype: np.dtype) -> tuple[float, float]:
    info = np.finfo(dtype)
    return float(info.eps), float(info.tiny)


def _twins(squares: np.ndarray) -> np.ndarray:
    """For each column, how many may round just as it does, so that their errors add up."""
    digits = np.frexp(squares)[0]
    ordered = digits.copy()
    ordered.sort()
    return ordered.searchsorted(digits, "right") - ordered.searchsorted(digits)


def chained_gram(xp: Any, block: Any) -> Any:
    """blockᵀ·block, with no sum longer than `float_rounding` allows, however BLAS orders it."""
    (rows, width), chain = block.shape, CHAINS[block.itemsize]
    whole = (rows - 1) // chain * chain
    # Unlike `@`, `dot` lets other threads run while it makes a small result.
    total = xp.dot(block[whole:].T, block[whole:]).astype(np.float64, copy=False)
    step = chain * max(1, 2 * rows // width)  # so that the products are no larger than two blocks
    for start in range(0, whole, step):
        part = block[start : min(whole, start + step)]
        if len(part) == chain:
            total += xp.dot(part.T, part)
        else:
            stack = part.reshape(-1, chain, width)
            total += xp.matmul(stack.transpose(0, 2, 1), stack).sum(axis=0, dtype=np.float64)
    return total
