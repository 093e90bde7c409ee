"""What the work would cost a GPU, in units that can be counted without one.

Each array operation is one launch that reads its operands and writes its result once. Our own
kernels are compiled with a hook on every load and store, and are charged what they touch.
"""

import math
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# Their result's shape depends on the values, or they report an error, so the host waits for them.
WAITING = frozenset(
    """argsort bincount cholesky det eigh eigvalsh flatnonzero inv lstsq nonzero pinv qr slogdet
    solve sort svd unique""".split()  # noqa: SIM905
)
REDUCTIONS = frozenset(
    """all any argmax argmin count_nonzero max mean min nanmax nanmean nanmin nansum norm prod std
    sum var""".split()  # noqa: SIM905
)
# A reduction is narrow if it sums this many values for each result, on fewer thread blocks.
LONG_REDUCTION, FEW_BLOCKS = 2048, 64
# Fewer products than this in one batch are not taken to be one for each row.
MANY_PRODUCTS = 64
LONGEST_SUM = 512
_HERE = str(Path(__file__).parent)


@dataclass
class Counts:
    """`sites[name]` says which lines of the package each count came from."""

    bytes_moved: int = 0  # read from and written to the device's memory
    uploaded: int = 0
    downloaded: int = 0
    launches: int = 0
    synchronisations: int = 0  # times that the host waits for the device
    tiny_products: int = 0  # members of a large batch of products, with a vector as an operand
    narrow_reductions: int = 0  # long reductions that CuPy gives only a few thread blocks
    long_sums: int = 0  # float32 products of CuPy's whose sums are too long for equal terms
    multiply_adds: Counter = field(default_factory=Counter)  # of products, by the operands' type
    sites: dict[str, Counter] = field(default_factory=dict)


active: list[Counts] = []
_lock = threading.Lock()


@contextmanager
def counting():
    """Yields the `Counts` of all that the emulated device does inside."""
    counts = Counts()
    active.append(counts)
    try:
        yield counts
    finally:
        active[:] = [other for other in active if other is not counts]


def _site():
    frame = sys._getframe(2)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_HERE) or frame.f_code.co_name in ("to_host", "launch")
    ):
        frame = frame.f_back
    return f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}"


def count(**amounts):
    """Add to fields of `Counts`. The name of a type stands for its multiply-adds."""
    if not active:
        return
    site = _site()
    with _lock:
        for counts in active:
            for name, amount in amounts.items():
                if not amount:
                    continue
                if hasattr(counts, name):
                    setattr(counts, name, getattr(counts, name) + amount)
                else:
                    counts.multiply_adds[name] += amount
                counts.sites.setdefault(name, Counter())[site] += amount


def footprint(values):
    """The bytes that an array occupies, which broadcasting does not add to."""
    sides = (side for side, stride in zip(values.shape, values.strides, strict=True) if stride)
    return values.itemsize * math.prod(sides) if values.size else 0


def count_call(name, arguments, options, operands, result):
    """Count a NumPy function that stood in for CuPy's, given the NumPy arrays it worked on."""
    results = [np.asarray(one) for one in (result if isinstance(result, tuple) else [result])]
    results = [one for one in results if one.dtype != object]
    out = options.get("out")
    in_place = out is not None or name.startswith("i") or name in ("fill", "copyto")
    viewed = any(np.may_share_memory(one, operand) for one in results for operand in operands)
    if name in ("empty", "empty_like") or (viewed and not in_place):
        return
    read = 0 if name.endswith("_like") else sum(map(footprint, operands))
    read -= 0 if out is None else footprint(out)
    if name == "fill_diagonal":
        read = footprint(operands[0].diagonal())
    waits = name in WAITING or (name == "where" and len(arguments) == 1)
    count(launches=1, bytes_moved=read + sum(map(footprint, results)), synchronisations=int(waits))
    if name in REDUCTIONS:
        axis = options.get("axis", arguments[1] if len(arguments) > 1 and name != "norm" else None)
        _count_reduction(operands[0], axis, results[0])
    elif name in ("matmul", "dot", "vdot", "tensordot"):
        _count_product(name, *operands[:2], results[0])
    elif name == "einsum":
        _count_einsum(arguments[0], operands, results[0])


def _count_reduction(values, axis, result):
    """Only whole arrays go to CUB's device-wide kernels. Otherwise a block owns whole results."""
    if axis is None or not values.size:
        return
    axes = {one % values.ndim for one in np.atleast_1d(axis).tolist()}
    long = [one for one in range(values.ndim) if values.shape[one] > 1]
    if axes.issuperset(long):
        return
    fastest = min(long, key=lambda one: abs(values.strides[one]))
    blocks = result.size if fastest in axes else -(-result.size // 32)
    if values.size >= LONG_REDUCTION * result.size and blocks < FEW_BLOCKS:
        count(narrow_reductions=1)


def _count_batch(batch, rows, columns, depth, dtype):
    tiny = batch if batch >= MANY_PRODUCTS and 1 in (rows, columns, depth) else 0
    long = int(dtype == np.float32 and depth > LONGEST_SUM)
    count(tiny_products=tiny, long_sums=long, **{dtype.name: batch * rows * columns * depth})


def _count_product(name, left, right, result):
    if name == "matmul" and left.ndim > 1 and right.ndim > 1:
        *batch, rows, columns = result.shape
        _count_batch(math.prod(batch), rows, columns, left.shape[-1], result.dtype)
    else:
        depth = math.isqrt(left.size * right.size // max(1, result.size))
        _count_batch(1, result.size, 1, depth, result.dtype)


def _count_einsum(subscripts, operands, result):
    """CuPy contracts a pair at a time, by a product batched over the indices that both keep."""
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", "").partition("->")
    terms = inputs.split(",")
    output = output if arrow else [index for index in inputs if inputs.count(index) == 1]
    sides = {}
    for term, operand in zip(terms, operands, strict=True):
        sides |= dict(zip(term[::-1], operand.shape[::-1], strict=False))
    left = set(terms[0])
    for done, term in enumerate(terms[1:], 2):
        right, needed = set(term), set(output).union(*terms[done:])
        groups = left & right & needed, left - right, right - left, (left & right) - needed
        if groups[3]:
            sizes = (math.prod(sides[index] for index in group) for group in groups)
            _count_batch(*sizes, result.dtype)
        left = (left | right) & needed
