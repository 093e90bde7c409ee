"""`range`, `min` and `max` as kernels see them: numba's own take far longer to compile."""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import models


class _Range(types.SimpleIterableType):
    def __init__(self, index: types.Integer) -> None:
        self.index = index
        super().__init__(f"Range({index})", _Counter(index))


class _Counter(types.SimpleIteratorType):
    def __init__(self, index: types.Integer) -> None:
        self.index = index
        super().__init__(f"Counter({index})", index)


_BOUNDS = ir.ArrayType(ir.IntType(64), 3)  # start, stop and step
extending.register_model(_Range)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _BOUNDS)
)
extending.register_model(_Counter)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _BOUNDS.as_pointer())
)


def _range() -> None: ...


@templates.infer_global(_range)
class _RangeTemplate(templates.AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        if not all(isinstance(kind, types.Integer) for kind in arguments):
            return None
        # An unsigned index spares each access the check for a negative one.
        index = types.int64 if any(kind.signed for kind in arguments) else types.uint64
        return _Range(index)(*[index] * len(arguments))


@extending.lower_builtin(_range, types.VarArg(types.Integer))
def _bounds(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
    start = [_BOUNDS.element(0)] if len(values) == 1 else []
    return cgutils.pack_array(builder, [*start, *values, _BOUNDS.element(1)][:3])


@extending.lower_builtin("getiter", _Range)
def _begin(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
    return cgutils.alloca_once_value(builder, values[0])


@extending.lower_builtin("iternext", _Counter)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _advance(context: Any, builder: ir.IRBuilder, _: Any, values: Any, result: Any) -> None:
    bounds = builder.load(values[0])
    index, stop, step = cgutils.unpack_tuple(builder, bounds)
    upwards, below, above = (
        builder.icmp_signed("<", *pair)
        for pair in ((step.type(0), step), (index, stop), (stop, index))
    )
    result.set_valid(builder.select(upwards, below, above))
    result.yield_(index)
    builder.store(
        builder.insert_value(bounds, builder.add(index, step, flags=["nsw"]), 0), values[0]
    )


def _extreme(beats: Any) -> Any:
    def choose(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_pairs(types.unliteral(first), types.unliteral(second))

        def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
            compare = context.get_function(beats, types.boolean(kind, kind))
            return builder.select(compare(builder, values[::-1]), values[1], values[0])

        return kind(kind, kind), emit

    return extending.intrinsic(choose)


STAND_INS = {"range": _range, "min": _extreme(operator.lt), "max": _extreme(operator.gt)}
