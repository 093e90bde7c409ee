"""What the CPU backend loads, allocates and reports, and its eigensolver."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from gpupca.backends.cpu import CpuBackend
from gpupca.sources import as_source
from gpupca.sources.centred import Centred


def test_a_small_fit_does_not_load_numba():
    script = """
import sys, numpy, scipy.sparse, gpupca
X = numpy.random.default_rng(0).normal(size=(20_000, 100)).astype("float32")
for data in (X, X[:50], scipy.sparse.csr_array(X[:500])):
    gpupca.PCA(3, backend="cpu").fit_transform(data)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("shape", [(4_000_000, 16), (640, 100_000)])
def test_buffers_stay_bounded_on_many_threads(shape):
    backend, data = CpuBackend(threads=32), Centred(as_source(np.ones(shape, np.int8)))
    axes, out = np.ones((shape[1], 2), np.float32), np.empty((max(shape), 2), np.float32)
    tall = data if shape[0] > shape[1] else data.T

    def passes(data, tall, axes):
        backend.column_sums(data)
        backend.scatter(tall, "int16")
        backend.project(data, axes, out[: data.shape[0]])
        backend.map(data, lambda block, _: block[:, :2], np.dtype(np.float64), out)

    # Compile first: numba is very slow while allocations are traced.
    small = Centred(as_source(np.ones((2048, 1040), np.int8)))
    passes(small, small, np.ones((1040, 2), np.float32))
    tracemalloc.start()
    try:
        passes(data, tall, axes)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < backend.hardware().buffer_bytes


SPECTRA = {
    "power": 1 / np.arange(1, 121),
    "equal": np.ones(120),
    "rank 3": 1.0 * (np.arange(120) < 3),
    "zero": np.zeros(120),
    "close": 1 - 1e-9 * np.arange(120),
    "steep": np.logspace(0, -40, 120),
}


@pytest.mark.parametrize("count", [None, 1, 12, 24, 90, 0.5, 0.99])
@pytest.mark.parametrize("size", [1, 1e-90, 1e-200, 1e200])
@pytest.mark.parametrize("name", SPECTRA)
def test_eigh(name, size, count):
    spectrum = SPECTRA[name]
    needed = count or 120
    if isinstance(count, float):
        needed = min(120, (spectrum.cumsum() <= count * spectrum.sum()).sum() + 1)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(120, 120)))[0]
    for basis in (rotation, np.eye(120)):
        matrix = basis * spectrum @ basis.T
        values, vectors = CpuBackend().eigh(size * matrix, count)
        values, found = values / size, vectors.shape[1]
        assert found >= needed
        assert len(values) >= (120 if isinstance(count, float) else found)
        np.testing.assert_allclose(values, spectrum[: len(values)], atol=1e-14)
        np.testing.assert_allclose(matrix @ vectors, vectors * values[:found], atol=1e-13)
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(found), atol=1e-12)


def test_a_thread_count_below_one_is_refused():
    with pytest.raises(ValueError, match="threads must be at least 1"):
        CpuBackend(threads=0)
