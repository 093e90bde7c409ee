"""One CUDA device: finding it, its memory, and its rough speeds."""

from functools import cache
from importlib import import_module
from typing import Any

from gpupca.backends.base import Hardware

BUFFER_BYTES = 2 << 30
_INSUFFICIENT_DRIVER = 35
_INSTALL = 'pip install ".[cuda12]" or ".[cuda13]" in the checkout, to match what nvidia-smi says'


class CudaUnavailableError(RuntimeError):
    """CuPy, its libraries, the driver or a device is missing."""


class Card:
    """A device and the modules that drive it. All but the constructor need it to be current."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.xp, self.number = cupy, number
        self.cupyx = import_module("cupyx")
        self.cublas = cupy.cuda.cublas
        self.capability = int(cupy.cuda.Device(number).compute_capability)
        multiprocessors = self._attribute("MultiProcessorCount")
        self.resident_threads = multiprocessors * self._attribute("MaxThreadsPerMultiProcessor")

        # Read once: the driver can take milliseconds to tell the clocks and the float64 ratio.
        cores = multiprocessors * (64 if self.capability <= 80 else 128)
        self._single_rate = 0.75 * cores * self._attribute("ClockRate") * 1e3
        self._double_slowdown = self._attribute("SingleToDoublePrecisionPerfRatio")
        bus_bytes = self._attribute("GlobalMemoryBusWidth") / 8
        # Devices that share the host's memory may report no bus.
        self._read_rate = max(1e11, 0.85 * 2 * bus_bytes * self._attribute("MemoryClockRate") * 1e3)

    def _attribute(self, name: str) -> int:
        runtime = self.xp.cuda.runtime
        return runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), self.number)

    def name(self) -> str:
        return self.xp.cuda.runtime.getDeviceProperties(self.number)["name"].decode()

    def free_bytes(self) -> int:
        """What CuPy could still allocate, within any limit on its pool."""
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        limit = pool.get_limit()
        return max(0, min(free, limit - pool.used_bytes())) if limit else free

    def buffer_bytes(self) -> int:
        return _buffer_bytes(self.free_bytes())

    def hardware(self, tensor_cores: bool) -> Hardware:
        single, slowdown, free = self._single_rate, self._double_slowdown, self.free_bytes()
        # Data-centre cards have quick float64 and far larger tensor cores than the rest.
        data_centre = slowdown <= 2
        rates = {"float64": single if data_centre else single / slowdown, "float32": single}
        if tensor_cores:
            rates["float16"] = single * (8 if data_centre else 2)
        return Hardware(
            backend="cuda",
            free_bytes=free,
            buffer_bytes=_buffer_bytes(free),
            rates=rates,
            read_rate=self._read_rate,
            upload_rate=3e10 if data_centre else 1.2e10,
            eigh_rate=min(self._read_rate / 3, rates["float64"] / 4),
            eigh_latency=1.1e-5,
            step_latency=1.5e-3,
        )


def _buffer_bytes(free_bytes: int) -> int:
    # Block sizes set the order of the sums. A power of two keeps them, and so a result's last
    # bits, the same through small changes in free memory.
    return min(BUFFER_BYTES, 1 << max(0, free_bytes.bit_length() - 3))


_card = cache(Card)


def find_card(number: int | None) -> Card:
    """The given device or the current one, or an error that says what is missing."""
    try:
        cupy = import_module("cupy")
    except Exception as error:  # a CuPy built for another CUDA fails in several ways
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        state = "is not installed" if absent else f"does not load ({error})"
        raise CudaUnavailableError(f"CUDA needs CuPy, which {state}. Run {_INSTALL}.") from error

    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise CudaUnavailableError(
                "The NVIDIA driver is missing, or older than this CuPy's CUDA version. "
                "Install or update the driver until nvidia-smi runs."
            ) from error
        raise CudaUnavailableError(
            f"No CUDA device can be used ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "and that this process was not forked from one that had used CUDA."
        ) from error
    number = runtime.getDevice() if number is None else number
    if not 0 <= number < count:
        raise CudaUnavailableError(f"There is no CUDA device {number}: this process sees {count}.")

    # CuPy imports without these libraries, and loads each when it is first named.
    try:
        _ = cupy.cuda.cublas, cupy.cuda.cusolver, cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise CudaUnavailableError(
            f"CuPy cannot load the CUDA libraries cuBLAS, cuSOLVER and NVRTC. Run {_INSTALL}."
        ) from error
    return _card(cupy, number)
