"""The modules `cupy` and `cupyx`. Before adding a name, check that CuPy has it."""

from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.emulation import array, cublas, device, products, sparse
from tests.emulation.kernels import RawKernel

CONSTANTS = """bool_ dtype finfo float16 float32 float64 iinfo inf int8 int16 int32 int64 intp nan
    newaxis pi promote_types uint8 uint16 uint32 uint64"""
UFUNCS = """abs absolute add bitwise_and bitwise_or bitwise_xor ceil copysign cos divide equal exp
    exp2 expm1 floor fmax fmin frexp greater greater_equal hypot isfinite isinf isnan ldexp
    left_shift less less_equal log log1p log2 logical_and logical_not logical_or matmul maximum
    minimum multiply negative not_equal power reciprocal right_shift rint sign signbit sin sqrt
    square subtract tanh"""
# Functions whose first argument must be a device array.
ON_ARRAYS = """all any argmax argmin argpartition array_equal ascontiguousarray asfortranarray
    bincount broadcast_to clip copy copyto count_nonzero cumsum diag diagonal diff dot expand_dims
    fill_diagonal flatnonzero flip full_like max may_share_memory mean median min moveaxis
    nan_to_num nanmax nanmean nanmedian nanmin nansum nonzero ones_like outer partition percentile
    prod put_along_axis quantile repeat reshape roll searchsorted shares_memory sort squeeze std sum
    swapaxes take take_along_axis tensordot tile trace transpose tril triu unique var vdot where
    zeros_like"""
OTHERS = """arange column_stack concatenate einsum eye full hstack identity linspace ones stack
    tril_indices triu_indices vstack zeros"""
LINALG = "cholesky det eigh eigvalsh inv lstsq norm pinv qr slogdet solve svd"
# Keywords that CuPy lacks on particular functions.
REFUSED = {
    "argpartition": {"kind"},
    "clip": {"min", "max"},
    "count_nonzero": {"keepdims"},
    "einsum": {"out"},
    "partition": {"kind"},
    "take": {"mode"},
}


def _function(original, needs_array=False):
    def function(*arguments, **options):
        if needs_array and not isinstance(arguments[0], array.ndarray):
            raise TypeError(f"{original.__name__} got {type(arguments[0])}, not a CuPy array")
        if refused := REFUSED.get(original.__name__, set()).intersection(options):
            raise TypeError(f"CuPy's {original.__name__} has no keyword {min(refused)!r}")
        return array.call(original, *arguments, **options)

    return function


class Generator:
    def __init__(self, seed=None):
        draws = np.random.default_rng(seed)
        for name in ("integers", "random", "standard_normal", "uniform"):
            setattr(self, name, _function(getattr(draws, name)))


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None, is_package=True), __path__=[])
    return module


def _cuda():
    return _module(
        "cupy.cuda",
        Device=device.Device,
        Event=device.Event,
        Stream=device.Stream,
        cublas=cublas,
        cusolver=SimpleNamespace(),
        driver=SimpleNamespace(CUDADriverError=device.CUDADriverError),
        get_cublas_handle=lambda: 1,
        get_current_stream=lambda: device.current.streams[-1],
        memory=SimpleNamespace(OutOfMemoryError=device.OutOfMemoryError),
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        runtime=device.runtime,
    )


def build():
    linalg = _module(
        "cupy.linalg",
        LinAlgError=np.linalg.LinAlgError,
        **{name: _function(getattr(np.linalg, name), True) for name in LINALG.split()},
    )
    cupy = _module(
        "cupy",
        __version__="14.0.0",
        _core=SimpleNamespace(
            get_compute_type=products.get_compute_type, set_compute_type=products.set_compute_type
        ),
        ndarray=array.ndarray,
        RawKernel=RawKernel,
        argsort=lambda a, axis=-1, kind=None: array.ndarray.argsort(a, axis),
        array=array.array,
        asarray=array.asarray,
        asnumpy=array.asnumpy,
        cuda=_cuda(),
        empty=lambda *given, **options: array.spoiled(array.call(np.empty, *given, **options)),
        empty_like=lambda a, dtype=None: array.spoiled(array.call(np.empty_like, a, dtype)),
        from_dlpack=array.from_dlpack,
        get_default_memory_pool=lambda: device.pool,
        linalg=linalg,
        random=_module("cupy.random", default_rng=Generator),
        **{name: getattr(np, name) for name in CONSTANTS.split()},
        **{name: _function(getattr(np, name)) for name in f"{UFUNCS} {OTHERS}".split()},
        **{name: _function(getattr(np, name), True) for name in ON_ARRAYS.split()},
    )
    kinds = ("coo_matrix", "csc_matrix", "csr_matrix", "issparse", "spmatrix", "vstack")
    matrices = _module("cupyx.scipy.sparse", **{name: getattr(sparse, name) for name in kinds})
    scipy = _module("cupyx.scipy", sparse=matrices)
    cupyx = _module(
        "cupyx", empty_pinned=np.empty, errstate=lambda *, linalg: nullcontext(), scipy=scipy
    )
    everything = cupy, cupy.cuda, cupy.linalg, cupy.random, cupyx, scipy, matrices
    return {module.__name__: module for module in everything}
