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


def read_first(code: Any, array: Any, at: Any, count: Any, lanes: int) -> Any:
    """`count` values and then zeros."""
    vector = code.vector(array.start.type.pointee, lanes)
    name = f"llvm.masked.load.v{lanes}{vector.element.intrinsic_name}.p0"
    address = code.bitcast(code.at(array.start, at), vector.as_pointer())
    mask = code.first_lanes(count, lanes)
    return code.call_llvm(name, vector, address, code.i32(1), mask, vector(None))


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
def narrow(code: Any, vector: Any) -> Any:
    return code.fptrunc(vector, code.vector(code.f32, vector.type.count))


@instruction
def inverse(code: Any, vector: Any) -> Any:
    return code.fdiv(vector.type(1.0), vector)


@instruction
def square_root(code: Any, vector: Any) -> Any:
    name = f"llvm.sqrt.v{vector.type.count}{vector.type.element.intrinsic_name}"
    return code.call_llvm(name, vector.type, vector)


@instruction
def unless_nan(code: Any, vector: Any, other: Any) -> Any:
    """`other`, with zeros where `vector` has NaN."""
    return code.select(code.fcmp_ordered("ord", vector, vector), other, other.type(None))


def _none_set(code: Any, mask: Any) -> Any:
    return code.not_(code.call_llvm(f"llvm.vector.reduce.or.v{mask.type.count}i1", code.i1, mask))


@instruction
def is_zero(code: Any, vector: Any) -> Any:
    return _none_set(code, code.fcmp_unordered("!=", vector, vector.type(None)))


@instruction
def is_within(code: Any, vector: Any, count: Any, least: Any, most: Any) -> Any:
    """Whether none of the first `count` lanes lies beyond these bounds, as a NaN does not."""
    lanes = vector.type.count
    below = code.fcmp_ordered("<", vector, code.splat(least, lanes))
    above = code.fcmp_ordered(">", vector, code.splat(most, lanes))
    return _none_set(code, code.and_(code.or_(below, above), code.first_lanes(count, lanes)))


@instruction
def prefetch(code: Any, array: Any, at: Any) -> None:
    code.prefetch(code.at(array.start, at))


@instruction
def address_of(code: Any, array: Any, at: Any) -> Any:
    return code.ptrtoint(code.at(array.start, at), code.i64)
