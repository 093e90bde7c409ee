"""Each reason that a GPU cannot be used has an error that names it and its remedy."""

import sys
from types import SimpleNamespace

import pytest

from gpupca import PCA, show_config
from gpupca.backends.cuda import CudaBackend, CudaUnavailableError, NoDeviceError
from gpupca.backends.cuda.errors import install_advice
from tests.cuda.matrices import normal
from tests.emulation import cublas, device


def raising(error):
    def fail(*_):
        raise error

    return fail


def test_missing_cupy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(NoDeviceError, match=r"CuPy, which is not installed.*pip install"):
        CudaBackend()


@pytest.mark.parametrize(
    ("version", "words"),
    [("12.8", '".[cuda12]", to match torch'), ("13.0", '".[cuda13]", to'), ("11.8", "upgrade")],
)
def test_install_advice_follows_torch(monkeypatch, tmp_path, version, words):
    torch = SimpleNamespace(version=SimpleNamespace(cuda=version))
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert words in install_advice()

    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('too slow to import')")
    (tmp_path / "torch/version.py").write_text(f"cuda = {version!r}")
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.syspath_prepend(tmp_path)
    assert words in install_advice()


@pytest.mark.parametrize("torch", [None, SimpleNamespace(version=SimpleNamespace(cuda=None))])
def test_without_a_torch_for_cuda_the_driver_decides(monkeypatch, torch):
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert "nvidia-smi" in install_advice()


@pytest.mark.parametrize(
    ("status", "driver", "kind", "words"),
    [
        (35, 0, NoDeviceError, "driver is missing"),
        (35, 11080, CudaUnavailableError, "too old"),
        (100, 13000, NoDeviceError, "CUDA_VISIBLE_DEVICES"),
        (3, 13000, CudaUnavailableError, "forked"),
    ],
)
def test_a_missing_driver_or_device_is_named(emulated, monkeypatch, status, driver, kind, words):
    monkeypatch.setattr(device.runtime, "getDeviceCount", raising(device.CUDARuntimeError(status)))
    monkeypatch.setattr(device.runtime, "driverGetVersion", lambda: driver)
    with pytest.raises(kind, match=words) as raised:
        CudaBackend()
    assert raised.type is kind


def test_missing_libraries_are_named(emulated, monkeypatch):
    monkeypatch.delattr(emulated.xp.cuda, "cusolver")
    monkeypatch.setitem(vars(emulated.xp.cuda), "__getattr__", raising(ImportError()))
    with pytest.raises(CudaUnavailableError, match="cuSOLVER"):
        CudaBackend()


def test_rocm_is_named(emulated, monkeypatch):
    monkeypatch.setattr(device.runtime, "is_hip", True)
    with pytest.raises(CudaUnavailableError, match="ROCm"):
        CudaBackend()


def test_a_device_that_does_not_exist_is_named(cuda):
    with pytest.raises(CudaUnavailableError, match="no CUDA device 99"):
        CudaBackend(99)


@pytest.mark.parametrize(
    ("owner", "name", "value", "kind", "words"),
    [
        (device.pool, "limit", 1000, MemoryError, "is full"),
        (device.runtime, "memGetInfo", raising(device.CUDARuntimeError(2)), MemoryError, "is full"),
        (cublas, "gemmStridedBatchedEx", raising(cublas.CUBLASError(3)), MemoryError, "is full"),
        (
            device.runtime,
            "memGetInfo",
            raising(device.CUDARuntimeError(46)),
            CudaUnavailableError,
            "is busy",
        ),
    ],
)
def test_a_full_or_busy_device_is_named_and_tried_again(
    unchecked, monkeypatch, capsys, owner, name, value, kind, words
):
    with monkeypatch.context() as broken:
        broken.setattr(owner, name, value)
        with pytest.raises(kind, match=rf'{words}.*backend="cpu"'):
            PCA(2, backend="cuda").fit(normal(50, 4))
        show_config()
        assert words in capsys.readouterr().out
    assert "float16" in unchecked.hardware().rates
