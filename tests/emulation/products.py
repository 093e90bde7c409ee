"""The ways in which a GPU's float products round worse than NumPy's."""

import os

import numpy as np

COMPUTE_TYPE_DEFAULT, COMPUTE_TYPE_TF32 = 1, 7

# Tests set this to add a product's terms one after another as cuBLAS may. NumPy's BLAS splits sums.
in_sequence = False
# CuPy's choice for float32, which it reads from the environment when it first needs it.
compute_type = None


def get_compute_type(dtype):
    global compute_type
    assert np.dtype(dtype) == np.float32
    if compute_type is None:
        tf32 = int(os.getenv("CUPY_TF32", "0")) > 0
        compute_type = COMPUTE_TYPE_TF32 if tf32 else COMPUTE_TYPE_DEFAULT
    return compute_type


def set_compute_type(dtype, compute_type):
    assert np.dtype(dtype) == np.float32
    globals()["compute_type"] = compute_type


def multiply(left, right):
    if not in_sequence or min(left.ndim, right.ndim) < 2 or not left.shape[-1]:
        return left @ right
    return sum(left[..., [step]] * right[..., [step], :] for step in range(left.shape[-1]))


def _to_tf32(values):
    if getattr(values, "dtype", None) != np.float32:
        return values
    return ((np.asarray(values).view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def stand_in(function):
    """`function`, which if it is one of CuPy's products rounds as that does."""
    if function.__name__ not in ("matmul", "dot", "tensordot", "einsum"):
        return function

    def product(*arguments, **options):
        single = np.result_type(*(one for one in arguments if hasattr(one, "dtype"))) == np.float32
        if single and get_compute_type(np.float32) == COMPUTE_TYPE_TF32:
            arguments = map(_to_tf32, arguments)
        plain = function.__name__ in ("matmul", "dot") and not options
        return (multiply if plain and in_sequence else function)(*arguments, **options)

    return product
