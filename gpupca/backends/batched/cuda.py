"""Batches on a GPU. The launches for a chunk do not depend on how many members it has."""

from typing import Any

import numpy as np

from gpupca.backends.base import Array
from gpupca.backends.batched.arrays import Batches
from gpupca.backends.cuda import CudaBackend
from gpupca.backends.cuda.chunks import borrow_dense
from gpupca.backends.cuda.launch import Program

# Up to these, a thread for each sum or matrix has less to do than cuBLAS's and cuSOLVER's blocks.
FEW_COLUMNS, FEW_ROWS = 8, 1024
# CuPy's SVD takes matrices one at a time. One thread's Jacobi takes as long as order² / this do.
JACOBI_BREAK_EVEN = 256


class CudaBatches(Batches):
    backend: CudaBackend

    def upload(self, values: Any) -> Array:
        if isinstance(values, np.ndarray):
            return self.backend.asarray(values)
        return borrow_dense(self.backend.device, values).values

    def moments(self, values: Array, weights: Array | None, center: bool) -> tuple[Array, Array]:
        xp, (members, n, d) = self.xp, values.shape
        if d > FEW_COLUMNS or n > FEW_ROWS:
            return super().moments(values, weights, center)
        mean, scatter = self.origins(values, weights, center), xp.empty((members, d, d))
        offset, strides = xp.empty_like(mean), (step // values.itemsize for step in values.strides)
        weights = None if weights is None else xp.ascontiguousarray(weights)
        arguments = values, *strides, *values.shape, weights, int(center), mean, offset, scatter
        program = Program("batched.cu", values.dtype)
        program.launch(self.backend.device, "member_moments", scatter.size, *arguments)
        return mean + offset, scatter

    def eigenpairs(self, matrices: Array, count: int, tie: float) -> tuple[Array, Array]:
        if matrices.shape[1] > FEW_COLUMNS:
            return super().eigenpairs(matrices, count, tie)
        values, vectors = self._jacobi(matrices, count)
        return values, self.oriented(vectors, tie)

    def singular_pairs(self, tall: Array, count: int) -> tuple[Array, Array]:
        """On the axes of a first solution the scatter is graded, and so keeps its small values."""
        members, _, order = tall.shape
        if JACOBI_BREAK_EVEN * members <= order**2:
            return super().singular_pairs(tall, count)
        _, axes = self.eigenpairs(tall.swapaxes(1, 2) @ tall, order, 0.0)
        turned = tall @ axes.swapaxes(1, 2)
        values, vectors = self._jacobi(turned.swapaxes(1, 2) @ turned, count)
        return values, vectors @ axes

    def _jacobi(self, matrices: Array, count: int) -> tuple[Array, Array]:
        xp, (members, order, _) = self.xp, matrices.shape
        cells = matrices.transpose(1, 2, 0).copy(order="C")
        axes = xp.repeat(xp.eye(order)[:, :, None], members, axis=2)
        arguments = cells, axes, members, order
        Program("batched.cu").launch(self.backend.device, "jacobi", members, *arguments)
        values = cells.reshape(order * order, members)[:: order + 1].T
        largest = xp.argsort(-values, axis=1)[:, :count]
        vectors = xp.take_along_axis(axes.transpose(2, 0, 1), largest[:, :, None], axis=1)
        return xp.maximum(xp.take_along_axis(values, largest, axis=1), 0), vectors
