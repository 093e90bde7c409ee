"""What a solver may ask of a processor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from operator import matmul
from typing import Any

import numpy as np

from gpupca.backends.rounding import Rounding, chained_gram
from gpupca.sources.base import FLOAT32 as FLOAT32
from gpupca.sources.base import FLOAT64, Source
from gpupca.sources.centred import Centred

# An array of the backend's namespace `xp`.
Array = Any
# Gets a block of B and the rows of B that it holds. The block is scratch space: the function
# may overwrite it and must not keep it. It may run on several threads at once.
BlockFunction = Callable[[Array, slice], Any]
# Gets a backend, whole rows of a source as a source of their own, and which rows they are.
PartFunction = Callable[["Backend", Source, slice], Any]
# Gets a backend and the results of two runs of rows, the earlier first. It changes neither.
PartsCombiner = Callable[["Backend", Any, Any], Any]

PIVOTS = 4  # of `Backend.conditioned_scatter`


@dataclass(frozen=True)
class Hardware:
    """The rough figures from which the planner compares plans."""

    backend: str
    free_bytes: int
    buffer_bytes: int  # the most that a pass takes for its blocks
    # Multiply-adds a second for each arithmetic on offer. All but the first two are optional:
    #   "float64", "float32"
    #   "int16" or "float16": cells rounded with dither
    #   "grid": cells rounded to whole numbers, from which the report says how far they lay
    #   "conditioned int16": as "int16", through `Backend.conditioned_scatter`
    #   "split": several narrow products that stand in for float64, on float32 values
    #   "int8": exact, for 8-bit integers and bools less a whole origin, unscaled and unweighted
    #   "sparse": float64 on the stored values alone
    rates: Mapping[str, float]
    read_rate: float  # bytes a second, from the backend's own memory
    upload_rate: float  # bytes a second, from the host
    eigh_rate: float  # a full eigendecomposition takes order³ / eigh_rate ...
    eigh_latency: float  # ... + order * eigh_latency seconds
    step_latency: float  # the fixed seconds of one Krylov step
    round_latency: float = float("inf")  # likewise of a filter's round, where filtering can pay
    step_reads: float = 2.0  # what a Krylov step spends on memory, in reads of the data
    partial_eigh: float = 1.0  # the time for a few eigenvectors, as a ratio to that for all
    compiled_cells: int = 0  # the least input for which 16-bit and sparse kernels are on offer
    largest_eigh: int = 1 << 30  # the largest order that `eigh` can factorise
    keeps_data: bool = True  # whether data that fits is uploaded once, and not for each pass
    pass_latency: float = 0.0  # the fixed seconds of any pass over the data
    result_rate: float = float("inf")  # bytes a second of a pass's result, from all its parts
    # As `step_reads`, for `rounded_normal_product`. None where that is not on offer.
    reduced_step_reads: float | None = None


@dataclass(frozen=True)
class Scatter:
    """One pass over B. A NaN, an infinity or an overflow shows as non-finite `squares`."""

    matrix: Array  # BᵀB, float64 and symmetric, on the backend; the caller may overwrite it
    sums: np.ndarray  # Bᵀ·root_weights from the unrounded values; unused if B is transposed
    squares: np.ndarray  # the diagonal of BᵀB from the unrounded values
    rounding: Rounding

    def scaled(self, backend: "Backend", factor: np.ndarray) -> "Scatter":
        """That of B with its columns multiplied by `factor`. The matrix is overwritten."""
        matrix, on_backend, rounding = self.matrix, backend.asarray(factor), self.rounding
        matrix *= on_backend
        matrix *= on_backend[:, None]
        rounding = Rounding(
            rounding.relative, rounding.bias * factor**2, rounding.grain * factor**2
        )
        return Scatter(matrix, self.sums * factor, self.squares * factor**2, rounding)


def add(total: Any, part: Any) -> Any:
    """Sum arrays or tuples of arrays in float64. `total` starts as None and is overwritten."""
    if isinstance(part, tuple):
        return tuple(map(add, total or [None] * len(part), part))
    if total is None:
        return part.astype(np.float64)
    total += part
    return total


def longest_sum(rows: int, axes: Array) -> int:
    """The columns of a product that BLAS may add up before float64 must take over.

    On equal terms, float32's roundings all lean one way. BLAS's chains are longest where one
    operand is a vector.
    """
    if axes.dtype == FLOAT64:
        return len(axes)
    return 512 if axes.shape[1] == 1 else 1024 if rows == 1 else 1 << 14


def scores_of(block: Array, axes: Array) -> Array:
    """block @ axes, with the digits that scores are promised however long the rows."""
    step = longest_sum(block.shape[0], axes)
    if len(axes) <= step:
        return block @ axes
    parts = (block[:, at : at + step] @ axes[at : at + step] for at in range(0, len(axes), step))
    return reduce(add, parts, None)


class Backend(ABC):
    """Arrays, passes over the data and small factorisations. Use it inside `activate()`."""

    name: str
    xp: Any
    # The side of a square tile of pairwise work: here, enough to hide the cost of its launches.
    tile_side = 4096

    @property
    def local(self) -> "Backend":
        """The backend that holds this one's arrays, for work that cannot leave this machine."""
        return self

    @abstractmethod
    def hardware(self) -> Hardware: ...

    @abstractmethod
    def activate(self) -> AbstractContextManager[Any]:
        """Take the device or the threads for one call, and leave all as it was found."""

    def dense_work(self, order: int) -> AbstractContextManager[Any]:
        """Say that the dense algebra inside is on matrices of about this order."""
        return nullcontext()

    def spread(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        """`function` of each task, in order. Tasks may run on several threads at once."""
        return [function(task) for task in tasks]

    def matmul(self, left: Array, right: Array) -> Array:
        """left @ right, for matrices with a long side, inside `dense_work` of a short one."""
        return left @ right

    def scores(self, block: Array, axes: Array) -> Array:
        """block @ axes, with the digits that scores are promised however long the rows."""
        return scores_of(block, axes)

    def dots(self, left: Array, right: Array, axis: int) -> Array:
        """(left * right).sum(axis), with broadcasting between arrays of as many dimensions."""
        indices = list(range(left.ndim))
        kept = [index for index in indices if index != axis % left.ndim]
        return np.einsum(left, indices, right, indices, kept)

    def exact_arithmetic(self, data: Centred, count: int) -> str:
        """That of `exact_normal_product` for `count` vectors: "float64", or "split"."""
        return "float64"

    def uniform(self, shape: tuple[int, int], seed: int) -> Array:
        """Random float64 values between −1 and 1, from which a search starts."""
        return self.asarray(np.random.default_rng(seed).uniform(-1, 1, shape))

    def transposed(self, matrix: Array) -> Array:
        """A C-ordered copy of the transpose."""
        return matrix.T.copy(order="C")

    @abstractmethod
    def asarray(self, array: Any, dtype: Any = None) -> Array:
        """A host or backend array on the backend, copied only if need be."""

    @abstractmethod
    def to_host(self, array: Any) -> np.ndarray:
        """A host or backend array, or a chunk of any source, as a dense NumPy array."""

    def keep(self, source: Source) -> Source:
        """The same values, for a caller that will read them more than once."""
        return source

    @abstractmethod
    def empty_result(self, source: Source, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """An array for `map` or `project` to fill, where the user's own data lies."""

    def fold_parts(
        self,
        source: Source,
        function: PartFunction,
        combine: PartsCombiner,
        positional: bool = True,
    ) -> Any:
        """Combine `function` over the parts of a source, each where it lies and with the backend
        there. On one machine the source is one part. Results from a cluster arrive on the host.

        `positional` says that the function matches rows with something else by their position.
        """
        return function(self, source, slice(0, source.shape[0]))

    def map_parts(self, source: Source, function: PartFunction, out: Any) -> None:
        """Set out[rows] to `function` of each part."""
        result = function(self, source, slice(0, source.shape[0]))
        out[:] = self.to_host(result) if isinstance(out, np.ndarray) else self.asarray(result)

    def on_part(self, source: Source, row: int, function: PartFunction) -> Any:
        """`function` of the one part that holds `row`."""
        return function(self, source, slice(0, source.shape[0]))

    @abstractmethod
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
        """Combine `function` over the blocks of B in a fixed order, starting from None.

        `combine` must also accept one of its own results as `part`. `max_rows` bounds the blocks
        of a function that needs much memory for each row. With `implicit`, sparse data may come
        as a `SparseBlock`, which has only `@` and `.T @`.
        """

    @abstractmethod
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
        """Set out[rows] to `function` of each block. Returns whether all results were finite.

        `out` is a NumPy or a backend array, of any float type and layout.
        """

    @abstractmethod
    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        """Bᵀ·root_weights and the diagonal of BᵀB, in float64 arithmetic. B is not transposed."""

    def observed_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        """By column, the weight of the cells that are not missing, and their `column_sums`."""
        xp = self.xp
        roots = None if data.root_weights is None else self.asarray(data.root_weights)

        def sums(block: Array, rows: slice) -> tuple[Array, Array]:
            seen, own = block == block, xp.ones(len(block)) if roots is None else roots[rows]
            return own * own @ seen.astype(FLOAT64), own @ xp.where(seen, block, 0)

        observed, totals = map(self.to_host, self.fold(data, sums, FLOAT64))
        return observed, totals

    @abstractmethod
    def scatter(self, data: Centred, arithmetic: str, seed: int = 0) -> Scatter:
        """BᵀB in one pass, in one of the arithmetics of `Hardware.rates`.

        Rows are dithered by their number, counted from `seed`, so parts round independently.
        """

    def conditioned_scatter(self, data: Centred, pivots: np.ndarray, slopes: np.ndarray) -> Scatter:
        """The dithered scatter of B − B[:, pivots] @ slopes, for dense B with an origin alone."""
        raise NotImplementedError(f"The {self.name} backend does not offer it in its rates.")

    def project(self, data: Centred, axes: Array, out: Any, *, implicit: bool = False) -> bool:
        """Set `out` to B @ axes, computed in the dtype of `axes`. Returns whether it is finite."""
        # Sparse operators work in float64, and cannot be sliced.
        times = matmul if implicit and data.source.stored is not None else self.scores
        return self.map(
            data, lambda block, _: times(block, axes), axes.dtype, out, implicit=implicit
        )

    def reconstruct(self, scores: Source, axes: Array, mean: Array, out: Any) -> bool:
        """Set `out` to scores @ axes + mean, in their dtype. Returns whether it is finite."""

        def rebuild(block: Array, _: slice) -> Array:
            rows = block @ axes
            rows += mean
            return rows

        max_rows = max(16, self.hardware().buffer_bytes // (32 * len(mean)))
        return self.map(Centred(scores), rebuild, axes.dtype, out, max_rows=max_rows)

    def transposed_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        """Bᵀ @ vectors as float64, computed in the dtype of `vectors`, in one pass over B."""
        return self.fold(
            data, lambda block, rows: block.T @ vectors[rows], vectors.dtype, implicit=implicit
        )

    def normal_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        """Bᵀ(B @ vectors) as float64, computed in the dtype of `vectors`, in one pass."""
        return self.fold(
            data, lambda block, _: block.T @ (block @ vectors), vectors.dtype, implicit=implicit
        )

    def exact_normal_product(self, data: Centred, vectors: Array) -> Array:
        """`normal_product` of float64 vectors, in `exact_arithmetic`.

        "split" leaves each score a random error of about 1e-9 of its row's length.
        """
        return self.normal_product(data, vectors)

    def projected_scatter(
        self, data: Centred, axes: Array, exact: Array | None = None
    ) -> tuple[Array, Array | None]:
        """The scatter of B @ axes, computed in their dtype as `chained_gram` does.

        The same pass gives `normal_product` of any float64 vectors in `exact`.
        """

        def measure(block: Array, _: slice) -> tuple[Array, ...]:
            scores = self.scores(block.astype(axes.dtype, copy=False), axes)
            inner = chained_gram(self.xp, scores)
            return (inner,) if exact is None else (inner, block.T @ (block @ exact))

        inner, *products = self.fold(data, measure, axes.dtype if exact is None else FLOAT64)
        return inner, products[0] if products else None

    def rounded_normal_product(
        self, data: Centred, squares: np.ndarray
    ) -> Callable[[Array], Array] | None:
        """V ↦ Bᵀ(B @ V) to about three digits, in 16-bit products. None if there is no room.

        V has float64 columns of unit length, and the result is float64. The function may hold a
        rounded copy of B. `squares` are the sums of squares of B's features, which bound its cells.
        """
        return None

    def eigh(self, matrix: Array, count: int | float | None = None) -> tuple[np.ndarray, Array]:
        """Eigenvalues (host, descending) and eigenvectors (columns) of a symmetric float64
        matrix: all of them, or at least the `count` largest. A fraction asks for every value, and
        for enough vectors to pass that proportion of the trace."""
        values, vectors = self.xp.linalg.eigh(matrix)
        return self.to_host(values)[::-1], vectors[:, ::-1]
