"""The lower triangle of BᵀB from packed panels, summed in float64.

`matrix` is flat, with rows d apart and a panel's rows to spare. Squares on its right edge spill
the zeros of their padding into the next row.
"""

import numpy as np
from gpupca.kernels.centre import Piece, is_solid
from gpupca.kernels.jit import kernel
from gpupca.kernels.panels import DEPTH, Packed, Space, pack
from gpupca.kernels.simd import add_to, address_of, load, load_beside, prefetch, widen, width
from gpupca.kernels.target import CACHE_LINE
from gpupca.kernels.tiles import multiply_panels, multiply_triangle

GROUP = 12  # the panels that stay in the second-level cache while the others stream past


@kernel
def multiply(
    shape: tuple[int, int],
    strip: tuple[int, int],
    coming: tuple[int, int],
    space: Space,
    packed: Packed,
    matrix: np.ndarray,
) -> None:
    """Add packed blocks of this `shape` to a strip of the matrix's rows.

    `coming` is the address of memory to prefetch meanwhile, and the bytes of it for each square.
    """
    lanes, height, padded = width(space.tile), space.height, len(space.scales)
    (rows, d), tile, panels, steps = shape, space.tile, packed.panels, packed.steps
    for first in range(strip[0], strip[1], GROUP * lanes):
        last = min(first + GROUP * lanes, strip[1])
        for top in range(0, rows, height):
            block = top // height * padded
            depth = (min(height, rows - top) * DEPTH + height - 1) // height
            for column in range(0, last, lanes):
                for row in range(max(first, column), last, lanes):
                    for i in range(lanes):
                        for j in range(0, lanes, CACHE_LINE // 8):
                            prefetch(matrix, (row + i) * d + column + j)
                    places = (block + row) * DEPTH, (block + column) * DEPTH
                    if row == column:
                        multiply_triangle(space, panels, places, depth, coming)
                    else:
                        multiply_panels(space, panels, places, depth, coming)
                    coming = coming[0] + coming[1], coming[1]
                    across = load_beside(steps, block + column, load(tile, 0))
                    for i in range(lanes):
                        line = widen(load(tile, i * lanes)) * steps[np.uintp(block + row + i)]
                        add_to(matrix, (row + i) * d + column, line * across)


@kernel
def scatter_rows(
    piece: Piece, corner: tuple[int, int], space: Space, packed: Packed, matrix: np.ndarray
) -> None:
    """Add the piece at `corner` of B to the matrix, one block at a time.

    Given an empty matrix, it packs all the blocks for `multiply`, which spares compiling `pack`.
    """
    if len(matrix) == 0:
        pack(piece, corner, (0, piece.rows), space, packed)
        return
    height, d = space.height, piece.columns
    panels = len(space.scales) // width(space.tile)
    block_bytes = height * d * piece.values.itemsize if is_solid(piece) else 0
    each = 2 * block_bytes // (panels * (panels + 1))
    for top in range(0, piece.rows, height):
        bottom = min(top + height, piece.rows)
        pack(piece, corner, (top, bottom), space, packed)
        coming = address_of(piece.values, bottom * d), each
        multiply((bottom - top, d), (0, d), coming, space, packed, matrix)


@kernel
def mirror(matrix: np.ndarray, first: int, last: int) -> None:
    """Copy these rows of the lower triangle to the upper one."""
    for top in range(first, last, 8):
        bottom = min(top + 8, last)
        for j in range(bottom):
            for i in range(max(top, j + 1), bottom):
                matrix[j, i] = matrix[i, j]
