"""Products and shuffles of tiles that fit in the registers."""

from typing import Any

from gpupca.kernels.simd import I32, I64, REGISTER_BYTES, Emitter, Vector, lowered, vector_of
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The rows of a tile. Each takes two of the 16 or 32 registers, and the operands need the rest.
STRIP = 12 if REGISTER_BYTES == 64 else 6


def _multiply_add(code: Emitter, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    if total.type.element != I32:
        return code.fadd(total, code.fmul(left, right, flags=["contract"]), flags=["contract"])
    # Each int32 holds two int16. LLVM turns this pattern into pmaddwd, or vpdpwssd with VNNI.
    count = 2 * total.type.count
    halves, whole = ir.VectorType(ir.IntType(16), count), ir.VectorType(I32, count)
    terms = code.mul(*(code.sext(code.bitcast(one, halves), whole) for one in (left, right)))
    even, odd = (code.pick(terms, terms, list(range(first, count, 2))) for first in (0, 1))
    return code.add(total, code.add(even, odd))


def _emit_strip(
    code: Emitter, rows: range, row_step: ir.Value, depth_step: ir.Value, depth: ir.Value
) -> None:
    """tile[i] = Σ left[i·row_step + t·depth_step] · right[t], over the vectors t of `right`."""
    lanes = vector_of(code.kinds[0]).lanes
    half = lanes // 2
    tile, left, right = code.address(0), code.address(2), code.address(4)
    zero = ir.VectorType(tile.type.pointee, half)(None)
    totals = {(i, j): cgutils.alloca_once_value(code, zero) for i in rows for j in (0, half)}
    with cgutils.for_range(code, depth) as loop:
        line = code.gep(right, [code.mul(loop.index, I64(lanes))])
        halves = {j: code.read(code.gep(line, [I64(j)]), half) for j in (0, half)}
        cells = code.gep(left, [code.mul(loop.index, depth_step)])
        for i in rows:
            cell = code.splat(code.load(code.gep(cells, [code.mul(I64(i), row_step)])), half)
            for j, values in halves.items():
                code.store(_multiply_add(code, code.load(totals[i, j]), cell, values), totals[i, j])
    for (i, j), total in totals.items():
        code.write(code.gep(tile, [I64(i * lanes + j)]), code.load(total))


@intrinsic
def multiply_panels(
    _: Any, tile: Any, at: Any, left: Any, left_at: Any, right: Any, right_at: Any, depth: Any
) -> Any:
    """The square leftᵀ·right of two panels, each `depth` vectors long."""
    lanes = vector_of(tile).lanes
    strips = -(-lanes // STRIP)

    def emit(code: Emitter, *arguments: Any) -> None:
        for strip in range(strips):
            rows = range(lanes * strip // strips, lanes * (strip + 1) // strips)
            _emit_strip(code, rows, I64(1), I64(lanes), arguments[-1])

    index = types.int64
    return lowered(types.void(tile, index, left, index, right, index, index), emit)


@intrinsic
def multiply_strip(
    _: Any, tile: Any, at: Any, left: Any, left_at: Any, right: Any, right_at: Any, walk: Any
) -> Any:
    """STRIP rows of a strided matrix times a panel. `walk` is (row step, depth step, depth)."""

    def emit(code: Emitter, *arguments: Any) -> None:
        _emit_strip(code, range(STRIP), *cgutils.unpack_tuple(code, arguments[-1]))

    index = types.int64
    return lowered(
        types.void(tile, index, left, index, right, index, types.UniTuple(index, 3)), emit
    )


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

    index = types.int64
    return lowered(types.void(target, index, source, index, index), emit)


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
