"""What numba needs to know of the kernels' own types: vectors, and records of arguments."""

import operator
from collections.abc import Iterator
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np
from gpupca.kernels.emitter import Cells, Emitter
from llvmlite import ir
from numba import extending, from_dtype, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import models
from numba.np.numpy_support import as_dtype

_SCALARS = {None: types.none, int: types.int64, float: types.float64}
_BY_NAME = {"i1": types.boolean, "i8": types.int8, "i32": types.int32, "i64": types.int64}
_BY_NAME |= {"float": types.float32, "double": types.float64}


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@extending.register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _define(operation: Any, name: str) -> None:
    """Vector with vector, or vector with scalar."""

    @extending.type_callable(operation)
    def result(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @extending.lower_builtin(operation, Vector, types.Any)
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        (vector, other), (left, right) = signature.args, arguments
        if not isinstance(other, Vector):
            right = context.cast(builder, right, other, vector.dtype)
            right = Emitter(builder.block).splat(right, vector.lanes)
            builder.position_at_end(builder.block)
        return getattr(builder, name)(left, right, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


class Record(types.Type):
    """A named tuple from Python, held by address.

    numba would hand each helper every field of every array in it, which takes most of the time
    of compiling.
    """

    def __init__(self, origin: Any, members: list[types.Type]) -> None:
        self.origin, self.members = origin, members
        super().__init__(f"{origin.__module__}.{origin.__name__}{members}")

    def member(self, name: str) -> types.Type:
        return self.members[self.origin._fields.index(name)]

    @property
    def mangling_args(self) -> Any:
        return self.origin.__name__, ()


extending.register_model(Record)(models.OpaqueModel)


@templates.infer_getattr
class _Members(templates.AttributeTemplate):
    key = Record

    def generic_resolve(self, record: Record, name: str) -> types.Type:
        return record.member(name)


def _places(context: Any, record: Record) -> list[int]:
    """Where each member begins, and the last ends."""
    sizes = [context.get_abi_sizeof(context.get_value_type(one)) for one in record.members]
    return [0, *accumulate(-(-size // 8) * 8 for size in sizes)]


def _address(context: Any, builder: Any, record: Record, value: ir.Value, index: int) -> ir.Value:
    address = builder.gep(value, [Emitter.i64(_places(context, record)[index])])
    return builder.bitcast(address, context.get_value_type(record.members[index]).as_pointer())


@extending.lower_getattr_generic(Record)
def _member(context: Any, builder: Any, record: Record, value: ir.Value, name: str) -> ir.Value:
    return builder.load(
        _address(context, builder, record, value, record.origin._fields.index(name))
    )


def numba_type(kind: Any) -> types.Type:
    """Of one of the kinds by which `jit` tells arguments apart."""
    if not isinstance(kind, tuple):
        return types.literal(kind) if isinstance(kind, bool) else _SCALARS[kind]
    if isinstance(kind[0], np.dtype):
        return types.Array(from_dtype(kind[0]), kind[1], "C" if kind[2] else "A")
    members = [numba_type(member) for member in kind[1]]
    return types.Tuple(members) if kind[0] is tuple else Record(kind[0], members)


def read_argument(context: Any, code: Emitter, kind: types.Type, words: Iterator[Any]) -> ir.Value:
    """The value that `jit` flattened into the next words."""
    if isinstance(kind, types.Array):
        return _read_array(context, code, kind, next(words))
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(
            code, kind, [read_argument(context, code, k, words) for k in kind]
        )
    if isinstance(kind, Record):
        space = cgutils.alloca_once(code, ir.ArrayType(code.i64, _places(context, kind)[-1] // 8))
        record = code.bitcast(space, cgutils.voidptr_t)
        for index, member in enumerate(kind.members):
            value = read_argument(context, code, member, words)
            code.store(value, _address(context, code, kind, record, index))
        return record
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.BooleanLiteral):
        return code.i1(kind.literal_value)
    return code.bitcast(next(words), context.get_value_type(kind))


def _read_array(context: Any, code: Emitter, kind: types.Array, address: ir.Value) -> ir.Value:
    """After Python's header, NumPy's ABI fixes the fields: data, dimensions, shape and strides."""
    fields = code.add(address, code.i64(object.__basicsize__))
    fields = code.inttoptr(fields, code.i64.as_pointer().as_pointer())
    data, *pointers = (code.load(code.at(fields, field)) for field in (0, 2, 3))
    axes = ir.ArrayType(code.i64, kind.ndim).as_pointer()
    shape, strides = (code.load(code.bitcast(pointer, axes)) for pointer in pointers)
    model = context.data_model_manager[kind]
    array = model.get_value_type()(None)
    for name, value in {
        "data": code.bitcast(data, context.get_data_type(kind.dtype).as_pointer()),
        "nitems": reduce(code.mul, cgutils.unpack_tuple(code, shape)),
        "itemsize": code.i64(as_dtype(kind.dtype).itemsize),
        "shape": shape,
        "strides": strides,
    }.items():
        array = model.set(code, array, value, name)
    return array


class _Fields:
    def __init__(self, context: Any, code: Emitter, record: Record, value: ir.Value) -> None:
        self._all = context, code, record, value

    def __getattr__(self, name: str) -> Any:
        context, code, record, _ = self._all
        member = record.member(name)
        return for_instruction(context, code, member, _member(*self._all, name))


def for_instruction(context: Any, code: Emitter, kind: types.Type, value: ir.Value) -> Any:
    """An argument as an instruction receives it: arrays as `Cells`, constant bools as Python's."""
    if isinstance(kind, types.Array):
        start = context.data_model_manager[kind].get(code, value, "data")
        return Cells(start, as_dtype(kind.dtype))
    if isinstance(kind, types.BaseTuple):
        members = zip(kind, cgutils.unpack_tuple(code, value, len(kind)), strict=True)
        make = getattr(kind, "instance_class", lambda *values: values)
        return make(*(for_instruction(context, code, *member) for member in members))
    if isinstance(kind, Record):
        return _Fields(context, code, kind, value)
    if isinstance(kind, types.BooleanLiteral):
        return kind.literal_value
    if isinstance(kind, types.Integer):
        return context.cast(code, value, kind, types.int64)
    return None if kind == types.none else value


def from_instruction(context: Any, code: Emitter, result: Any) -> tuple[types.Type, ir.Value]:
    if result is None:
        return types.none, context.get_dummy_value()
    if isinstance(result, tuple):
        kinds, values = zip(*(from_instruction(context, code, one) for one in result), strict=True)
        return types.Tuple(kinds), context.make_tuple(code, types.Tuple(kinds), values)
    if isinstance(result.type, ir.VectorType):
        return Vector(_BY_NAME[str(result.type.element)], result.type.count), result
    return _BY_NAME[str(result.type)], result
