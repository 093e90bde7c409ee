"""Passes over the data on a CUDA device."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from gpupca.backends.base import FLOAT64, Array, Backend, BlockFunction, Hardware, Scatter, add
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cuda.centring import Centring
from gpupca.backends.cuda.chunks import DeviceChunk, SparseChunk, borrow_dense
from gpupca.backends.cuda.column_sums import column_sums
from gpupca.backends.cuda.device import find_device
from gpupca.backends.cuda.keeping import keep
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.projection import project_by_shortcut, suits_shortcut
from gpupca.backends.cuda.results import Results
from gpupca.backends.cuda.scatter import HalfScatter, PlainScatter
from gpupca.backends.cuda.self_check import tensor_core_truncation
from gpupca.backends.cuda.tf32 import without_tf32
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# What a block function may take for each row of a sparse block: products with a few hundred axes.
IMPLICIT_ROW_BYTES = 4096
# A float32 sum over this many rows still has five digits.
FLOAT32_SUM_ROWS = 1 << 17
# Up to this order LAPACK finishes before cuSOLVER has got through its launches.
HOST_EIGH_ORDER = 64
# CuPy's `sum` gives each column a few threads at most, so longer columns go to cuBLAS.
SHORT_SUM = 256
DLPACK_HOST = 1


class CudaBackend(Backend):
    """Work goes to the caller's current CuPy stream on `device`, or on the current device."""

    name = "cuda"

    def __init__(self, number: int | None = None) -> None:
        self.device = find_device(number)
        self.xp = self.device.xp

    def hardware(self) -> Hardware:
        with self.device.current():
            return self.device.hardware(tensor_core_truncation(self.device) is not None)

    @contextmanager
    def activate(self) -> Iterator[None]:
        # By default CuPy returns garbage from a failed factorisation, where NumPy raises.
        strict = self.device.cupyx.errstate(linalg="raise")
        with self.device.current(), strict, without_tf32(self.xp):
            try:
                yield
            finally:
                # The caller may then free its input, or read the result on any stream.
                self.xp.cuda.get_current_stream().synchronize()

    def dense_work(self, order: int) -> AbstractContextManager[Any]:
        # The small factorisations between launches are the host's, and threads only delay them.
        return CpuBackend().dense_work(order)

    def dots(self, left: Array, right: Array, axis: int) -> Array:
        terms = left * right
        if terms.ndim == 2 and axis % 2 == 0 and len(terms) > SHORT_SUM:
            return self.matmul(self.xp.ones((1, len(terms)), terms.dtype), terms)[0]
        return terms.sum(axis=axis)

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(array, dtype)

    def to_host(self, array: Any) -> np.ndarray:
        if isinstance(array, self.xp.ndarray):
            return array.get()
        if isinstance(array, np.ndarray):
            return np.asarray(array)
        if scipy.sparse.issparse(array):
            return array.toarray()
        if hasattr(array, "tocsr"):
            return array.get().toarray()
        if not hasattr(array, "__dlpack__") or array.__dlpack_device__()[0] == DLPACK_HOST:
            return np.asarray(array)
        chunk = borrow_dense(self.device, array)
        return chunk.values.get().view(chunk.dtype)

    def keep(self, source: Source) -> Source:
        return keep(self.device, source)

    def empty_result(self, source: Source, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return (np if source.device is None else self.xp).empty(shape, dtype)

    def _each_block(
        self,
        data: Centred,
        consume: Callable[[Any, slice], None],
        dtype: np.dtype,
        result_bytes: int,
        max_rows: int | None,
        implicit: bool,
    ) -> None:
        implicit = implicit and data.source.stored is not None
        centring = Centring(self.device, data, FLOAT64 if implicit else dtype)

        def centre(chunk: DeviceChunk, rows: slice) -> None:
            if implicit and isinstance(chunk, SparseChunk):
                consume(centring.implicit(chunk, rows), rows)
            else:
                consume(centring.dense(chunk.dense(), rows), rows)

        # The block, and room for the function to make two more like it.
        block_bytes = 3 * data.shape[1] * centring.dtype.itemsize
        row_bytes = result_bytes + (IMPLICIT_ROW_BYTES if implicit else block_bytes)
        run_pass(self.device, data, centre, row_bytes, max_rows=max_rows, densified=not implicit)

    def fold(
        self,
        data: Centred,
        function: BlockFunction,
        dtype: np.dtype,
        *,
        combine: Callable[[Any, Any], Any] = add,
        max_rows: int | None = None,
        implicit: bool = False,
    ) -> Any:
        total = None

        def consume(block: Array, rows: slice) -> None:
            nonlocal total
            total = combine(total, function(block, rows))

        if dtype != FLOAT64 and not (implicit and data.source.stored is not None):
            max_rows = min(max_rows or FLOAT32_SUM_ROWS, FLOAT32_SUM_ROWS)
        self._each_block(data, consume, dtype, 0, max_rows, implicit)
        return total

    def map(
        self,
        data: Centred,
        function: BlockFunction,
        dtype: np.dtype,
        out: Any,
        *,
        max_rows: int | None = None,
        implicit: bool = False,
    ) -> bool:
        results = Results(self.device, out)

        def consume(block: Array, rows: slice) -> None:
            results.store(rows, function(block, rows))

        max_rows = min(results.max_rows, max_rows or results.max_rows)
        self._each_block(data, consume, dtype, results.row_bytes, max_rows, implicit)
        return bool(results.finite)

    def project(self, data: Centred, axes: Array, out: Any, *, implicit: bool = False) -> bool:
        axes = self.xp.ascontiguousarray(axes)
        if suits_shortcut(data, axes, out):
            return project_by_shortcut(self.device, data, axes, out)
        return super().project(data, axes, out, implicit=implicit)

    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        return column_sums(self.device, data)

    def scatter(self, data: Centred, arithmetic: str) -> Scatter:
        if arithmetic != "float16":
            return PlainScatter(self.device, data, np.dtype(arithmetic)).run()
        truncation = tensor_core_truncation(self.device)
        if truncation is None:
            raise ValueError(f"CUDA device {self.device.number} does not offer float16 arithmetic.")
        return HalfScatter(self.device, data, truncation).run()

    def eigh(self, matrix: Array, count: int | float | None = None) -> tuple[np.ndarray, Array]:
        if len(matrix) > HOST_EIGH_ORDER:
            return super().eigh(matrix)
        with self.dense_work(len(matrix)):
            values, vectors = np.linalg.eigh(matrix.get())
        return values[::-1], self.asarray(np.ascontiguousarray(vectors[:, ::-1]))
