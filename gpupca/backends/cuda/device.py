"""One CUDA device: its memory, and its rough speeds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from gpupca.backends.base import Hardware
from gpupca.backends.cuda.errors import (
    CudaUnavailableError,
    count_devices,
    explained,
    load_cupy,
    load_libraries,
)

BUFFER_BYTES = 2 << 30
# Beyond about this order, cuSOLVER's `syevd` is reported to refuse the size of its own workspace.
LARGEST_EIGH = 24_000


class Device:
    """A device and the modules that drive it. All but the constructor need it to be current."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.xp, self.number = cupy, number
        self.cupyx = import_module("cupyx")
        self.cublas = cupy.cuda.cublas
        self.capability = int(cupy.cuda.Device(number).compute_capability)
        self.multiprocessors = multiprocessors = self._attribute("MultiProcessorCount")
        self.resident_threads = multiprocessors * self._attribute("MaxThreadsPerMultiProcessor")

        # Read once: the driver can take milliseconds to tell the clocks and the float64 ratio.
        cores = multiprocessors * (64 if self.capability <= 80 else 128)
        self._single_rate = 0.75 * cores * self._attribute("ClockRate") * 1e3
        self._double_slowdown = self._attribute("SingleToDoublePrecisionPerfRatio")
        # Data-centre devices have quick float64 and far larger tensor cores than the rest.
        self._data_centre = self._double_slowdown <= 2
        bus_bytes = self._attribute("GlobalMemoryBusWidth") / 8
        # Devices that share the host's memory may report no bus.
        self._read_rate = max(1e11, 0.85 * 2 * bus_bytes * self._attribute("MemoryClockRate") * 1e3)

    def _attribute(self, name: str) -> int:
        runtime = self.xp.cuda.runtime
        return runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), self.number)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make it the current device, with clear errors should it be full or busy."""
        with explained(self.xp, self.number), self.xp.cuda.Device(self.number):
            yield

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

    def rates(self, halves: bool, whole: bool) -> dict[str, float]:
        """`Hardware.rates`, given whether its tensor cores multiply float16 and bytes well."""
        single = self._single_rate
        rates = {"float64": single / self._double_slowdown, "float32": single}
        if self._data_centre:
            rates["float64"] = single  # on tensor cores
        if halves:
            rates["float16"] = single * (8 if self._data_centre else 2)
        if whole:
            rates["int8"] = single * (16 if self._data_centre else 8)
        if whole and not self._data_centre:
            rates["split"] = rates["int8"] / 24  # 16 products, and cutting the cells up
        return rates

    def hardware(self, rates: dict[str, float]) -> Hardware:
        free = self.free_bytes()
        return Hardware(
            backend="cuda",
            free_bytes=free,
            buffer_bytes=_buffer_bytes(free),
            rates=rates,
            read_rate=self._read_rate,
            upload_rate=3e10 if self._data_centre else 1.2e10,
            eigh_rate=min(self._read_rate / 3, rates["float64"] / 4),
            eigh_latency=1.1e-5,
            step_latency=1e-3,
            round_latency=3e-4,
            reduced_step_reads=1.0 if "float16" in rates else None,
            largest_eigh=LARGEST_EIGH,
        )


def _buffer_bytes(free_bytes: int) -> int:
    # Block sizes set the order of the sums. A power of two keeps them, and so a result's last
    # bits, the same through small changes in free memory.
    return min(BUFFER_BYTES, 1 << max(0, free_bytes.bit_length() - 3))


_device = cache(Device)


def find_device(number: int | None) -> Device:
    """The given device or the current one, or an error that says what is missing."""
    cupy = load_cupy()
    count = count_devices(cupy)
    number = cupy.cuda.runtime.getDevice() if number is None else number
    if not 0 <= number < count:
        raise CudaUnavailableError(f"There is no CUDA device {number}: this process sees {count}.")
    load_libraries(cupy)
    return _device(cupy, number)
