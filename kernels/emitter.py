"""What an `instruction` writes its code with: generic LLVM IR that suits any processor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.target import VECTOR_BYTES
from llvmlite import ir
from numba.core import cgutils


class Cells(NamedTuple):
    """An array, as an instruction receives it."""

    start: ir.Value
    dtype: np.dtype

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.dtype.itemsize


class Emitter(ir.IRBuilder):
    i1, i8, i16, i32, i64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
    f32, f64 = ir.FloatType(), ir.DoubleType()
    vector = ir.VectorType

    def at(self, address: ir.Value, offset: ir.Value | int) -> ir.Value:
        return self.gep(address, [self.i64(offset) if isinstance(offset, int) else offset])

    def times(self, value: ir.Value, factor: int) -> ir.Value:
        return self.mul(value, self.i64(factor))

    def multiply_add(self, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return self.fadd(self.fmul(left, right, flags=["contract"]), total, flags=["contract"])

    def read(self, address: ir.Value, lanes: int) -> ir.Value:
        vector = self.vector(address.type.pointee, lanes)
        return self.load(self.bitcast(address, vector.as_pointer()), align=1)

    def write(self, address: ir.Value, vector: ir.Value) -> None:
        assert address.type.pointee == vector.type.element
        self.store(vector, self.bitcast(address, vector.type.as_pointer()), align=1)

    def zeros(self, like: Cells) -> ir.Value:
        return self.vector(like.start.type.pointee, like.lanes)(None)

    def pick(self, first: ir.Value, second: ir.Value, lanes: Any) -> ir.Value:
        mask = self.vector(self.i32, len(lanes))(list(lanes))
        return self.shuffle_vector(first, second, mask)

    def splat(self, scalar: ir.Value, lanes: int) -> ir.Value:
        one = self.insert_element(self.vector(scalar.type, lanes)(None), scalar, self.i32(0))
        return self.shuffle_vector(one, one, self.vector(self.i32, lanes)(None))

    def convert(self, vector: ir.Value, element: ir.Type, signed: bool = True) -> ir.Value:
        """Integers or floats to floats that are no narrower."""
        target = self.vector(element, vector.type.count)
        if isinstance(vector.type.element, ir.IntType):
            return (self.sitofp if signed else self.uitofp)(vector, target)
        return vector if target == vector.type else self.fpext(vector, target)

    def first_lanes(self, count: ir.Value, lanes: int) -> ir.Value:
        numbers = self.vector(self.i32, lanes)(list(range(lanes)))
        return self.icmp_signed("<", numbers, self.splat(self.trunc(count, self.i32), lanes))

    def prefetch(self, address: ir.Value, level: int = 2) -> None:
        """Ask for a line of memory in this level of the cache. Any address is safe."""
        address, hints = self.bitcast(address, cgutils.voidptr_t), map(self.i32, (0, 4 - level, 1))
        self.call_llvm("llvm.prefetch.p0", ir.VoidType(), address, *hints)

    def call_llvm(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), arguments)

    def variable(self, value: ir.Value) -> ir.Value:
        return cgutils.alloca_once_value(self, value)

    @contextmanager
    def loop(self, count: ir.Value) -> Iterator[ir.Value]:
        with cgutils.for_range(self, count) as loop:
            yield loop.index
