"""Passes over the stored values of CSR rows, in float64."""

from typing import NamedTuple

import numpy as np
from gpupca.kernels.simd import add_to, inlined, kernel, load, prefetch, store, width, zeros


class Rows(NamedTuple):
    """The matrix diag(factor)·(stored values − shift·bᵀ), for a vector b that the caller knows."""

    starts: np.ndarray
    columns: np.ndarray  # unsigned, which spares every access a check for negative indices
    values: np.ndarray
    shift: np.ndarray
    factor: np.ndarray


@kernel
def measure(rows: Rows, origin: np.ndarray, offset: np.ndarray, totals: np.ndarray) -> None:
    """By column, over the stored cells that have weight: their count, Σw, Σw·x and Σw·x²."""
    for row in range(len(rows.factor)):
        weight = rows.factor[row] ** 2
        for at in range(rows.starts[row], rows.starts[row + 1]):
            j = rows.columns[at]
            x = (rows.values[at] - origin[j]) - offset[j]
            totals[j, 0] += weight > 0
            totals[j, 1] += weight
            totals[j, 2] += weight * x
            totals[j, 3] += weight * x * x


@kernel
def count_owned(rows: Rows, owned: np.ndarray, ends: np.ndarray) -> int:
    """Turn d + 1 zeros into the count of owned cells before each column. Returns the last."""
    for j in rows.columns:
        ends[np.int64(j) + 1] += owned[j]
    for column in range(1, len(ends)):
        ends[column] += ends[column - 1]
    return ends[-1]


@kernel
def add_pairs(
    rows: Rows,
    owned: np.ndarray,
    ends: np.ndarray,
    cells: np.ndarray,
    matrix: np.ndarray,
    shifted: np.ndarray,
) -> None:
    """Add the `owned` rows of the lower triangle of the unshifted scatter, and Σ w·shift·x.

    Sorting the cells by column first keeps one row of the matrix in the cache at a time. `ends`
    comes from `count_owned`; `cells` has room for each owned cell's row and position, and one.
    """
    starts, columns, values = rows.starts, rows.columns, rows.values
    count = ends[-1]
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            j = columns[at]
            # Cells of other lanes go to one spare slot, as a branch would be unpredictable.
            slot = ends[j] if owned[j] else count
            cells[slot, 0], cells[slot, 1] = row, at
            ends[j] += owned[j]
    for slot in range(count):
        ahead = starts[cells[min(slot + 4, count - 1), 0]]
        prefetch(columns, ahead)
        prefetch(values, ahead)
        row, at = cells[slot, 0], cells[slot, 1]
        x, line = values[at] * rows.factor[row] ** 2, matrix[columns[at]]
        shifted[columns[at]] += x * rows.shift[row]
        for other in range(np.uintp(starts[row]), np.uintp(at + 1)):
            line[columns[other]] += x * values[other]


@inlined
def _score(rows: Rows, row: int, axes: np.ndarray, count: int, scores: np.ndarray, at: int) -> None:
    """One row times `axes`, which is flat, `count` wide, and has bᵀ·axes as its last row."""
    for column in range(0, count, width(axes)):
        total = zeros(axes) - load(axes, len(axes) - count + column) * rows.shift[row]
        for cell in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            line = np.int64(rows.columns[cell]) * count
            total = total + load(axes, line + column) * rows.values[cell]
        store(scores, at + column, total * rows.factor[row])


@kernel
def project_rows(rows: Rows, axes: np.ndarray, scores: np.ndarray) -> None:
    count = scores.shape[1]
    for row in range(len(rows.factor)):
        _score(rows, row, axes, count, scores, row * count)


@kernel
def normal_rows(rows: Rows, axes: np.ndarray, scores: np.ndarray, totals: np.ndarray) -> None:
    """Add the stored values' part of Bᵀ(B·axes), and b's multiplier in the last row."""
    count, lanes = len(scores), width(axes)
    for row in range(len(rows.factor)):
        _score(rows, row, axes, count, scores, 0)
        for column in range(0, count, lanes):
            score = load(scores, column) * rows.factor[row]
            add_to(totals, len(totals) - count + column, score * rows.shift[row])
            for cell in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
                line = np.int64(rows.columns[cell]) * count
                add_to(totals, line + column, score * rows.values[cell])


@kernel
def centre_scatter(matrix: np.ndarray, u: np.ndarray, b: np.ndarray, factor: np.ndarray) -> None:
    """Turn the lower triangle of G into that of diag(factor)·(G − u·bᵀ − b·uᵀ)·diag(factor)."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            matrix[i, j] = (matrix[i, j] - u[i] * b[j] - b[i] * u[j]) * factor[i] * factor[j]
