"""The device array, and the rules for calling NumPy on its behalf."""

import operator
import sys
from types import SimpleNamespace

import numpy as np

from tests.emulation import counters, device, products
from tests.emulation.counters import count, footprint

# Keywords of NumPy's that CuPy's functions and methods lack.
MISSING_KEYWORDS = frozenset(
    {"where", "initial", "mean", "correction", "stable", "hermitian", "upper", "like", "subok"}
)


class ndarray:
    __module__ = "cupy"
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, allocation=None):
        if values.dtype.kind in "OSUMm" or values.dtype == np.longdouble:
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values, self._allocation = values, allocation or device.Allocation(values)

    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    flags = property(lambda self: self._values.flags)
    T = property(lambda self: ndarray(self._values.T, self._allocation))
    mT = property(lambda self: ndarray(self._values.mT, self._allocation))
    data = property(lambda self: SimpleNamespace(ptr=self._values.ctypes.data))
    device = property(lambda self: device.Device(self._allocation.device))

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def __dlpack__(self, *, stream=None, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, self._allocation.device

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if method != "__call__":
            return NotImplemented
        if "out" in options:
            (options["out"],) = options["out"]
        return call(ufunc, *inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        module = sys.modules[function.__module__.replace("numpy", "cupy")]
        return getattr(module, function.__name__)(*arguments, **options)

    def get(self, stream=None, order="C", out=None):
        if out is None:
            return np.array(self._fetched(), order=order)
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise TypeError("get() needs a NumPy array of the same shape and dtype")
        out[...] = self._fetched()
        return out

    def _fetched(self):
        count(synchronisations=1, downloaded=self.nbytes)
        return self._values

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise TypeError("set() needs a NumPy array of the same shape and dtype")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        device.pool.count_upload(arr.nbytes)
        if stream is None:
            self._values[...] = arr
        else:
            stream.queued.append((on_current_device(self), arr))

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key):
        key = _index(key)
        # An integer index gives a view in CuPy, where NumPy gives a scalar.
        chosen = self._values[key if any(k is ... for k in key) else (*key, ...)]
        if _gathers(key):
            count(launches=1, bytes_moved=2 * chosen.nbytes, synchronisations=_masks(key))
        return _wrap(chosen, [self])

    def __setitem__(self, key, value):
        key = _index(key)
        # Assigning through index arrays uploads the value; assigning to a slice does not.
        if not _gathers(key):
            value = _operand(value, [])
        if counters.active:
            target, given = np.asarray(self._values[key]), np.asarray(_unwrap(value))
            # CuPy skips the copy of an array onto itself.
            if target.__array_interface__ != given.__array_interface__:
                waits = _masks(key) if given.size > 1 else 0
                moved = footprint(target) + footprint(given)
                count(launches=1, bytes_moved=moved, synchronisations=waits)
        with np.errstate(all="ignore"):
            on_current_device(self)[key] = _unwrap(value)

    def __bool__(self):
        return bool(self._fetched())

    def __int__(self):
        return int(self._fetched())

    def __float__(self):
        return float(self._fetched())

    def __format__(self, specification):
        return format(self._values, specification)

    def __repr__(self):
        return repr(self._values)

    def item(self):
        return self._fetched().item()

    def tolist(self):
        return self._fetched().tolist()

    def astype(self, dtype, order="K", copy=True):
        return call(np.ndarray.astype, self, dtype, order, copy=copy)

    def sort(self, axis=-1):
        call(np.ndarray.sort, self, axis)

    def argsort(self, axis=-1):
        return call(np.argsort, self, axis, "stable")


def on_current_device(array):
    if array._allocation.device != device.current.device:
        raise ValueError("The array is not on the current device")
    return array._values


def _unwrap(value):
    return value._values if isinstance(value, ndarray) else value


def _index(key):
    return tuple(map(_unwrap, key if isinstance(key, tuple) else (key,)))


def _gathers(key):
    return any(isinstance(part, np.ndarray | list) for part in key)


def _masks(key):
    """The host must learn how many cells each mask selects."""
    return sum(isinstance(part, np.ndarray) and part.dtype == bool for part in key)


def _operand(value, seen):
    if isinstance(value, ndarray):
        seen.append(value)
        return on_current_device(value)
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(_operand(part, seen) for part in value)
    return value


def _wrap(result, operands):
    if isinstance(result, list | tuple):
        parts = [_wrap(part, operands) for part in result]
        return parts if isinstance(result, list) else tuple(parts)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    result = np.asarray(result)
    for operand in operands:
        if result is operand._values:
            return operand
        if result.base is not None and np.may_share_memory(result, operand._values):
            return ndarray(result, operand._allocation)
    return ndarray(result)


def call(function, *arguments, **options):
    """A NumPy function on device arrays. Like a GPU, it is silent about overflow and NaN."""
    if missing := MISSING_KEYWORDS.intersection(options):
        raise TypeError(f"CuPy's {function.__name__} has no keyword {min(missing)!r}")
    if isinstance(function, np.ufunc) and any(isinstance(one, list | tuple) for one in arguments):
        raise TypeError("Unsupported type <class 'list'>")
    operands = []
    arguments = _operand(arguments, operands)
    options = {name: _operand(value, operands) for name, value in options.items()}
    with np.errstate(all="ignore"):
        result = products.stand_in(function)(*arguments, **options)
    if counters.active:
        values = [operand._values for operand in operands]
        counters.count_call(function.__name__.strip("_"), arguments, options, values, result)
    return _wrap(result, operands)


def _method(function, reflected=False):
    if reflected:
        return lambda self, other: call(function, other, self)
    return lambda self, *arguments, **options: call(function, self, *arguments, **options)


for _name in (
    *("all", "any", "argmax", "argmin", "clip", "conj", "copy", "cumprod", "cumsum", "diagonal"),
    *("dot", "fill", "flatten", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat"),
    *("reshape", "round", "squeeze", "std", "sum", "swapaxes", "take", "trace", "transpose"),
    *("var", "view"),
):
    setattr(ndarray, _name, _method(getattr(np.ndarray, _name)))
for _name in ("abs", "neg", "pos", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(ndarray, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
):
    setattr(ndarray, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(ndarray, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), reflected=True))
    if _name != "matmul":
        setattr(ndarray, f"__i{_name}__", _method(getattr(operator, f"__i{_name}__")))


def array(source, dtype=None, copy=True, order="K"):
    if isinstance(source, ndarray):
        if not copy and source._allocation.device != device.current.device:
            copy = True
        values = np.array(source._values, dtype, copy=copy or None, order=order)
        if values is not source._values:
            count(launches=1, bytes_moved=footprint(source._values) + values.nbytes)
        return _wrap(values, [source])
    if isinstance(source, list | tuple) and any(isinstance(part, ndarray) for part in source):
        return call(np.array, source, dtype)
    values = np.array(source, dtype, order=order)
    device.pool.count_upload(values.nbytes)
    return ndarray(values)


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order or "K")


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def spoiled(new):
    """Fresh memory with every bit set, which is NaN in each float type."""
    if new.size:
        new._values.reshape(-1, order="A").view(np.uint8)[:] = 0xFF
    return new


def from_dlpack(tensor):
    """Takes host memory from an object that says that it is on a CUDA device."""
    if isinstance(tensor, ndarray):
        return tensor
    if tensor.__dlpack_device__()[0] != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return ndarray(np.from_dlpack(tensor))
