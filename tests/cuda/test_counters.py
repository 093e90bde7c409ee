"""The emulator's counts, on work whose cost is known."""

import numpy as np
import pytest

from gpupca.backends.base import FLOAT32
from gpupca.backends.cuda import CudaBackend
from gpupca.sources import as_source
from gpupca.sources.centred import Centred
from tests import emulation
from tests.cuda.matrices import normal

N, D = 4096, 8
SIZE = 4 * N * D


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda xp, X: X[5:].T.reshape(D, -1)[:, None], {"launches": 0, "bytes_moved": 0}),
        (lambda xp, X: X + X[0], {"launches": 1, "bytes_moved": 2 * SIZE + 4 * D}),
        (lambda xp, X: xp.negative(X, out=X), {"bytes_moved": 2 * SIZE}),
        (lambda xp, X: X.__imul__(2), {"bytes_moved": 2 * SIZE}),
        (lambda xp, X: X.get(), {"synchronisations": 1, "downloaded": SIZE}),
        (lambda xp, X: float(X.sum()), {"synchronisations": 1, "narrow_reductions": 0}),
        (lambda xp, X: X[X > 0], {"synchronisations": 1}),
        (lambda xp, X: X.mean(axis=0), {"narrow_reductions": 1}),
        (lambda xp, X: X.sum(axis=1), {"narrow_reductions": 0}),
        (lambda xp, X: xp.einsum("ij,ij->i", X, X), {"tiny_products": N}),
        (lambda xp, X: X[:, None] @ X[:, :, None], {"tiny_products": N}),
        (lambda xp, X: X.T @ X, {"tiny_products": 0, "multiply_adds": {"float32": N * D * D}}),
        (lambda xp, X: X @ xp.ones(D), {"multiply_adds": {"float64": N * D}}),
    ],
)
def test_array_operations(emulated, work, expected):
    X = emulated.asarray(normal(N, D))
    with emulation.counting() as counts:
        work(emulated.xp, X)
    assert {name: getattr(counts, name) for name in expected} == expected


def test_a_kernel_is_charged_what_it_touches(emulated):
    data = Centred(as_source(emulated.asarray(normal(N, D))))
    with emulation.counting() as counts:
        emulated.fold(data, lambda block, _: block[0], FLOAT32)
    ((site, moved),) = counts.sites["bytes_moved"].most_common(1)
    assert site.startswith("cuda/centring.py")
    assert 2 * SIZE <= moved < 2.01 * SIZE


def test_each_model_has_its_own_figures():
    figures = []
    for model in emulation.H100, emulation.RTX_4090, emulation.SMALL:
        with emulation.install(model):
            figures.append(CudaBackend().hardware())
    assert (np.diff([hardware.free_bytes for hardware in figures]) < 0).all()
    assert (np.diff([hardware.rates["float64"] for hardware in figures]) < 0).all()
