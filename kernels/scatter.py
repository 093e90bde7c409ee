"""The lower triangle of BᵀB from packed panels, summed in float64.

`matrix` is flat, with rows d apart and a panel's rows to spare. Squares on its right edge spill
the zeros of their padding into the next row.
"""

import numpy as np
from gpupca.kernels.centre import CACHE_LINE, Piece, fetch_part, window_at
from gpupca.kernels.panels import DEPTH, Packed, Space, block_rows, pack
from gpupca.kernels.simd import add_to, kernel, load, load_beside, prefetch, widen, width
from gpupca.kernels.tiles import multiply_panels

GROUP = 12  # the panels that stay in the second-level cache while the others stream past


@kernel
def multiply(
    piece: Piece,
    coming: tuple[int, ...],
    shape: tuple[int, int],
    strip: tuple[int, int],
    space: Space,
    packed: Packed,
    matrix: np.ndarray,
) -> None:
    """Add packed blocks of this `shape` to a strip of the matrix's rows; prefetch `coming`."""
    lanes, height, padded = width(space.tile), block_rows(space), space.totals.shape[1]
    (rows, d), tile, panels, steps = shape, space.tile, packed.panels, packed.steps
    squares, done = padded // lanes * (padded // lanes + 1) // 2, 0
    for first in range(strip[0], strip[1], GROUP * lanes):
        last = min(first + GROUP * lanes, strip[1])
        for top in range(0, rows, height):
            block = top // height * padded
            depth = (min(height, rows - top) * DEPTH + height - 1) // height
            for column in range(0, last, lanes):
                for row in range(max(first, column), last, lanes):
                    fetch_part(piece, coming, done, squares)
                    done += 1
                    for i in range(row, row + lanes):
                        for j in range(column, column + lanes + 1, CACHE_LINE // 8):
                            prefetch(matrix, i * d + j)
                    left, right = block + row, block + column
                    multiply_panels(tile, 0, panels, left * DEPTH, panels, right * DEPTH, depth)
                    for i in range(lanes):
                        line = widen(load(tile, i * lanes))
                        line = line * steps[left + i] * load_beside(steps, right, line)
                        add_to(matrix, (row + i) * d + column, line)


@kernel
def scatter_rows(
    piece: Piece, first_row: int, space: Space, packed: Packed, matrix: np.ndarray
) -> None:
    """Add a whole piece to the matrix, one block at a time."""
    height, columns = block_rows(space), (np.int64(0), piece.columns)
    for top in range(0, piece.rows, height):
        bottom = min(top + height, piece.rows)
        pack(piece, (first_row, columns[0]), (top, bottom), space, packed)
        coming = window_at(piece, bottom, height, columns[0], piece.columns)
        multiply(piece, coming, (bottom - top, piece.columns), columns, space, packed, matrix)


@kernel
def mirror(matrix: np.ndarray, first: int, last: int) -> None:
    """Copy these rows of the lower triangle to the upper one."""
    for top in range(first, last, 8):
        bottom = min(top + 8, last)
        for j in range(bottom):
            for i in range(max(top, j + 1), bottom):
                matrix[j, i] = matrix[i, j]
