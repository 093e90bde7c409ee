"""Passes over the data on a CUDA device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from gpupca.backends.base import FLOAT64, Array, Backend, BlockFunction, Hardware, Scatter, add
from gpupca.backends.cuda.card import find_card
from gpupca.backends.cuda.centring import Centring
from gpupca.backends.cuda.chunks import DeviceChunk, SparseChunk, borrow_dense
from gpupca.backends.cuda.column_sums import column_sums
from gpupca.backends.cuda.keeping import keep
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.projection import project_by_shortcut, suits_shortcut
from gpupca.backends.cuda.results import Results
from gpupca.backends.cuda.scatter import HalfScatter, PlainScatter
from gpupca.backends.cuda.self_check import tensor_core_truncation
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# What a block function may take for each row of a sparse block: products with a few hundred axes.
IMPLICIT_ROW_BYTES = 4096
# A float32 sum over this many rows still has five digits.
FLOAT32_SUM_ROWS = 1 << 17
# Up to this order LAPACK finishes before cuSOLVER has got through its launches.
HOST_EIGH_ORDER = 64
DLPACK_HOST = 1


class CudaBackend(Backend):
    """Work goes to the caller's current CuPy stream on `device`, or on the current device."""

    name = "cuda"

    def __init__(self, device: int | None = None) -> None:
        self.card = find_card(device)
        self.device, self.xp = self.card.number, self.card.xp

    def hardware(self) -> Hardware:
        with self.xp.cuda.Device(self.device):
            return self.card.hardware(tensor_core_truncation(self.card) is not None)

    @contextmanager
    def activate(self) -> Iterator[None]:
        # By default CuPy returns garbage from a failed factorisation, where NumPy raises.
        with self.xp.cuda.Device(self.device), self.card.cupyx.errstate(linalg="raise"):
            try:
                yield
            finally:
                # The caller may then free its input, or read the result on any stream.
                self.xp.cuda.get_current_stream().synchronize()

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
        chunk = borrow_dense(self.card, array)
        return chunk.values.get().view(chunk.dtype)

    def keep(self, source: Source) -> Source:
        return keep(self.card, source)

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
        centring = Centring(self.card, data, FLOAT64 if implicit else dtype)

        def centre(chunk: DeviceChunk, rows: slice) -> None:
            if implicit and isinstance(chunk, SparseChunk):
                consume(centring.implicit(chunk, rows), rows)
            else:
                consume(centring.dense(chunk.dense(), rows), rows)

        # The block, and room for the function to make two more like it.
        block_bytes = 3 * data.shape[1] * centring.dtype.itemsize
        row_bytes = result_bytes + (IMPLICIT_ROW_BYTES if implicit else block_bytes)
        run_pass(self.card, data, centre, row_bytes, max_rows=max_rows, densified=not implicit)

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
        results = Results(self.card, out)

        def consume(block: Array, rows: slice) -> None:
            results.store(rows, function(block, rows))

        max_rows = min(results.max_rows, max_rows or results.max_rows)
        self._each_block(data, consume, dtype, results.row_bytes, max_rows, implicit)
        return bool(results.finite)

    def project(self, data: Centred, axes: Array, out: Any, *, implicit: bool = False) -> bool:
        axes = self.xp.ascontiguousarray(axes)
        if suits_shortcut(data, axes, out):
            return project_by_shortcut(self.card, data, axes, out)
        return super().project(data, axes, out, implicit=implicit)

    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        return column_sums(self.card, data)

    def scatter(self, data: Centred, arithmetic: str) -> Scatter:
        if arithmetic != "float16":
            return PlainScatter(self.card, data, np.dtype(arithmetic)).run()
        truncation = tensor_core_truncation(self.card)
        if truncation is None:
            raise ValueError(f"CUDA device {self.device} does not offer float16 arithmetic.")
        return HalfScatter(self.card, data, truncation).run()

    def eigh(self, matrix: Array, count: int | float | None = None) -> tuple[np.ndarray, Array]:
        if len(matrix) > HOST_EIGH_ORDER:
            return super().eigh(matrix)
        values, vectors = np.linalg.eigh(matrix.get())
        return values[::-1], self.asarray(np.ascontiguousarray(vectors[:, ::-1]))
