"""Fits a batch, chunk by chunk, into arrays with the members as their first axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from gpupca.backends.base import FLOAT32, Backend, Hardware
from gpupca.backends.batched import batches_on
from gpupca.backends.batched.arrays import CELL_BYTES, Batches
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import UNCHECKED_BYTES, require_memory
from gpupca.linalg.centring import without_weightless_gaps
from gpupca.linalg.plan import Plan
from gpupca.pca.fit import decompose
from gpupca.progress import Stage
from gpupca.sources.base import Source
from gpupca.sources.stack import Stack
from gpupca.variants.batched.chunk import Chunk, Members, divisors

Result = TypeVar("Result")

# Beyond this order, PCA's partial solvers save more than a Python call for each member costs.
LARGEST_ORDER = 512
CHUNKS_A_TURN = 64  # Ctrl-C lands, and progress shows, between turns
EIGEN_WORK = 30  # an eigendecomposition takes as long as this many multiply-adds for each order³


class BatchModel(NamedTuple):
    components: np.ndarray  # in the working type
    remainder: np.ndarray | None  # the ratio that rounding to float32 lost, if whitening needs it
    scale: np.ndarray | None
    variances: np.ndarray
    ratios: np.ndarray
    singular_values: np.ndarray
    mean: np.ndarray
    column_variances: np.ndarray


@dataclass(frozen=True)
class BatchProblem:
    stack: Stack
    count: int
    weights: np.ndarray | None
    center: bool
    scale: bool
    whiten: bool

    def cost(self, _: Source, hardware: Hardware) -> float:
        members, n, d = self.stack.shape
        order = min(n, d)
        work = n * d * (order + CELL_BYTES) + EIGEN_WORK * order**3
        sent = self.stack.dtype.itemsize * n * d + 8 * self.count * d
        seconds = work / hardware.rates["float64"] + sent / hardware.upload_rate
        return members * seconds + 2 * hardware.step_latency

    def fit(self, backend: Backend) -> tuple[BatchModel, Plan]:
        members, n, d = self.stack.shape
        weight, model = self._checked_weight(), self._empty_model()
        batches = batches_on(backend, self.stack.shape)

        def fit_chunk(span: slice) -> int:
            values = batches.upload(self.stack.read(span))
            weights = None if self.weights is None else self.weights[span]
            chunk = Chunk(
                batches, span.start, values, weights, weight[span], self.center, self.scale
            )
            return self._store(model, span, chunk.solve(self.count), weight[span])

        if _is_large(backend, n, d):
            for index in range(members):
                span = slice(index, index + 1)
                self._store(model, span, self._fit_alone(backend, index), weight[span])
            solver, reason = "one by one", "members this large are each worth a planned fit"
        else:
            refined = sum(each_chunk(batches, fit_chunk))
            solver = "batched " + ("covariance" if n >= d else "gram")
            reason = f"{refined:,} of {members:,} members were in doubt, and refined"
        size = sum(array.nbytes for array in model if array is not None)
        return model, Plan(backend.name, solver, "float64", 1, size, reason)

    def _checked_weight(self) -> np.ndarray:
        members, n, _ = self.stack.shape
        if self.weights is None:
            return np.broadcast_to(float(n), members)
        weight = self.weights @ np.ones(n)
        if weight.min() <= 1:
            member = int(np.argmax(weight <= 1))
            raise ValueError(
                f"sample_weight sums to {weight[member]:g} in member {member}. Weights count as "
                "repeats of a row, so a variance needs a sum above 1: rescale them, or leave the "
                "member out."
            )
        return weight

    def _empty_model(self) -> BatchModel:
        (members, _, d), k, dtype = self.stack.shape, self.count, self.stack.dtype
        if (size := 8 * members * (k + 3) * (d + 3)) > UNCHECKED_BYTES:
            remedy = "Lower n_components, or fit fewer members at a time."
            require_memory(size, CpuBackend().hardware(), "BatchedPCA", remedy)
        components = np.empty((members, k, d), dtype)
        return BatchModel(
            components,
            np.empty_like(components) if self.whiten and dtype == FLOAT32 else None,
            np.empty((members, d)) if self.scale else None,
            *(np.empty((members, side)) for side in (k, k, k, d, d)),
        )

    def _store(self, model: BatchModel, span: slice, found: Members, weight: np.ndarray) -> int:
        """Returns how many members were refined."""
        freedom = weight[0] - 1 if self.weights is None else weight[:, None] - 1
        model.components[span], model.mean[span] = found.components, found.mean
        np.divide(found.squares, freedom, out=model.variances[span])
        np.sqrt(found.squares, out=model.singular_values[span])
        scaled = np.divide(found.column_squares, freedom, out=model.column_variances[span])
        if model.scale is not None:
            model.scale[span], scaled = divisors(found.column_squares, weight), scaled > 0
        if model.remainder is not None:
            rounded = model.components[span]
            model.remainder[span] = (found.components - rounded) / np.where(rounded, rounded, 1)
        total = np.maximum(scaled @ np.ones(scaled.shape[1]), math.ulp(0))
        np.divide(model.variances[span], total[:, None], out=model.ratios[span])
        return found.refined

    def _fit_alone(self, backend: Backend, index: int) -> Members:
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[index])
        try:
            source = without_weightless_gaps(backend, self.stack.member(index), weights)
            found, _ = decompose(
                backend, source, self.count, center=self.center, scale=self.scale, weights=weights
            )
        except ValueError as error:
            raise ValueError(f"In member {index}: {error}") from None
        squares, columns = (
            v * (found.weight - 1) for v in (found.variances, found.column_variances)
        )
        return Members(found.components[None], squares[None], found.mean[None], columns[None], 0)


def _is_large(backend: Backend, n: int, d: int) -> bool:
    """Whether one member is more than a chunk may hold, or than stacked routines suit."""
    return min(n, d) > LARGEST_ORDER or CELL_BYTES * n * d > backend.hardware().buffer_bytes


def each_chunk(batches: Batches, work: Callable[[slice], Result]) -> list[Result]:
    chunks, stage = batches.chunks(), Stage("members", batches.shape[0])
    results: list[Result] = []
    # Values that are not finite show in the results.
    with batches.backend.dense_work(min(batches.shape[1:])), np.errstate(all="ignore"):
        for start in range(0, len(chunks), CHUNKS_A_TURN):
            results += batches.backend.spread(work, turn := chunks[start : start + CHUNKS_A_TURN])
            stage.reach(turn[-1].stop)
    return results
