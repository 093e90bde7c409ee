"""The client's backend during a Dask fit: small algebra here, products on the workers."""

from functools import reduce
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.backends.cluster.tasks import reduce_chunks
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.centring import centres_implicitly
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.dask import DaskSource


class ClusterBackend(CpuBackend):
    """The two passes that block Krylov makes, for data whose source is a `DaskSource`."""

    def __init__(self, setting: str) -> None:
        super().__init__()
        self.setting = setting  # chooses the backend on each worker
        self.total_variance = 0.0  # once known, lets sparse chunks be centred implicitly

    def normal_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        if not isinstance(data.source, DaskSource):
            return super().normal_product(data, vectors, implicit=implicit)
        if data.transposed:
            return self._times(data.T, self._times(data, vectors).astype(vectors.dtype))
        return self._run(data, _normal_product, _add, vectors)

    def project(self, data: Centred, axes: Array, out: Any, *, implicit: bool = False) -> bool:
        if not isinstance(data.source, DaskSource):
            return super().project(data, axes, out, implicit=implicit)
        out[:] = self._times(data, axes)
        return bool(np.isfinite(out).all())

    def _times(self, data: Centred, vectors: np.ndarray) -> np.ndarray:
        if data.transposed:
            return self._run(data, _transposed_product, _add, vectors)
        return self._run(data, _product, _stack, vectors)

    def _run(self, data: Centred, product: Any, combine: Any, vectors: np.ndarray) -> np.ndarray:
        assert isinstance(data.source, DaskSource)
        shifts = data.origin, data.offset, data.factor
        shared, own = (None, vectors) if data.transposed else (vectors, None)
        return reduce_chunks(
            self.setting,
            data.source,
            _on_chunk,
            combine,
            work_per_cell=vectors.shape[1],
            by_row=(data.root_weights, own),
            shared=(product, shifts, self.total_variance, shared),
        )


def _on_chunk(
    backend: Backend, chunk: Source, job: tuple, roots: np.ndarray | None, own: np.ndarray | None
) -> np.ndarray:
    product, (origin, offset, factor), total_variance, shared = job
    data = Centred(chunk, origin, offset, factor, roots)
    implicit = centres_implicitly(data, total_variance, working_dtype(chunk.dtype))
    vectors = backend.asarray(np.ascontiguousarray(own if shared is None else shared))
    return backend.to_host(product(backend, data, vectors, implicit))


def _normal_product(backend: Backend, data: Centred, vectors: Array, implicit: bool) -> Array:
    return backend.normal_product(data, vectors, implicit=implicit)


def _product(backend: Backend, data: Centred, vectors: Array, implicit: bool) -> Array:
    out = backend.xp.empty((data.shape[0], vectors.shape[1]), FLOAT64)
    backend.project(data, vectors, out, implicit=implicit)
    return out


def _transposed_product(backend: Backend, data: Centred, vectors: Array, implicit: bool) -> Array:
    return backend.transposed_product(data, vectors, implicit=implicit)


def _add(*parts: np.ndarray) -> np.ndarray:
    return reduce(np.add, parts)


def _stack(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts)
