"""The emulator and the backend against the real CuPy, which needs cuBLAS but no GPU or driver."""

import ast
import inspect
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import gpupca
from gpupca.backends.cuda import CudaBackend, NoDeviceError, gemm, tf32
from tests import emulation
from tests.conftest import HAS_GPU
from tests.emulation import array, cublas, device, products, sparse

cupy = pytest.importorskip("cupy", exc_type=ModuleNotFoundError)

# What tests use to look inside the stand-in.
OUR_OWN = {"count_upload", "holds", "release"}


def members(owner):
    if owner is cublas:
        names = [name for name in vars(owner) if name.startswith(("CUBLAS", "gemm"))]
    else:
        names = [name for name in vars(owner) if not name.startswith("_") or name == "_core"]
    return {name: vars(owner)[name] for name in names if name not in OUR_OWN}


def pairs():
    """The path of everything in the stand-in, with the stand-in's object and CuPy's own."""
    pending = [(name, one, import_module(name)) for name, one in emulation.modules().items()]
    pending.append(("MemoryPool", device.Pool, cupy.cuda.MemoryPool))
    pending.append(("csr_matrix", sparse.spmatrix, import_module("cupyx.scipy.sparse").csr_matrix))
    while pending:
        path, ours, real = pending.pop()
        for name, member in members(ours).items():
            try:
                twin = getattr(real, name, "missing")
            except ImportError:  # CuPy knows the name of a library that is not installed
                assert name != "cublas"
                continue
            yield f"{path}.{name}", member, twin
            emulated = getattr(member, "__module__", "").startswith(("tests.", "cupy"))
            opened = isinstance(member, SimpleNamespace | ModuleType) or (
                inspect.isclass(member) and emulated and not issubclass(member, sparse.spmatrix)
            )
            if opened and not isinstance(twin, str):
                pending.append((f"{path}.{name}", member, twin))


def signature(function):
    """That of a compiled function is the first line of its docstring, with C types."""
    if isinstance(function, cupy.ufunc):
        return None
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        line = (function.__doc__ or "").strip().partition("\n")[0].partition(" -> ")[0]
    if "(" not in line or not line.endswith(")"):
        return None
    parts, depth, parameters = [""], 0, []
    for letter in line[line.index("(") + 1 : -1].replace("\\", ""):
        depth += (letter in "([") - (letter in ")]")
        parts += [""] if letter == "," and not depth else []
        parts[-1] += "" if letter == "," and not depth else letter
    for part in filter(str.strip, parts):
        name, equals, _ = part.partition("=")
        parameters.append(name.partition(":")[0].split()[-1] + ("=None" if equals else ""))
    return inspect.signature(eval(f"lambda {', '.join(parameters)}: None"))


def test_cupy_has_every_name_of_the_stand_in():
    # CuPy's sparse matrices have these on their instances alone.
    of_instances = {f"csr_matrix.{name}" for name in ("data", "indices", "indptr", "row", "col")}
    missing = {path for path, _, real in pairs() if isinstance(real, str) and real == "missing"}
    assert missing - of_instances == set()


def test_constants_have_the_same_values():
    constants = {path: (ours, real) for path, ours, real in pairs() if type(ours) is int}
    assert len(constants) > 8
    assert {path for path, (ours, real) in constants.items() if ours != real} <= {"csr_matrix.ndim"}


def test_the_numbers_that_the_backend_spells_out():
    linalg, runtime = cupy._core._routines_linalg, cupy.cuda.runtime
    real = linalg.COMPUTE_TYPE_DEFAULT, linalg.COMPUTE_TYPE_TF32
    assert real == (tf32.DEFAULT, tf32.TF32)
    assert real == (products.COMPUTE_TYPE_DEFAULT, products.COMPUTE_TYPE_TF32)
    assert cupy._core.get_compute_type(np.float32) in real
    suffixes = {name: f"{8 * np.dtype(name).itemsize}{name[0].upper()}" for name in gemm.DATA_TYPES}
    for name, number in gemm.DATA_TYPES.items():
        assert getattr(runtime, f"CUDA_R_{suffixes[name]}", 10) == number  # 14.0 lacks CUDA_R_32I
    for name, number in gemm.COMPUTE_TYPES.items():
        assert getattr(cupy.cuda.cublas, f"CUBLAS_COMPUTE_{suffixes[name]}") == number


def test_the_stand_in_takes_no_keyword_that_cupy_lacks():
    wrong = {}
    for path, ours, real in pairs():
        written = inspect.isfunction(ours) and ours.__module__.startswith("tests.")
        theirs = signature(real) if written and callable(real) else None
        if theirs and not any(one.kind == one.VAR_KEYWORD for one in theirs.parameters.values()):
            optional = inspect.signature(ours).parameters.values()
            names = {one.name for one in optional if one.default is not one.empty}
            wrong[path] = names - set(theirs.parameters)
    assert len(wrong) > 50
    assert {path: names for path, names in wrong.items() if names} == {}


def test_the_batched_product_takes_its_arguments_in_the_same_order():
    ours, real = (signature(one.gemmStridedBatchedEx) for one in (cublas, cupy.cuda.cublas))
    assert [name.lower() for name in ours.parameters] == [name.lower() for name in real.parameters]


def test_every_call_in_the_package_fits_the_real_signature():
    checked, wrong = 0, []
    for file in Path(gpupca.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text("utf-8"))):
            names = ast.unparse(call.func).split(".") if isinstance(call, ast.Call) else []
            start = next((at + 1 for at, name in enumerate(names) if name in ("xp", "_xp")), None)
            if start is None or not all(map(str.isidentifier, names)):
                continue
            keywords = {one.arg: None for one in call.keywords if one.arg}
            try:
                function = reduce(getattr, names[start:], cupy)
                if theirs := signature(function):
                    theirs.bind_partial(*call.args, **keywords)
            except (AttributeError, TypeError) as error:
                wrong.append(f"{file.name}:{call.lineno}: {error}")
            checked += 1
    assert checked > 100
    assert wrong == []


def test_methods_lack_the_keywords_that_the_stand_in_refuses():
    for name in "max", "sum", "mean":
        assert array.MISSING_KEYWORDS.isdisjoint(signature(getattr(cupy.ndarray, name)).parameters)


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_the_real_cupy_without_a_device_is_explained():
    with pytest.raises(NoDeviceError):
        CudaBackend()
