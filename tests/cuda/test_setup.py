"""Finding a device, checking it, compiling for it, and reporting on it."""

import sys
from importlib.resources import files

import ml_dtypes
import numpy as np
import pytest

from gpupca import PCA, show_config
from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.backends.cuda import CudaBackend
from gpupca.backends.cuda.launch import Program
from gpupca.backends.cuda.self_check import LEAST_TRUNCATION, tensor_core_truncation
from gpupca.sources import as_source
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from tests import emulation
from tests.cuda.matrices import assert_within_rounding, blocks_of, centred_pair, normal
from tests.emulation import cublas, device, products
from tests.emulation.nvrtc import compiled

KERNEL_FILES = sorted(f.name for f in files("gpupca.kernels").iterdir() if f.name.endswith(".cu"))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", KERNEL_FILES)
def test_nvrtc_compiles_each_file(file, architecture):
    architecture = max(architecture, "sm_80") if file.startswith("fused") else architecture
    assert ".entry" in compiled(Program(file, real=FLOAT32).code(), architecture)


@pytest.mark.parametrize(
    "program",
    [
        Program("centre.cu", np.dtype("int8"), FLOAT32, gaps=True, missing_code=-127, width=4),
        Program("pack_bytes.cu", slices=4),
        Program("panels.cu", real=np.dtype("int32"), slices=4),
        Program("partials.cu", real=FLOAT32, output=np.dtype("float16")),
    ],
    ids=lambda program: program.file,
)
def test_nvrtc_compiles_each_option(program):
    assert ".entry" in compiled(program.code(), "sm_75")


@pytest.mark.parametrize("name", ["bool", "uint64", "float16", "bfloat16"])
def test_nvrtc_compiles_the_unusual_types(name):
    stored = np.dtype(getattr(ml_dtypes, name, name))
    program = Program("pack_half.cu", stored, working_dtype(stored), FLOAT64, transposed=True)
    assert ".entry" in compiled(program.code(), "sm_75")


def test_data_on_another_device_stays_there(emulated):
    cupy = emulated.xp
    with cupy.cuda.Device(1):
        X = cupy.asarray(normal(300, 6))
    assert PCA(2).fit_transform(X).device.id == 1
    assert cupy.cuda.Device().id == 0


def test_the_self_check_passes(cuda):
    assert "float16" in cuda.hardware().rates


def test_rounding_allows_for_the_truncation_that_the_device_shows(unchecked, monkeypatch):
    monkeypatch.setattr(cublas, "adder_bits", 25)
    assert tensor_core_truncation(unchecked.device) > LEAST_TRUNCATION
    X = normal(5000, 12)
    for case in X, X[:, :1] + 0.01 * X, (1.5 + 0.1 * X).astype(np.float16):
        data, B = centred_pair(case, plain=True)
        assert_within_rounding(unchecked, unchecked.scatter(data, "float16"), B)


@pytest.mark.parametrize("arithmetic", ["float32", "float64"])
def test_rounding_allows_for_products_added_in_sequence(emulated, monkeypatch, arithmetic):
    """Every row is the same, so the roundings of a sum all lean one way."""
    monkeypatch.setattr(products, "in_sequence", True)
    row = np.random.default_rng(0).uniform(1, 2, 64).astype(arithmetic)
    scatter = emulated.scatter(Centred(as_source(np.tile(row, (4096, 1)))), arithmetic)
    exact, rounding = 4096 * row.astype(float) ** 2, scatter.rounding
    errors = abs(scatter.matrix.get().diagonal() - exact)
    assert (errors <= rounding.relative * exact + rounding.bias).all()


@pytest.mark.parametrize("fault", ["short adders", "no such product", "too old"])
def test_a_device_that_fails_gets_plain_cublas(unchecked, monkeypatch, fault):
    if fault == "short adders":
        monkeypatch.setattr(cublas, "adder_bits", 20)
    elif fault == "no such product":
        monkeypatch.setattr(cublas, "_SUPPORTED", cublas._SUPPORTED - {(2, 2, 0, 68)})
    else:
        monkeypatch.setattr(unchecked.device, "capability", 61)
    assert "float16" not in unchecked.hardware().rates
    assert PCA(2, backend="cuda").fit(normal(20_000, 64)).plan_.arithmetic != "float16"


def test_slow_float64_reaches_the_planner():
    with emulation.install(emulation.RTX_4090):
        rates = CudaBackend().hardware().rates
    assert rates["float32"] == 64 * rates["float64"]


def test_a_fit_does_not_ask_the_driver_for_its_slow_attributes(emulated, monkeypatch):
    monkeypatch.delattr(device.runtime, "deviceGetAttribute")
    assert PCA(2, backend="cuda").fit(normal(50, 4)).plan_.backend == "cuda"


@pytest.mark.parametrize("name", ["bfloat16", "float16", "int8"])
def test_torch_chunks_are_borrowed(emulated, name):
    torch = pytest.importorskip("torch")

    class OnDevice(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 0

    tensor = (10 * torch.from_numpy(normal(8, 50))).to(getattr(torch, name)).T

    class TensorSource(Source):
        shape, device, in_memory = (50, 8), 0, True
        dtype = np.dtype(getattr(ml_dtypes, name, name))

        def read(self, rows, columns=slice(None)):
            return tensor.as_subclass(OnDevice)[rows, columns]

    source, want = TensorSource(), tensor.double().numpy()
    np.testing.assert_array_equal(blocks_of(emulated, Centred(source)), want)
    np.testing.assert_array_equal(emulated.to_host(source.read(slice(9))).astype(float), want[:9])


def test_show_config_describes_the_device(emulated, capsys):
    show_config()
    report = capsys.readouterr().out
    assert f"numpy           {np.__version__}" in report
    assert "Emulated GPU" in report
    assert "passed the self-check" in report


def test_show_config_says_why_cuda_is_unavailable(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    show_config()
    assert "CuPy, which is not installed" in capsys.readouterr().out


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cupy, a: a + np.ones(3),
        lambda cupy, a: np.ones((3, 3)) @ a,
        lambda cupy, a: np.asarray(a),
        lambda cupy, a: cupy.sqrt(np.ones(3)),
        lambda cupy, a: a.max(initial=0),
        lambda cupy, a: cupy.vecdot(a, a),
    ],
)
def test_the_stand_in_is_as_strict_as_cupy(cuda, misuse):
    with pytest.raises((TypeError, AttributeError)):
        misuse(cuda.xp, cuda.xp.ones(3))
