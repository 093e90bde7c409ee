"""Every kernel that float data can need, run once on a matrix too small to take any time."""

from dataclasses import replace
from itertools import product
from tempfile import TemporaryFile

import numpy as np
import scipy.sparse

from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.backends.batched.cpu import CpuBatches
from gpupca.backends.cpu import CpuBackend, block_passes, machine
from gpupca.backends.cpu.compiled import narrow, panel, sparse
from gpupca.backends.cpu.compiled import product as fused
from gpupca.backends.cpu.walk import Walk
from gpupca.kernels import cache
from gpupca.sources import as_source
from gpupca.sources.centred import Centred


def compile_all() -> None:
    cache.folder().mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=cache.folder()).close()  # a fit would pass over a folder that is read-only
    for dtype, order, transposed in product((FLOAT32, FLOAT64), "CF", (False, True)):
        data = Centred(as_source(np.ones((4, 4), dtype, order)), transposed=transposed)
        _dense(Walk(data, 1, compiled=True, shares_blas=False))
    for dtype in (FLOAT32, FLOAT64):
        data = Centred(as_source(scipy.sparse.csr_array(np.ones((4, 4), dtype))))
        _sparse(Walk(data, 1, compiled=True, shares_blas=False))
        _batched(np.ones((4, 4, 4), dtype))


def _batched(values: np.ndarray) -> None:
    batches = CpuBatches(CpuBackend(), (1 << 20, 4, 4))
    _, scatters = batches.moments(values, None, True)
    batches.eigenpairs(scatters, 4, 0.0)
    for dtype in dict.fromkeys([values.dtype, FLOAT64]):
        batches.multiply(values, None, scatters, None, np.empty(values.shape, dtype))


def _dense(walk: Walk) -> None:
    upright, raw = not walk.data.transposed, walk.data.source.dtype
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
            panel.scatter_by_strips(walk, panel.Layout(walk, arithmetic), 0)


def _sparse(walk: Walk) -> None:
    sparse.scatter(walk)
    sparse.column_sums(walk)
    sparse.column_sums(replace(walk, data=walk.data.T))
    for given, wanted in product((FLOAT32, FLOAT64), repeat=2):
        vectors = np.ones((4, 4), given)
        sparse.normal_product(walk, vectors)
        for multiply in (sparse.project, sparse.transposed_product):
            multiply(walk, vectors, np.empty((4, 4), wanted))
