"""Each member's rows times its own small matrix, in float64."""

import numpy as np
from gpupca.kernels.jit import Strided, kernel
from gpupca.kernels.lockstep import LANES, get, put, read, write


@kernel
def multiply(
    values: Strided,
    before: Strided,
    matrices: Strided,
    after: Strided,
    out: Strided,
    space: np.ndarray,
) -> None:
    """out = (values − before) @ matrices + after. `space` has (d + 1)·(k + 2) vectors."""
    (members, n, d), k = values.shape, out.shape[2]
    constants, shifts, row = d * k, d * k + k, d * k + k + d
    for first in range(0, members, LANES):
        for c in range(k):
            put(space, constants + c, read(after, first, 0, c))
            for j in range(d):
                put(space, c * d + j, read(matrices, first, j, c))
        for j in range(d):
            put(space, shifts + j, read(before, first, 0, j))
        for i in range(n):
            for j in range(d):
                put(space, row + j, read(values, first, i, j) - get(space, shifts + j))
            for c in range(k):
                total = get(space, constants + c)
                for j in range(d):
                    total = total + get(space, row + j) * get(space, c * d + j)
                write(out, first, i, c, total)
