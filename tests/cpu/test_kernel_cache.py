"""Compiling kernels, and the cache that must never change or cost a result."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse
from gpupca.kernels.jit import Strided, kernel

import gpupca
from gpupca.kernels import cache, jit


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The key covers only the package's own kernels, so a test's need a cache to themselves."""
    monkeypatch.setenv("GPUPCA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(built, symbol="one"):
    assert cache.fetch(symbol, lambda: built.append(symbol) or b"machine code") == b"machine code"


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"]
)
def test_a_damaged_file_is_built_again_once(folder, damage):
    built = []
    fetch(built)
    fetch(built)
    (path,) = folder.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    fetch(built)
    fetch(built)
    assert built == ["one", "one"]


def test_a_folder_that_cannot_be_made_stops_only_precompile(folder):
    folder.touch()
    fetch([])
    with pytest.raises(FileExistsError):
        gpupca.precompile()


def test_no_home(monkeypatch):
    def homeless():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.delenv("GPUPCA_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(Path, "home", homeless)
    fetch([])


def test_a_failed_write_leaves_nothing(folder, monkeypatch):
    def half(path, content, write=Path.write_bytes):
        write(path, content[:20])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half)
    fetch([])
    assert not list(folder.glob("*/*"))


@pytest.mark.parametrize(
    ("name", "value"),
    [("_SOURCE", b"edited"), ("PROCESSOR", "other"), ("FEATURES", "+other"), ("version", str)],
)
def test_the_key_covers_source_processor_and_compiler(folder, monkeypatch, name, value):
    built = []
    monkeypatch.setattr(cache, "_toolchain", cache._toolchain.__wrapped__)
    fetch(built)
    monkeypatch.setattr(cache, name, value)
    fetch(built)
    assert len(built) == 2


def test_a_cached_kernel_runs_without_numba_and_compiles_with_it_disabled(folder):
    script = """
import sys, numpy
from gpupca.kernels.scatter import mirror
matrix = numpy.tril(numpy.ones((9, 9)))
mirror(matrix, 0, 9)
print(matrix.all(), "numba" in sys.modules)
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    for compiled in (True, False):
        said = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert said.split() == ["True", str(compiled)]


class Options(NamedTuple):
    span: tuple[int, int, int]
    scale: float
    negate: bool
    unused: None


def test_arguments_of_every_kind_arrive(folder):
    @kernel
    def copy(source: Strided, options: Options, out: np.ndarray) -> int:
        count = 0
        for i in range(options.span[0], options.span[1], options.span[2]):
            value = min(source[i, -1] * options.scale, 40)
            out[count] = -value if options.negate else value
            count += 1
        return count

    X, out = np.arange(30).reshape(10, 3), np.zeros(10)
    assert copy(X, Options((1, 9, 3), 2.0, False, None), out) == 3
    assert out[:3].tolist() == [10, 28, 40]
    assert copy(X[::-1, :2], Options((np.int64(9), 6, -2), np.float32(0.5), False, None), out) == 2
    assert out[:2].tolist() == [0.5, 3.5]
    assert len(copy.entries) == 1
    assert copy(X, Options((0, 1, 1), 1.0, True, None), out) == 1
    assert out[0] == -2


def test_an_exception_in_a_kernel_reaches_python(folder):
    @kernel
    def fail(count: int) -> None:
        if count:
            raise ValueError

    fail(0)
    with pytest.raises(RuntimeError, match="fail raised"):
        fail(1)


def test_precompile_covers_what_large_float_data_needs(folder, monkeypatch):
    """With kernels that do nothing, since only their names and types matter here."""
    from gpupca.backends.cpu import CpuBackend, machine
    from gpupca.sources import as_source
    from gpupca.sources.centred import Centred

    asked = set()

    def note(self, kinds, words):
        asked.add((self, kinds))
        return jit.Entry(lambda _: 1, type("Nothing", (), {"pack": lambda *_: b""}))

    forgetful = property(lambda _: {}, lambda self, empty: vars(self).update(entries=empty))
    monkeypatch.setattr(kernel, "_load", note)
    monkeypatch.setattr(kernel, "entries", forgetful, raising=False)
    monkeypatch.setattr(machine, "COMPILED_CELLS", 0)
    gpupca.precompile()
    precompiled, backend = set(asked), CpuBackend(2)
    for dtype in ("float32", "float64"):
        for shape in [(3000, 5), (1100, 1030), (70, 2000)]:
            X = np.ones(shape, dtype)
            sparse = scipy.sparse.csr_array(X * (np.arange(shape[1]) % 50 == 0))
            for given in (X, np.asfortranarray(X), X[:, ::2], sparse, sparse.tocsc()):
                data = Centred(as_source(given), root_weights=np.ones(shape[0]))
                backend.column_sums(data)
                tall = data if shape[0] > shape[1] else data.T
                for arithmetic in ("int16", dtype, "float64", "sparse"):
                    backend.scatter(tall, arithmetic)
                for view in (data, data.T):
                    V = np.ones((3, view.shape[1]), dtype).T
                    backend.project(view, V, np.empty((view.shape[0], 3), dtype), implicit=True)
                    backend.normal_product(view, V.astype(float), implicit=True)
    assert asked == precompiled
