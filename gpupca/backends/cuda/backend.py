"""Passes over the data on a CUDA device."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from gpupca.backends.base import (
    FLOAT32,
    FLOAT64,
    Array,
    Backend,
    BlockFunction,
    Hardware,
    Scatter,
    add,
)
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cuda.centring import Centring
from gpupca.backends.cuda.chunks import DeviceChunk, SparseChunk, borrow_dense
from gpupca.backends.cuda.column_sums import column_sums
from gpupca.backends.cuda.device import LARGEST_EIGH, find_device
from gpupca.backends.cuda.fused_scatter import WIDEST, fused_scatter
from gpupca.backends.cuda.fused_scores import fused_scores
from gpupca.backends.cuda.gemm import USUAL_DEPTH, product
from gpupca.backends.cuda.keeping import keep
from gpupca.backends.cuda.launch import Program
from gpupca.backends.cuda.normal_product import (
    RawNormalProduct,
    half_normal_product,
    suits_raw_products,
)
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.projection import (
    project_by_shortcut,
    score_bytes,
    scores_of,
    suits_shortcut,
)
from gpupca.backends.cuda.results import Results
from gpupca.backends.cuda.scatter import PlainScatter, SplitScatter, WholeScatter, half_scatter
from gpupca.backends.cuda.self_check import (
    fuses_scatter,
    fuses_scores,
    multiplies_bytes,
    tensor_core_truncation,
)
from gpupca.backends.cuda.slices import split_normal_product, split_project
from gpupca.backends.cuda.tf32 import without_tf32
from gpupca.backends.cuda.transfer import download
from gpupca.backends.memory import require_memory
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred

# What a block function may take for each row of a sparse block: products with a few hundred axes.
IMPLICIT_ROW_BYTES = 4096
# Bounds the float32 sums that a block function makes without `matmul`.
FLOAT32_SUM_ROWS = 1 << 17
# Up to this order LAPACK finishes before cuSOLVER has got through its launches.
HOST_EIGH_ORDER = 96
# CuPy's `sum` gives each column a few threads at most, so longer columns go to cuBLAS.
SHORT_SUM = 256
# With fewer axes, float64 scores keep up with memory on any device.
LEAST_SPLIT_AXES = 4
DLPACK_HOST = 1


class CudaBackend(Backend):
    """Work goes to the current CuPy stream of device `number`, or of the current device."""

    name = "cuda"

    def __init__(self, number: int | None = None) -> None:
        self.device = find_device(number)
        self.xp = self.device.xp
        self._prepared: tuple[Centred, RawNormalProduct | None] | None = None

    def hardware(self) -> Hardware:
        with self.device.current():
            return self.device.hardware(self._rates())

    def _rates(self) -> dict[str, float]:
        halves = tensor_core_truncation(self.device) is not None
        return self.device.rates(halves, multiplies_bytes(self.device))

    @contextmanager
    def activate(self) -> Iterator[None]:
        # By default CuPy returns garbage from a failed factorisation, where NumPy raises.
        strict = self.device.cupyx.errstate(linalg="raise")
        with self.device.current(), strict, without_tf32(self.xp):
            try:
                yield
            finally:
                self._prepared = None
                # The caller may then free its input, or read the result on any stream.
                self.xp.cuda.get_current_stream().synchronize()

    def dense_work(self, order: int) -> AbstractContextManager[Any]:
        # The small factorisations between launches are the host's, and threads only delay them.
        return CpuBackend().dense_work(order)

    def matmul(self, left: Array, right: Array) -> Array:
        single = left.dtype == right.dtype == FLOAT32 and left.ndim == right.ndim == 2
        if single and len(right) > USUAL_DEPTH and left.size and right.size:
            return product(self.device, left, right, USUAL_DEPTH, FLOAT32)
        return left @ right

    def scores(self, block: Array, axes: Array) -> Array:
        return scores_of(self.device, block, axes)

    def dots(self, left: Array, right: Array, axis: int) -> Array:
        terms = left * right
        if terms.ndim == 2 and axis % 2 == 0 and len(terms) > SHORT_SUM:
            return self.matmul(self.xp.ones((1, len(terms)), terms.dtype), terms)[0]
        return terms.sum(axis=axis)

    def uniform(self, shape: tuple[int, int], seed: int) -> Array:
        out = self.xp.empty(shape)
        Program("partials.cu").launch(self.device, "fill_uniform", out.size, out.size, seed, out)
        return out

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(array, dtype)

    def to_host(self, array: Any) -> np.ndarray:
        if isinstance(array, self.xp.ndarray):
            return download(self.device, array)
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
        if implicit and data.source.stored is not None:
            return super().project(data, axes, out, implicit=True)
        if axes.dtype == FLOAT32 and axes.ndim == 2 and axes.size and fuses_scores(self.device):
            return fused_scores(self.device, data, axes, out)
        wide = axes.dtype == FLOAT64 and axes.ndim == 2 and axes.shape[1] >= LEAST_SPLIT_AXES
        if wide and self.exact_arithmetic(data, axes.shape[1]) == "split":
            return split_project(self.device, data, axes, out)
        most = self.device.buffer_bytes() // (2 * score_bytes(axes) or 1)
        return self.map(
            data, lambda block, _: self.scores(block, axes), axes.dtype, out, max_rows=max(1, most)
        )

    def transposed_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        if implicit and data.source.stored is not None:
            return super().transposed_product(data, vectors, implicit=True)
        return self.fold(
            data, lambda block, rows: self.matmul(block.T, vectors[rows]), vectors.dtype
        )

    def normal_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        if implicit and data.source.stored is not None:
            return super().normal_product(data, vectors, implicit=True)
        if vectors.dtype == data.source.dtype and vectors.ndim == 2 and vectors.size:
            # Krylov calls this at every step with the same data.
            if self._prepared is None or self._prepared[0] is not data:
                suits = suits_raw_products(data)
                self._prepared = data, RawNormalProduct(self.device, data) if suits else None
            if self._prepared[1] is not None:
                return self._prepared[1](vectors)
        times = self.matmul
        return self.fold(
            data, lambda block, _: times(block.T, times(block, vectors)), vectors.dtype
        )

    def rounded_normal_product(
        self, data: Centred, squares: np.ndarray
    ) -> Callable[[Array], Array] | None:
        offered = "float16" in self._rates()
        return half_normal_product(self.device, data, squares) if offered else None

    def exact_arithmetic(self, data: Centred, count: int) -> str:
        suits = working_dtype(data.source.dtype) == FLOAT32
        return "split" if suits and "split" in self._rates() else "float64"

    def exact_normal_product(self, data: Centred, vectors: Array) -> Array:
        if self.exact_arithmetic(data, vectors.shape[1]) == "split":
            return split_normal_product(self.device, data, vectors)
        return self.normal_product(data, vectors)

    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        return column_sums(self.device, data)

    def scatter(self, data: Centred, arithmetic: str, seed: int = 0) -> Scatter:
        if arithmetic in ("float32", "float64"):
            return PlainScatter(self.device, data, np.dtype(arithmetic)).run()
        truncation = tensor_core_truncation(self.device)
        if arithmetic == "float16" and truncation is not None:
            fused = data.shape[1] <= WIDEST and fuses_scatter(self.device, truncation)
            return (fused_scatter if fused else half_scatter)(self.device, data, truncation, seed)
        if arithmetic in ("int8", "split") and multiplies_bytes(self.device):
            kind = WholeScatter if arithmetic == "int8" else SplitScatter
            return kind(self.device, data).run(seed)
        raise ValueError(
            f"CUDA device {self.device.number} does not offer {arithmetic} arithmetic."
        )

    def eigh(self, matrix: Array, count: int | float | None = None) -> tuple[np.ndarray, Array]:
        order, host = len(matrix), CpuBackend()
        if HOST_EIGH_ORDER < order <= LARGEST_EIGH:
            return super().eigh(matrix)
        if order > LARGEST_EIGH:
            what = f"The eigendecomposition of a matrix of order {order:,}"
            require_memory(32 * order**2, host.hardware(), what, "Ask for fewer components.")
        with self.dense_work(order):
            values, vectors = host.eigh(matrix.get(), count)
        return values, self.asarray(np.ascontiguousarray(vectors))
