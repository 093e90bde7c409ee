"""The scatter and B·V for a few columns, with vectors that run down the rows.

The other kernels lay their vectors across a row, which so few columns would leave mostly empty.
"""

import numpy as np
from gpupca.kernels.centre import Piece, cell_terms, centred, value_at
from gpupca.kernels.jit import helper, inlined, kernel
from gpupca.kernels.simd import is_zero, load, prefetch, store, width, zeros

HEIGHT = 256  # the rows of a tile, which holds its columns this far apart


@inlined
def _centre_column(
    piece: Piece, values: np.ndarray, at: int, window: tuple[int, int, int], tile: np.ndarray
) -> None:
    top, rows, j = window
    lanes = width(tile)
    whole = rows // lanes * lanes
    for i in range(0, whole, lanes):
        terms = cell_terms(piece, False, top + i, lanes)
        store(tile, j * HEIGHT + i, centred(piece, False, terms, j, values, at + i, lanes))
    if whole < rows:
        terms = cell_terms(piece, False, top + whole, rows - whole)
        vector = centred(piece, False, terms, j, values, at + whole, rows - whole)
        store(tile, j * HEIGHT + whole, vector)


@helper
def _read(piece: Piece, top: int, rows: int, tile: np.ndarray) -> None:
    """Write these rows of B column by column, with zeros to the end of the last vector."""
    values, stride = piece.values, piece.stride
    for j in range(piece.columns):
        if piece.row_major and stride != 1:
            ahead = (top + HEIGHT) * stride + j * HEIGHT
            for i in range(0, HEIGHT, width(values)):
                prefetch(values, ahead + i)
            for i in range(rows):
                tile[np.uintp(j * HEIGHT + i)] = value_at(piece, (top + i) * stride + j, tile)
            _centre_column(piece, tile, j * HEIGHT, (top, rows, j), tile)
        else:
            _centre_column(piece, values, j * stride + top, (top, rows, j), tile)


@kernel
def add_moments(piece: Piece, tile: np.ndarray, totals: np.ndarray) -> None:
    """Add to a float64 vector for each cell of [B, root weights]ᵀB, in its lower triangle."""
    lanes, d = width(tile), piece.columns
    for top in range(0, piece.rows, HEIGHT):
        rows = min(HEIGHT, piece.rows - top)
        if rows < HEIGHT:
            for i in range(0, len(tile), lanes):
                store(tile, i, zeros(tile))
        _read(piece, top, rows, tile)
        for i in range(0, rows, lanes):
            weights = cell_terms(piece, False, top + i, min(lanes, rows - i))[0]
            store(tile, d * HEIGHT + i, weights)
        for j in range(d + 1):
            for k in range(min(j + 1, d)):
                # Two sums, so that each multiply-add need not wait for the one before.
                even = odd = zeros(tile)
                for i in range(0, HEIGHT, 2 * lanes):
                    left, right = j * HEIGHT + i, k * HEIGHT + i
                    even = even + load(tile, left) * load(tile, right)
                    odd = odd + load(tile, left + lanes) * load(tile, right + lanes)
                # Kahan's sum: on repeated rows, a long chain's roundings all lean one way.
                at = 2 * (j * d + k) * lanes
                before, part = load(totals, at), even + odd + load(totals, at + lanes)
                after = before + part
                store(totals, at, after)
                store(totals, at + lanes, part - (after - before))


@kernel
def project_rows(axes: np.ndarray, tile: np.ndarray, piece: Piece, out: np.ndarray) -> bool:
    """Set `out` to B·axes. Returns whether it is finite."""
    lanes, d = width(tile), piece.columns
    poison = zeros(tile)  # stays zero unless it meets a NaN or an infinity
    for top in range(0, piece.rows, HEIGHT):
        rows = min(HEIGHT, piece.rows - top)
        _read(piece, top, rows, tile)
        for k in range(out.shape[1]):
            for i in range(0, rows, lanes):
                total = zeros(tile)
                for j in range(d):
                    total = total + load(tile, j * HEIGHT + i) * axes[np.uintp(j), np.uintp(k)]
                store(tile, d * HEIGHT + i, total)
                poison = poison + total * 0
            for i in range(rows):
                out[np.uintp(top + i), np.uintp(k)] = tile[np.uintp(d * HEIGHT + i)]
    return is_zero(poison)
