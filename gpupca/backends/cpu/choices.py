"""Which code suits which data: NumPy and BLAS, or one of the families of kernels."""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64
from gpupca.backends.cpu import machine
from gpupca.backends.cpu.walk import BUDGET_BYTES
from gpupca.sources.base import is_small_integer, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.sparse import chunk_values

# With more vectors than this, BLAS repays its packing and matches the fused kernels.
FUSED_VECTORS = 1024
# Vectors are better laid down the rows than across them, up to this many columns ...
NARROW_SCATTER, NARROW_PRODUCT = 12, 24
NARROW_AXES = 100  # ... and this many cells of the axes
HELD_BYTES = 3 * BUDGET_BYTES  # for a sparse product that is summed whole, and its copies


def compiled() -> Any:
    """The passes that need LLVM, which loads only now."""
    from gpupca.backends.cpu import compiled

    return compiled


def is_large(data: Centred) -> bool:
    n, d = data.source.shape
    return n * d >= machine.COMPILED_CELLS


def stays_whole(data: Centred) -> bool:
    """Whether the cells of B are small whole numbers, whose products the kernels sum exactly."""
    source, origin = data.source, data.origin
    steps = data.offset, data.factor, data.root_weights, source.fill
    plain = origin is None or np.array_equal(origin, origin.round().clip(-255, 255))
    return is_small_integer(source.dtype) and plain and all(step is None for step in steps)


def suits_panels(data: Centred, dtype: np.dtype) -> bool:
    """The kernels widen values as they read them, but never narrow them."""
    return machine.IS_X86 and working_dtype(data.source.dtype).itemsize <= dtype.itemsize


def suits_fused_product(data: Centred, vectors: np.ndarray) -> bool:
    few = 0 < vectors.shape[1] <= FUSED_VECTORS
    return few and is_large(data) and suits_panels(data, vectors.dtype)


def suits_narrow_scatter(data: Centred, dtype: np.dtype) -> bool:
    return data.shape[1] <= NARROW_SCATTER and not data.transposed and dtype == FLOAT64


def suits_narrow_product(data: Centred, axes: np.ndarray) -> bool:
    return len(axes) <= NARROW_PRODUCT and axes.size <= NARROW_AXES and not data.transposed


def by_column(data: Centred) -> tuple[Any, Centred]:
    """The compiled passes that measure columns, and the side from which they should read."""
    if data.source.stored is None:
        return compiled().panel, data
    # Reading sparse columns as they are stored holds two numbers for each row.
    across = data.source.by_columns and 16 * data.shape[0] <= HELD_BYTES
    return compiled().sparse, data.T if across else data


def lies_across(data: Centred, vectors: np.ndarray) -> bool:
    """Whether to read sparse B by its columns, as stored, which holds all of B·vectors at once."""
    held = 8 * data.shape[0] * (2 * vectors.shape[1] + 12)
    return data.source.by_columns != data.transposed and held <= HELD_BYTES


def stays_turned(data: Centred) -> bool:
    """Whether the sparse source keeps B's rows once it has gathered them, as one chunk."""
    return not data.source.may_wait and max(data.source.stored or 0, *data.shape) <= chunk_values()
