"""numba and CUDA kernels. Only the backends import them."""
