"""Products and shuffles of tiles that fit in the registers."""

from itertools import pairwise
from typing import Any

from gpupca.kernels.centre import as_floats
from gpupca.kernels.jit import instruction
from gpupca.kernels.target import REGISTER_BYTES

# The rows of a tile. Each takes two of the 16 or 32 registers, and the operands need the rest.
STRIP = 12 if REGISTER_BYTES == 64 else 6
Strips = list[tuple[range, int]]


def _add_floats(code: Any, total: Any, left: Any, right: Any) -> Any:
    return code.multiply_add(left, right, total)


def _add_pairs(code: Any, total: Any, left: Any, right: Any) -> Any:
    """Each int32 holds two int16. LLVM turns this pattern into pmaddwd, or vpdpwssd with VNNI."""
    count = 2 * total.type.count
    halves, whole = code.vector(code.i16, count), code.vector(code.i32, count)
    terms = code.mul(*(code.sext(code.bitcast(one, halves), whole) for one in (left, right)))
    even, odd = (code.pick(terms, terms, range(first, count, 2)) for first in (0, 1))
    return code.add(total, code.add(even, odd))


def _add_quads(code: Any, total: Any, left: Any, right: Any) -> Any:
    """Each int32 holds four int8. VNNI wants one side unsigned, so the right one gains 128."""
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}"
    return code.call_llvm(name, total.type, total, code.xor(right, right.type(-0x7F7F7F80)), left)


def _emit_strips(
    code: Any, step: Any, strips: Strips, operands: Any, walk: Any, coming: Any, add: Any = None
) -> None:
    """tile[i] = Σ left[i·row step + t·depth step] · right[t], over the vectors t of `right`.

    A strip is some rows i and the count of registers, one or two, that they fill; the rest is
    zero. `coming` is an address and a count of bytes, which the loops prefetch at an even pace,
    because a burst would stall them.
    """
    (row_step, depth_step, depth), lanes = walk, operands[0][0].lanes
    half = lanes // 2
    tile, left, right = (code.at(array.start, at) for array, at in operands)
    zero = code.vector(tile.type.pointee, half)(None)
    size = code.udiv(coming[1], code.i64(len(strips)))
    pace = code.udiv(code.add(size, code.sub(depth, code.i64(1))), depth)
    for number, (rows, registers) in enumerate(strips):
        columns = range(0, registers * half, half)
        totals = {(i, j): code.variable(zero) for i in rows for j in columns}
        ahead = code.inttoptr(code.add(coming[0], code.times(size, number)), code.i8.as_pointer())
        with code.loop(depth) as t:
            code.prefetch(code.at(ahead, code.mul(t, pace)))
            line = code.at(right, code.times(t, lanes))
            halves = {j: code.read(code.at(line, j), half) for j in columns}
            cells = code.at(left, code.mul(t, depth_step))
            # The first strip brings the panels in from the second-level cache.
            for panel in ([cells, line] if add is None else [line]) if number == 0 else []:
                code.prefetch(code.at(panel, 8 * lanes), level=1)
            for i in rows:
                cell = code.splat(code.load(code.at(cells, code.times(row_step, i))), half)
                for j, values in halves.items():
                    total = totals[i, j]
                    code.store(step(code, code.load(total), cell, values), total)
        places = {code.at(tile, i * lanes + j): total for (i, j), total in totals.items()}
        if add is not None:
            with code.if_then(code.i1(add) if isinstance(add, bool) else add):
                for place, total in places.items():
                    code.store(code.fadd(code.load(total), code.read(place, half)), total)
        for place, total in places.items():
            code.write(place, code.load(total))
        for i in rows if registers == 1 else []:
            code.write(code.at(tile, i * lanes + half), zero)


def _even_strips(first: int, last: int, registers: int) -> Strips:
    count = -(-(last - first) * registers // (2 * STRIP))
    edges = [first + (last - first) * edge // count for edge in range(count + 1)]
    return [(range(*ends), registers) for ends in pairwise(edges)]


def _panel_product(triangle: bool) -> instruction:
    def multiply(code: Any, space: Any, panels: Any, places: Any, depth: Any, coming: Any) -> None:
        tile = space.tile
        step = _add_floats if tile.dtype.kind == "f" else _add_quads if space.quads else _add_pairs
        lanes = tile.lanes
        strips = _even_strips(0, lanes, 2)
        if triangle:
            strips = _even_strips(0, lanes // 2, 1) + _even_strips(lanes // 2, lanes, 2)
        operands = (tile, 0), (panels, places[0]), (panels, places[1])
        _emit_strips(code, step, strips, operands, (code.i64(1), code.i64(lanes), depth), coming)

    return instruction(multiply)


def _strip_product(registers: int) -> instruction:
    def multiply(code: Any, arrays: Any, places: Any, walk: Any, add: Any, coming: Any) -> None:
        operands = list(zip(arrays, places, strict=True))
        strips = _even_strips(0, 2 * STRIP, registers)
        _emit_strips(code, _add_floats, strips, operands, walk, coming, add)

    return instruction(multiply)


# The square leftᵀ·right of the two panels at `places`, `depth` vectors long, in the space's
# tile; or all but its upper right quarter.
multiply_panels, multiply_triangle = _panel_product(False), _panel_product(True)
# 2·STRIP rows of a strided matrix times a panel, or its first half, set in or added to a tile.
# `arrays` and `places` give the tile, the matrix and the panel; `walk` is (row step, depth step,
# depth).
multiply_rows, multiply_rows_by_half = _strip_product(2), _strip_product(1)


@instruction
def transpose(code: Any, target: Any, at: Any, piece: Any, source_at: Any) -> None:
    """Write the transpose of a square of the piece's raw values as consecutive vectors."""
    lanes, source, stride = target.lanes, piece.values, piece.stride
    half = lanes // 2
    with code.loop(code.i64(4)) as quarter:
        row = code.times(code.and_(quarter, code.i64(1)), half)
        column = code.times(code.lshr(quarter, code.i64(1)), half)
        corner = code.at(source.start, code.add(code.add(source_at, column), code.mul(row, stride)))
        lines = [code.read(code.at(corner, code.times(stride, i)), half) for i in range(half)]
        lines = [as_floats(code, piece, source, line, target) for line in lines]
        # Swap the off-diagonal blocks of each size in turn.
        for size in (1 << power for power in range(half.bit_length() - 1)):
            upper = [half + j - size if j & size else j for j in range(half)]
            lower = [half + j if j & size else j + size for j in range(half)]
            for i in (i for i in range(half) if not i & size):
                pair = lines[i], lines[i + size]
                lines[i], lines[i + size] = code.pick(*pair, upper), code.pick(*pair, lower)
        corner = code.at(target.start, code.add(code.add(at, row), code.times(column, lanes)))
        for i, line in enumerate(lines):
            code.write(code.at(corner, i * lanes), line)
