"""Passes over the stored values of CSR rows, in float64."""

from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.jit import Strided, inlined, kernel
from gpupca.kernels.simd import add_to, load, prefetch, store, width, zeros

AHEAD = 24  # cells, whose lines are prefetched


class Rows(NamedTuple):
    """The matrix diag(factor)·(stored values − shift·bᵀ), for a vector b that the caller knows."""

    starts: np.ndarray
    columns: np.ndarray  # unsigned, which spares every access a check for negative indices
    values: np.ndarray  # float32 or float64
    shift: np.ndarray
    factor: np.ndarray


@inlined
def _cells(rows: Rows, row: int) -> Any:
    return range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1]))


@inlined
def _line(rows: Rows, cell: Any, count: int) -> Any:
    """Where a cell's column begins, in a flat array with `count` numbers for each."""
    return np.int64(rows.columns[cell]) * count


@inlined
def _line_ahead(rows: Rows, cell: int, count: int) -> int:
    return _line(rows, min(cell + np.uintp(AHEAD), np.uintp(len(rows.columns) - 1)), count)


@inlined
def _measure(totals: np.ndarray, j: int, weight: float, x: float) -> None:
    totals[j, 0] += weight > 0
    totals[j, 1] += weight
    totals[j, 2] += weight * x
    totals[j, 3] += weight * x * x


@kernel
def measure(rows: Rows, origin: np.ndarray, offset: np.ndarray, totals: np.ndarray) -> None:
    """By column, over the stored cells that have weight: their count, Σw, Σw·x and Σw·x²."""
    for row in range(len(rows.factor)):
        weight = rows.factor[row] * rows.factor[row]
        for at in _cells(rows, row):
            j = rows.columns[at]
            _measure(totals, j, weight, (rows.values[at] - origin[j]) - offset[j])


@kernel
def measure_rows(
    rows: Rows, origin: np.ndarray, offset: np.ndarray, roots: np.ndarray, totals: np.ndarray
) -> None:
    """The same by row, where the rows are features and `roots` the columns' root weights."""
    for j in range(len(rows.factor)):
        for at in _cells(rows, j):
            root = roots[rows.columns[at]]
            _measure(totals, j, root * root, (rows.values[at] - origin[j]) - offset[j])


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
            # Cells of other threads go to one spare slot, as a branch would be unpredictable.
            slot = ends[j] if owned[j] else count
            cells[slot, 0], cells[slot, 1] = row, at
            ends[j] += owned[j]
    for slot in range(count):
        ahead = starts[cells[min(slot + 4, count - 1), 0]]
        prefetch(columns, ahead)
        prefetch(values, ahead)
        row, at = cells[slot, 0], cells[slot, 1]
        x, line = values[at] * (rows.factor[row] * rows.factor[row]), matrix[columns[at]]
        shifted[columns[at]] += x * rows.shift[row]
        for other in range(np.uintp(starts[row]), np.uintp(at + 1)):
            line[columns[other]] += x * values[other]


@inlined
def _score(rows: Rows, row: int, axes: np.ndarray, scores: np.ndarray) -> None:
    """One row times `axes`, which is flat, as wide as `scores`, and ends in the row bᵀ·axes."""
    count, cells = len(scores), _cells(rows, row)
    last = len(axes) - count
    if count < width(axes):
        for column in range(count):
            score = -axes[last + column] * rows.shift[row]
            for cell in cells:
                score += axes[np.uintp(_line(rows, cell, count) + column)] * rows.values[cell]
            scores[column] = score * rows.factor[row]
        return
    for column in range(0, count, width(axes)):
        total = zeros(axes) - load(axes, last + column) * rows.shift[row]
        for cell in cells:
            prefetch(axes, _line_ahead(rows, cell, count) + column)
            total = total + load(axes, _line(rows, cell, count) + column) * rows.values[cell]
        store(scores, column, total * rows.factor[row])


@inlined
def _spread(rows: Rows, row: int, scores: np.ndarray, totals: np.ndarray) -> None:
    """Add the row's stored values times `scores`, and b's multiplier in the last row."""
    count, cells = len(scores), _cells(rows, row)
    last = len(totals) - count
    if count < width(scores):
        for column in range(count):
            one = scores[column] * rows.factor[row]
            totals[last + column] += one * rows.shift[row]
            for cell in cells:
                totals[np.uintp(_line(rows, cell, count) + column)] += one * rows.values[cell]
        return
    for column in range(0, count, width(scores)):
        score = load(scores, column) * rows.factor[row]
        add_to(totals, last + column, score * rows.shift[row])
        for cell in cells:
            prefetch(totals, _line_ahead(rows, cell, count) + column)
            add_to(totals, _line(rows, cell, count) + column, score * rows.values[cell])


@kernel
def project_rows(rows: Rows, axes: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows.factor)):
        _score(rows, row, axes, scores)
        for column in range(out.shape[1]):
            out[np.uintp(row), np.uintp(column)] = scores[np.uintp(column)]


@kernel
def transposed_rows(rows: Rows, vectors: Strided, scores: np.ndarray, totals: np.ndarray) -> None:
    """Add these rows' part of Bᵀ·vectors."""
    for row in range(len(rows.factor)):
        for column in range(vectors.shape[1]):
            scores[np.uintp(column)] = vectors[np.uintp(row), np.uintp(column)]
        _spread(rows, row, scores, totals)


@kernel
def normal_rows(rows: Rows, axes: np.ndarray, scores: np.ndarray, totals: np.ndarray) -> None:
    """Add these rows' part of Bᵀ(B·axes)."""
    for row in range(len(rows.factor)):
        _score(rows, row, axes, scores)
        _spread(rows, row, scores, totals)


@kernel
def load_axes(vectors: Strided, b: np.ndarray, factor: np.ndarray, axes: np.ndarray) -> None:
    """Write the scaled vectors above their products with b."""
    for j in range(len(vectors)):
        for column in range(vectors.shape[1]):
            axes[j, column] = vectors[j, column] * factor[j]
            axes[-1, column] += b[j] * axes[j, column]


@kernel
def finish_product(
    totals: np.ndarray,
    along: np.ndarray,
    b: np.ndarray,
    factor: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    """Rows of the product from `first` on, out of each thread's totals and b's multiplier."""
    for row in range(len(out)):
        j = np.uintp(first + row)
        sums, line = totals[0, j], out[row]
        for thread in range(1, len(totals)):
            for column in range(len(sums)):
                sums[column] += totals[thread, j, column]
        for column in range(len(line)):
            line[column] = (sums[column] - b[j] * along[column]) * factor[j]


@kernel
def centre_scatter(matrix: np.ndarray, u: np.ndarray, b: np.ndarray, factor: np.ndarray) -> None:
    """Turn the lower triangle of G into that of diag(factor)·(G − u·bᵀ − b·uᵀ)·diag(factor)."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            matrix[i, j] = (matrix[i, j] - u[i] * b[j] - b[i] * u[j]) * factor[i] * factor[j]
