"""Explicit vectors, which kernels add, subtract and multiply with the usual operators.

A vector fills two registers. The loops of the passes are often only a vector or two long, where
the automatic vectoriser spends more on its checks than on the work.
"""

from typing import Any

from gpupca.kernels.jit import instruction


@instruction
def width(code: Any, array: Any) -> Any:
    """The lanes in a vector of this array's type, as a constant."""
    return code.i64(array.lanes)


@instruction
def zeros(code: Any, like: Any) -> Any:
    return code.zeros(like)


@instruction
def load(code: Any, array: Any, at: Any) -> Any:
    return code.read(code.at(array.start, at), array.lanes)


@instruction
def load_first(code: Any, array: Any, at: Any, count: Any, like: Any) -> Any:
    """`count` values and then zeros, widened to a vector of the array `like`."""
    raw = code.vector(array.start.type.pointee, like.lanes)
    name = f"llvm.masked.load.v{raw.count}{raw.element.intrinsic_name}.p0"
    address = code.bitcast(code.at(array.start, at), raw.as_pointer())
    mask = code.first_lanes(count, raw.count)
    values = code.call_llvm(name, raw, address, code.i32(1), mask, raw(None))
    return code.convert(values, like.start.type.pointee, array.dtype.kind == "i")


@instruction
def load_beside(code: Any, array: Any, at: Any, like: Any) -> Any:
    """As many values as the vector `like` has."""
    return code.read(code.at(array.start, at), like.type.count)


@instruction
def store(code: Any, array: Any, at: Any, vector: Any) -> None:
    code.write(code.at(array.start, at), vector)


@instruction
def add_to(code: Any, array: Any, at: Any, vector: Any) -> None:
    address = code.at(array.start, at)
    before = code.read(address, vector.type.count)
    code.write(address, code.fadd(before, vector, flags=["contract"]))


@instruction
def maximum(code: Any, left: Any, right: Any) -> Any:
    name = f"llvm.maxnum.v{left.type.count}{left.type.element.intrinsic_name}"
    return code.call_llvm(name, left.type, left, right)


@instruction
def widen(code: Any, vector: Any) -> Any:
    return code.convert(vector, code.f64)


@instruction
def is_zero(code: Any, vector: Any) -> Any:
    lanes = code.fcmp_ordered("==", vector, vector.type(None))
    return code.call_llvm(
        f"llvm.vector.reduce.and.v{vector.type.count}i1", lanes.type.element, lanes
    )


@instruction
def prefetch(code: Any, array: Any, at: Any) -> None:
    code.prefetch(code.at(array.start, at))


@instruction
def address_of(code: Any, array: Any, at: Any) -> Any:
    return code.ptrtoint(code.at(array.start, at), code.i64)
