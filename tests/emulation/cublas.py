"""The one cuBLAS routine that the backend calls itself, working from its raw arguments."""

import ctypes

import numpy as np

from tests.emulation import products
from tests.emulation.counters import count, footprint
from tests.emulation.device import pool

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_GEMM_DEFAULT = -1

_DTYPES = dict(zip((0, 1, 2, 3, 10), map(np.dtype, "fdebi"), strict=True))
# The types of A, B and C, and the compute type.
_SUPPORTED = {(2, 2, 0, 68), (0, 0, 0, 68), (1, 1, 1, 70), (3, 3, 10, 72)}
_TENSOR_DEPTH = 16
INVALID_VALUE, NOT_SUPPORTED = 7, 15

# Tests set this to 25 or so, to add float16 products by truncation as tensor cores do. It is slow.
adder_bits = None


class CUBLASError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cuBLAS status {status}")
        self.status = status


def _at(address, dtype, size):
    return np.frombuffer((ctypes.c_char * (size * dtype.itemsize)).from_address(address), dtype)


def _matrices(address, kind, leading, stride, batches, rows, columns):
    dtype = _DTYPES[kind]
    size = (batches - 1) * stride + (columns - 1) * leading + rows
    if leading < rows or not pool.holds(address, address + size * dtype.itemsize):
        raise CUBLASError(INVALID_VALUE)
    aligned = not any(
        one % 16 for one in (address, leading * dtype.itemsize, stride * dtype.itemsize)
    )
    assert aligned or dtype.itemsize > 2, "this would miss the tensor cores"
    strides = (stride * dtype.itemsize, dtype.itemsize, leading * dtype.itemsize)
    return np.lib.stride_tricks.as_strided(
        _at(address, dtype, size), (batches, rows, columns), strides
    )


def _truncated_product(left, right):
    """Each step aligns 16 exact products and the running sum to the largest, and cuts them all."""
    total = np.zeros((len(left), left.shape[1], 1, right.shape[2]))
    for first in range(0, left.shape[2], _TENSOR_DEPTH):
        span = slice(first, first + _TENSOR_DEPTH)
        exact = left[:, :, span, None].astype(float) * right[:, None, span].astype(float)
        terms = np.concatenate([total, exact], axis=2)
        unit = np.ldexp(1.0, np.frexp(abs(terms).max(axis=2, keepdims=True))[1] - adder_bits)
        total = np.trunc(terms / unit).sum(axis=2, keepdims=True) * unit
        total = (total.view(np.int64) & -(1 << 29)).view(float)  # down to float32's 24 bits
    return total[:, :, 0]


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB,
    beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    if (Atype, Btype, Ctype, computeType) not in _SUPPORTED:
        raise CUBLASError(NOT_SUPPORTED)
    if Atype == 3 and ((transa, transb) != (CUBLAS_OP_T, CUBLAS_OP_N) or m % 4 or k % 4):
        raise CUBLASError(NOT_SUPPORTED)
    assert batchCount < 2**16, "some devices fail on this many batches"
    if max(m, n, k, lda, ldb, ldc) >= 2**31:
        raise OverflowError("value too large to convert to int")
    left = _matrices(A, Atype, lda, strideA, batchCount, *((k, m) if transa else (m, k)))
    right = _matrices(B, Btype, ldb, strideB, batchCount, *((n, k) if transb else (k, n)))
    result = _matrices(C, Ctype, ldc, strideC, batchCount, m, n)
    left, right = left.mT if transa else left, right.mT if transb else right
    (alpha,), (beta,) = _at(alpha, result.dtype, 1), _at(beta, result.dtype, 1)
    # A panel of a scatter lies within the other operand, so the cache serves it.
    read = footprint(left) if A == B else footprint(left) + footprint(right)
    moved = read + footprint(result) * (2 if beta else 1)
    count(launches=1, bytes_moved=moved, **{left.dtype.name: batchCount * m * n * k})
    with np.errstate(all="ignore"):
        if adder_bits and Atype == 2:
            product = _truncated_product(left, right)
        elif Atype == 3:
            product = left.astype(float) @ right.astype(float)
            assert abs(product).max() < 2**31
        else:
            product = products.multiply(left.astype(result.dtype), right.astype(result.dtype))
        result[...] = alpha * product + (beta * result if beta else 0)
