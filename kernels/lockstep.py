"""Vectors with one member of a batch in each lane, so that scalar algorithms run on them all.

A vector is one register of float64. Conditions are vectors too: zero is false.
"""

from typing import Any

import numpy as np
from gpupca.kernels.jit import inlined, instruction
from gpupca.kernels.target import REGISTER_BYTES

LANES = REGISTER_BYTES // 8


@instruction
def get(code: Any, array: Any, index: Any) -> Any:
    return code.read(code.at(array.start, code.times(index, LANES)), LANES)


@instruction
def put(code: Any, array: Any, index: Any, vector: Any) -> None:
    code.write(code.at(array.start, code.times(index, LANES)), vector)


@instruction
def filled(code: Any, value: Any) -> Any:
    return code.splat(value, LANES)


@instruction
def divide(code: Any, left: Any, right: Any) -> Any:
    """Zero where the divisor is."""
    zero = right.type(None)
    return code.select(code.fcmp_ordered("==", right, zero), zero, code.fdiv(left, right))


@instruction
def root(code: Any, vector: Any) -> Any:
    return code.call_llvm(f"llvm.sqrt.v{LANES}f64", vector.type, vector)


@instruction
def with_sign(code: Any, size: Any, sign: Any) -> Any:
    return code.call_llvm(f"llvm.copysign.v{LANES}f64", size.type, size, sign)


@instruction
def where(code: Any, condition: Any, chosen: Any, other: Any) -> Any:
    return code.select(code.fcmp_ordered("!=", condition, condition.type(None)), chosen, other)


@instruction
def unless_under(code: Any, vector: Any, limit: Any) -> Any:
    """The vector, with zero for each value whose size is under the limit."""
    size = code.call_llvm(f"llvm.fabs.v{LANES}f64", vector.type, vector)
    return code.select(code.fcmp_ordered(">=", size, limit), vector, vector.type(None))


@inlined
def read(stack: np.ndarray, first: int, row: int, column: int) -> Any:
    """One cell of the members from `first` on. The last member fills any spare lanes."""
    return _gather(stack, _walk(stack, first, row, column))


@inlined
def write(stack: np.ndarray, first: int, row: int, column: int, vector: Any) -> None:
    _scatter(stack, _walk(stack, first, row, column), vector)


@inlined
def _walk(stack: np.ndarray, first: int, row: int, column: int) -> tuple[int, int, int]:
    step, down, across = stack.strides
    return first * step + row * down + column * across, step, stack.shape[0] - 1 - first


def _addresses(code: Any, stack: Any, walk: Any) -> list[Any]:
    offset, step, last = walk
    start = code.at(code.bitcast(stack.start, code.i8.as_pointer()), offset)
    lanes = [code.i64(lane) for lane in range(LANES)]
    members = [code.select(code.icmp_signed("<", lane, last), lane, last) for lane in lanes]
    return [code.bitcast(code.at(start, code.mul(one, step)), stack.start.type) for one in members]


@instruction
def _gather(code: Any, stack: Any, walk: Any) -> Any:
    vector = code.vector(stack.start.type.pointee, LANES)(None)
    for lane, address in enumerate(_addresses(code, stack, walk)):
        vector = code.insert_element(vector, code.load(address, align=1), code.i32(lane))
    return code.convert(vector, code.f64)


@instruction
def _scatter(code: Any, stack: Any, walk: Any, vector: Any) -> None:
    if stack.dtype == np.float32:
        vector = code.fptrunc(vector, code.vector(code.f32, LANES))
    # Spare lanes share the last member's address, so its own lane must come after them.
    for lane, address in reversed(list(enumerate(_addresses(code, stack, walk)))):
        code.store(code.extract_element(vector, code.i32(lane)), address)
