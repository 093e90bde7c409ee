"""Passes that hand each block of B to a NumPy function."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from gpupca.backends.base import (
    FLOAT64,
    BlockFunction,
    Scatter,
    add,
    longest_sum,
    scores_of,
)
from gpupca.backends.cpu.blocks import BlockMaker, Centring, RowOperation, rows_of, sparse_block
from gpupca.backends.cpu.choices import compiled
from gpupca.backends.cpu.results import all_finite, fill, takes_directly
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, cut, moved
from gpupca.backends.rounding import chained_gram, float_rounding
from gpupca.sources.base import Chunk
from gpupca.sources.centred import Centred

BLOCK_CELLS = 1 << 18  # still in the cache, and enough that threads seldom wait for Python's lock
FEWEST_ROWS = 512  # BLAS is slow on fewer
SUMMED_ROWS = 4096  # float32 sums lose digits over more
LONGEST_BLOCK, SPARSE_ROWS = 1 << 15, 1 << 14
TURN_BLOCKS = 16


def fold(
    walk: Walk,
    function: BlockFunction,
    dtype: np.dtype,
    combine: Callable[[Any, Any], Any] = add,
    max_rows: int | None = None,
    implicit: bool = False,
) -> Any:
    data, (n, d) = walk.data, walk.data.shape
    centring, most = Centring(data, dtype), max_rows or n
    implicit &= data.source.stored is not None
    if dtype != FLOAT64 and combine is not every and not implicit:
        most = min(most, SUMMED_ROWS)
    alone = walk.threads == 1 and data.source.in_memory and not walk.compiled
    if alone and n * d <= BLOCK_CELLS and n <= most:
        # Small fits are made of overheads.
        whole, rows = data.source.read(slice(None)), slice(0, n)
        block = BlockMaker(centring).block(whole.T if data.transposed else whole, rows)
        return combine(None, function(block.astype(dtype, copy=False), rows))

    row_bytes = d * centring.dtype.itemsize
    cached = min(max(BLOCK_CELLS // d // 64 * 64, FEWEST_ROWS), LONGEST_BLOCK)
    room = max(1, BUDGET_BYTES // (walk.threads * row_bytes))
    step = min(most, SPARSE_ROWS) if implicit else min(most, cached, room)
    threads = walk.threads_within_budget(row_bytes)
    maker = compiled().pieces.Reader if walk.compiled else BlockMaker
    makers = [maker(centring) for _ in range(threads)]

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> Any:
        total = None
        for part in cut(mine, step):
            rows, piece = moved(part, start), rows_of(chunk, part)
            if implicit:
                block: Any = sparse_block(data, piece, rows)
            else:
                block = makers[thread].block(piece, rows).astype(dtype, copy=False)
            total = combine(total, function(block, rows))
        return total

    parts = walk.split(work, threads, step * TURN_BLOCKS, 64 if n >= 1024 * threads else 1)
    return reduce(combine, parts, next(parts))


def every(total: bool | None, part: bool) -> bool:
    return part and total is not False


def multiply(
    walk: Walk, matrix: np.ndarray, out: np.ndarray, shift: np.ndarray | None = None
) -> bool:
    """Set `out` to B @ matrix + shift. Returns whether it is finite."""
    dtype, (depth, width) = matrix.dtype, matrix.shape
    addition = None if shift is None else RowOperation(np.add, shift, len(out))

    def write(block: np.ndarray, product: np.ndarray) -> bool:
        if depth > longest_sum(len(block), matrix):
            product[:] = scores_of(block, matrix)
        else:
            # matmul does not hand an outer product to BLAS, and dot copies strided operands.
            (np.dot if depth == 1 else np.matmul)(block, matrix, out=product)
        if addition is not None:
            addition.apply(product, product)
        return all_finite(product)

    # A block of results should stay in the cache, but BLAS packs all of `matrix` for each.
    rows = max(BLOCK_CELLS // width, min(4 * depth, FEWEST_ROWS), 8)
    if not takes_directly(out, dtype):
        rows = min(rows, max(1, BUDGET_BYTES // (walk.threads * width * dtype.itemsize)))
    return fold(
        walk, lambda block, span: fill(out, span, dtype, partial(write, block)), dtype, every, rows
    )


def _sums(data: Centred, block: np.ndarray, rows: slice) -> np.ndarray:
    # Here `dot` frees Python's lock, which `@` keeps when its result is small.
    if data.root_weights is not None and not data.transposed:
        return np.dot(data.root_weights[rows], block)
    if not block.flags.c_contiguous:
        return block.sum(axis=0)  # pairwise, so float32 loses little
    whole = len(block) // 8 * 8
    if block.dtype != FLOAT64 and whole:
        # Widening costs more than adding, and eight rows lose nothing that matters.
        eights = np.dot(np.ones(8, block.dtype), block[:whole].reshape(8, -1))
        block = np.concatenate([eights.reshape(-1, block.shape[1]), block[whole:]], dtype=FLOAT64)
    return np.dot(np.ones(len(block)), block)


def column_sums(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    def sums(block: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return _sums(walk.data, block, rows), np.einsum("ij,ij->j", block, block)

    return fold(walk, sums, FLOAT64)


def scatter(walk: Walk, dtype: np.dtype) -> Scatter:
    """NumPy sends the product of a block with its own transpose to BLAS's syrk."""

    def moments(block: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return chained_gram(np, block), _sums(walk.data, block, rows)

    matrix, sums = fold(walk, moments, dtype)
    if np.count_nonzero(matrix != matrix.T):  # NumPy 2.0 sends some strided blocks to gemm instead
        matrix = (matrix + matrix.T) / 2
    squares = matrix.diagonal().copy()
    return Scatter(matrix, sums, squares, float_rounding(squares, walk.data.shape[0], dtype))
