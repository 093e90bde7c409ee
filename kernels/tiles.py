"""Products and shuffles of tiles that fit in the registers."""

from itertools import pairwise
from typing import Any

from gpupca.kernels.simd import (
    I32,
    I64,
    REGISTER_BYTES,
    Emitter,
    Vector,
    intrinsic,
    lowered,
    vector_of,
)
from llvmlite import ir
from numba import types
from numba.core import cgutils

# The rows of a tile. Each takes two of the 16 or 32 registers, and the operands need the rest.
STRIP = 12 if REGISTER_BYTES == 64 else 6
_INDEX, _PAIR = types.int64, types.UniTuple(types.int64, 2)


def _multiply_add(code: Emitter, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    if total.type.element != I32:
        return code.fadd(total, code.fmul(left, right, flags=["contract"]), flags=["contract"])
    # Each int32 holds two int16. LLVM turns this pattern into pmaddwd, or vpdpwssd with VNNI.
    count = 2 * total.type.count
    halves, whole = ir.VectorType(ir.IntType(16), count), ir.VectorType(I32, count)
    terms = code.mul(*(code.sext(code.bitcast(one, halves), whole) for one in (left, right)))
    even, odd = (code.pick(terms, terms, list(range(first, count, 2))) for first in (0, 1))
    return code.add(total, code.add(even, odd))


def _emit_strips(
    code: Emitter, strips: list[tuple[range, int]], walk: Any, add: Any = None
) -> None:
    """tile[i] = Σ left[i·row step + t·depth step] · right[t], over the vectors t of `right`.

    A strip is some rows i and the count of registers, one or two, that they fill; the rest is
    zero. The last argument is an address and a count of bytes, which the loops prefetch at an
    even pace, because a burst would stall them.
    """
    row_step, depth_step, depth = walk
    lanes = vector_of(code.kinds[0]).lanes
    half = lanes // 2
    tile, left, right = code.address(0), code.address(2), code.address(4)
    zero = ir.VectorType(tile.type.pointee, half)(None)
    coming, size = cgutils.unpack_tuple(code, code.arguments[-1])
    size = code.udiv(size, I64(len(strips)))
    pace = code.udiv(code.add(size, code.sub(depth, I64(1))), depth)
    for number, (rows, registers) in enumerate(strips):
        columns = range(0, registers * half, half)
        totals = {(i, j): cgutils.alloca_once_value(code, zero) for i in rows for j in columns}
        ahead = code.inttoptr(code.add(coming, code.mul(size, I64(number))), cgutils.voidptr_t)
        with cgutils.for_range(code, depth) as loop:
            code.prefetch(code.gep(ahead, [code.mul(loop.index, pace)]))
            line = code.gep(right, [code.mul(loop.index, I64(lanes))])
            halves = {j: code.read(code.gep(line, [I64(j)]), half) for j in columns}
            cells = code.gep(left, [code.mul(loop.index, depth_step)])
            # The first strip brings the panels in from the second-level cache.
            for panel in ([cells, line] if add is None else [line]) if number == 0 else []:
                code.prefetch(code.gep(panel, [I64(8 * lanes)]), level=1)
            for i in rows:
                cell = code.splat(code.load(code.gep(cells, [code.mul(I64(i), row_step)])), half)
                for j, values in halves.items():
                    total = totals[i, j]
                    code.store(_multiply_add(code, code.load(total), cell, values), total)
        places = {code.gep(tile, [I64(i * lanes + j)]): total for (i, j), total in totals.items()}
        if add is not None:
            with code.if_then(add):
                for place, total in places.items():
                    code.store(code.fadd(code.load(total), code.read(place, half)), total)
        for place, total in places.items():
            code.write(place, code.load(total))
        for i in rows if registers == 1 else []:
            code.write(code.gep(tile, [I64(i * lanes + half)]), zero)


def _even_strips(first: int, last: int, registers: int) -> list[tuple[range, int]]:
    count = -(-(last - first) * registers // (2 * STRIP))
    edges = [first + (last - first) * edge // count for edge in range(count + 1)]
    return [(range(*ends), registers) for ends in pairwise(edges)]


def _panel_product(triangle: bool) -> Any:
    @intrinsic
    def multiply(
        _: Any,
        tile: Any,
        at: Any,
        left: Any,
        left_at: Any,
        right: Any,
        right_at: Any,
        depth: Any,
        coming: Any,
    ) -> Any:
        lanes = vector_of(tile).lanes
        strips = _even_strips(0, lanes, 2)
        if triangle:
            strips = _even_strips(0, lanes // 2, 1) + _even_strips(lanes // 2, lanes, 2)
        signature = types.void(tile, _INDEX, left, _INDEX, right, _INDEX, _INDEX, _PAIR)
        return lowered(
            signature,
            lambda code, *given: _emit_strips(code, strips, (I64(1), I64(lanes), given[6])),
        )

    return multiply


def _strip_product(registers: int) -> Any:
    @intrinsic
    def multiply(
        _: Any,
        tile: Any,
        at: Any,
        left: Any,
        left_at: Any,
        right: Any,
        right_at: Any,
        walk: Any,
        add: Any,
        coming: Any,
    ) -> Any:
        def emit(code: Emitter, *given: Any) -> None:
            strips = _even_strips(0, 2 * STRIP, registers)
            _emit_strips(code, strips, cgutils.unpack_tuple(code, given[6]), given[7])

        operands = tile, _INDEX, left, _INDEX, right, _INDEX
        return lowered(types.void(*operands, types.UniTuple(_INDEX, 3), types.boolean, _PAIR), emit)

    return multiply


# The square leftᵀ·right of two panels that are `depth` vectors long; or all but its upper right.
multiply_panels, multiply_triangle = _panel_product(False), _panel_product(True)
# 2·STRIP rows of a strided matrix times a panel, or its first half, set in or added to `tile`.
# `walk` is (row step, depth step, depth).
multiply_rows, multiply_rows_by_half = _strip_product(2), _strip_product(1)


@intrinsic
def transpose(_: Any, target: Any, at: Any, source: Any, source_at: Any, stride: Any) -> Any:
    """Write the transpose of a square whose rows lie `stride` apart as consecutive vectors."""
    lanes = vector_of(target).lanes
    half = lanes // 2

    def quarter(code: Emitter, row: int, column: int) -> None:
        corner = code.gep(code.address(2), [I64(column)])
        lines = [
            code.read(code.gep(corner, [code.mul(I64(row + i), code.arguments[4])]), half)
            for i in range(half)
        ]
        # Swap the off-diagonal blocks of each size in turn.
        for size in (1 << power for power in range(half.bit_length() - 1)):
            upper = [half + j - size if j & size else j for j in range(half)]
            lower = [half + j if j & size else j + size for j in range(half)]
            for i in (i for i in range(half) if not i & size):
                pair = lines[i], lines[i + size]
                lines[i], lines[i + size] = code.pick(*pair, upper), code.pick(*pair, lower)
        for i, line in enumerate(lines):
            code.write(code.gep(code.address(0), [I64((column + i) * lanes + row)]), line)

    def emit(code: Emitter, *_: Any) -> None:
        for row in (0, half):
            for column in (0, half):
                quarter(code, row, column)

    return lowered(types.void(target, _INDEX, source, _INDEX, _INDEX), emit)


@intrinsic
def round_pairs(_: Any, first: Any, second: Any) -> Any:
    """Two float32 vectors rounded to int16, side by side in the lanes of one int32 vector."""
    whole = ir.VectorType(I32, first.lanes)

    def emit(code: Emitter, *vectors: Any) -> ir.Value:
        # Adding 1.5·2²³ leaves the nearest integer in the low bits, and is defined for NaN too.
        magic = code.splat(ir.FloatType()(1.5 * 2**23), first.lanes)
        low, high = (code.bitcast(code.fadd(vector, magic), whole) for vector in vectors)
        return code.or_(code.and_(low, whole(0xFFFF)), code.shl(high, whole(16)))

    return lowered(Vector(types.int32, first.lanes)(first, second), emit)
