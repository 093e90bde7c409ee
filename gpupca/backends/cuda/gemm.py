"""Matrix products by cuBLAS, in types and with lengths of sums that CuPy's own do not offer.

cuBLAS may add a sum's terms one after another. Where they are equal the roundings all lean one
way, and n of them come to about n/5 eps. So long sums are made in parts, added up in float64.
"""

import numpy as np

from gpupca.backends.base import Array
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.launch import Program

# By their numbers in cudaDataType and cublasComputeType_t, as CuPy 14.0 does not name them all.
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "int32": 10}
COMPUTE_TYPES = {"float32": 68, "float64": 70, "int32": 72}
MOST_BATCHES = 2**16 - 2
PARTIAL_BYTES = 512 << 20
# So many terms keep a score within the promise, in any order and whatever they are.
SCORE_DEPTH = 128
# And so many keep five digits of equal terms.
USUAL_DEPTH = 512


def _pitch(matrix: Array) -> int | None:
    """The distance between the rows, if cuBLAS can take the last two axes as row-major."""
    (rows, columns), size = matrix.shape[-2:], matrix.itemsize
    down, across = matrix.strides[-2:]
    pitch = down // size if rows > 1 else columns
    return pitch if (across == size or columns == 1) and columns <= pitch < 2**31 else None


def strided(device: Device, matrix: Array) -> Array:
    """The matrix itself if cuBLAS can read it where it lies, or else a copy."""
    return matrix if _pitch(matrix) or _pitch(matrix.T) else device.xp.ascontiguousarray(matrix)


def multiply_batches(
    device: Device, left: Array, right: Array, out: Array, alpha: float = 1
) -> None:
    """out[b] = alpha * left[b] @ right[b], added up in the type of the contiguous `out`."""
    cublas, (batches, rows, columns) = device.cublas, out.shape

    def operand(matrices: Array) -> tuple[int, tuple[int, ...]]:
        pitch = _pitch(matrices)
        order = cublas.CUBLAS_OP_N if pitch else cublas.CUBLAS_OP_T
        pitch = pitch or _pitch(matrices.swapaxes(1, 2))
        assert pitch
        stride = matrices.strides[0] // matrices.itemsize if batches > 1 else 0
        return order, (matrices.data.ptr, DATA_TYPES[matrices.dtype.name], pitch, stride)

    # cuBLAS is column-major, so it sees every matrix transposed.
    (first_order, first), (second_order, second) = operand(right), operand(left)
    factors = np.array([alpha, 0], out.dtype)
    # CuPy gives the handle the current stream before each call.
    cublas.gemmStridedBatchedEx(
        device.xp.cuda.get_cublas_handle(),
        *(first_order, second_order, columns, rows, left.shape[2]),
        *(factors.ctypes.data, *first, *second, factors[1:].ctypes.data, *operand(out)[1]),
        *(batches, COMPUTE_TYPES[out.dtype.name], cublas.CUBLAS_GEMM_DEFAULT),
    )


def add_partials(
    device: Device,
    partials: Array,
    out: Array,
    shift: tuple[Array | None, Array | None] = (None, None),
    factor: Array | None = None,
) -> None:
    """Set the contiguous `out` to (partials.sum(axis=0) − outer(*shift)) * factor[:, None].

    The vectors are contiguous and float64. A first shift of None is all ones.
    """
    arguments = partials, len(partials), *out.shape, *shift, factor, out
    program = Program("partials.cu", real=partials.dtype, output=out.dtype)
    program.launch(device, "add_partials", out.size, *arguments)


def product(
    device: Device,
    left: Array,
    right: Array,
    depth: int,
    out: Array | np.dtype,
    shift: tuple[Array | None, Array | None] = (None, None),
    factor: Array | None = None,
) -> Array:
    """left @ right from sums of `depth` terms, finished as by `add_partials`.

    The operands have one float type and are not empty. `out` is the result, or its type.
    """
    xp, (rows, inner), columns = device.xp, left.shape, right.shape[1]
    left, right = strided(device, left), strided(device, right)
    result = xp.empty((rows, columns), out) if isinstance(out, np.dtype) else out
    depth *= -(-inner // (depth * MOST_BATCHES))
    (whole, rest), count = divmod(inner, depth), -(-inner // depth)
    dtype, seam = np.promote_types(left.dtype, np.float32), whole * depth
    step = min(rows, max(1, PARTIAL_BYTES // (count * columns * dtype.itemsize)))
    space = xp.empty(count * step * columns, dtype)
    for start in range(0, rows, step):
        span, height = slice(start, start + step), min(step, rows - start)
        partials = space[: count * height * columns].reshape(count, height, columns)
        if whole:
            lefts = left[span, :seam].reshape(height, whole, depth).swapaxes(0, 1)
            rights = right[:seam].reshape(whole, depth, columns)
            multiply_batches(device, lefts, rights, partials[:whole])
        if rest:
            multiply_batches(device, left[None, span, seam:], right[None, seam:], partials[whole:])
        row_shift, row_factor = (None if one is None else one[span] for one in (shift[0], factor))
        add_partials(device, partials, result[span], (row_shift, shift[1]), row_factor)
    return result


def partial_bytes(inner: int, columns: int, depth: int) -> int:
    """What a float32 `product` takes for each row, beside its result."""
    return 4 * columns * -(-inner // depth)
