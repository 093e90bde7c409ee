"""Every kernel that float data can need, run once on a matrix too small to take any time."""

from dataclasses import replace
from functools import partial
from itertools import product
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import scipy.sparse
from joblib import Parallel, delayed

from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.backends.batched.cpu import CpuBatches
from gpupca.backends.cpu import CpuBackend, block_passes, machine
from gpupca.backends.cpu.blas_threads import allowed_threads
from gpupca.backends.cpu.compiled import narrow, panel, sparse
from gpupca.backends.cpu.compiled import product as fused
from gpupca.backends.cpu.compiled.packing import Layout
from gpupca.backends.cpu.walk import Walk
from gpupca.kernels import cache
from gpupca.sources import as_source
from gpupca.sources.centred import Centred

FLOATS: tuple[np.dtype, ...] = FLOAT32, FLOAT64
MOST_WORKERS = 4  # each takes about 400 MB, and four jobs are much longer than the rest


def cache_folder() -> str:
    try:
        return str(cache.folder())
    except RuntimeError:
        return "none, as there is no home folder: set GPUPCA_CACHE_DIR"


def compile_all() -> None:
    cache.folder().mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=cache.folder()).close()  # a fit would pass over a folder that is read-only
    jobs = []
    for dtype in FLOATS:
        values = np.ones((4, 4), dtype)
        jobs += [partial(_dense, *case) for case in product((values, values.T), (False, True))]
        jobs += [partial(_sparse, values), partial(_batched, np.ones((4, 4, 4), dtype))]
    # numba holds Python's lock, so only processes can share the work.
    workers = min(allowed_threads(), MOST_WORKERS)
    Parallel(workers, backend="loky", batch_size=1)(delayed(job)() for job in jobs)
    # joblib may have reused workers that were started with another cache.
    for job in jobs:
        job()


def _walk(matrix: Any, transposed: bool = False) -> Walk:
    data = Centred(as_source(matrix), transposed=transposed)
    return Walk(data, 1, compiled=True, shares_blas=False)


def _batched(values: np.ndarray) -> None:
    batches = CpuBatches(CpuBackend(), (1 << 20, 4, 4))
    _, scatters = batches.moments(values, None, True)
    batches.eigenpairs(scatters, 4, 0.0)
    for dtype in dict.fromkeys([values.dtype, FLOAT64]):
        batches.multiply(values, None, scatters, None, np.empty(values.shape, dtype))


def _dense(values: np.ndarray, transposed: bool) -> None:
    walk, upright, raw = _walk(values, transposed), not transposed, values.dtype
    if upright:
        panel.column_sums(walk)
        narrow.scatter(walk)
    for dtype in dict.fromkeys([raw, FLOAT64]):
        block_passes.fold(walk, lambda block, _: block[0], dtype)
        if not machine.IS_X86:
            continue
        vectors = np.ones((4, 4), dtype)
        fused.normal_product(walk, vectors)
        for passes in (fused, narrow) if upright else (fused,):
            passes.project(walk, vectors, np.empty_like(vectors))
        reduced = ["int16", *["grid"] * upright] if dtype == FLOAT32 else []
        for arithmetic in (dtype.name, *reduced):
            panel.scatter(walk, arithmetic, 0)
            panel.scatter_by_strips(walk, Layout(walk, arithmetic), 0)
        if dtype == FLOAT32 and upright:
            panel.scatter(walk, "int16", 0, (np.arange(4), vectors))


def _sparse(values: np.ndarray) -> None:
    walk = _walk(scipy.sparse.csr_array(values))
    sparse.scatter(walk)
    sparse.column_sums(walk)
    sparse.column_sums(replace(walk, data=walk.data.T))
    for given, wanted in product(FLOATS, repeat=2):
        vectors = np.ones((4, 4), given)
        sparse.normal_product(walk, vectors)
        for multiply in (sparse.project, sparse.transposed_product):
            multiply(walk, vectors, np.empty((4, 4), wanted))
