"""The emulated devices: their properties, memory, streams and events."""

import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.emulation.counters import count

COUNT = 2
# The numbers of cudaDeviceAttr, and the fields of `Model` that answer them.
ATTRIBUTES = {
    "ClockRate": (13, "clock_khz"),
    "MultiProcessorCount": (16, "multiprocessors"),
    "MemoryClockRate": (36, "memory_clock_khz"),
    "GlobalMemoryBusWidth": (37, "bus_bits"),
    "MaxThreadsPerMultiProcessor": (39, "threads"),
    "SingleToDoublePrecisionPerfRatio": (87, "float64_slowdown"),
}


@dataclass(frozen=True)
class Model:
    """What the driver says of a kind of device."""

    name: str
    capability: str
    total_bytes: int
    multiprocessors: int
    threads: int  # resident on each multiprocessor
    clock_khz: int
    memory_clock_khz: int
    bus_bits: int
    float64_slowdown: int


H100 = Model("H100", "90", 80 << 30, 132, 2048, 1_980_000, 2_619_000, 5120, 2)
RTX_4090 = Model("RTX 4090", "89", 24 << 30, 128, 1536, 2_520_000, 10_501_000, 384, 64)
# A GTX 1650, of whose 4 GB other programs have left a little.
SMALL = Model("GTX 1650", "75", 256 << 20, 14, 1024, 1_665_000, 4_001_000, 128, 32)
model = H100


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        RuntimeError.__init__(self, f"CUDA error {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    __init__ = CUDARuntimeError.__init__


class Allocation:
    """Counts against the pool for as long as any array uses it."""

    def __init__(self, values):
        self.bounds, self.device = byte_bounds(values), current.device
        with pool.lock:
            if pool.used + values.nbytes > min(pool.limit or model.total_bytes, model.total_bytes):
                raise OutOfMemoryError(f"Out of memory allocating {values.nbytes:,} bytes.")
            pool.used += values.nbytes
            pool.peak = max(pool.peak, pool.used)
            pool.live.add(self)
        weakref.finalize(self, pool.release, values.nbytes)


class Pool:
    """CuPy's MemoryPool, and two counts for tests: `peak` and `uploaded`, in bytes."""

    def __init__(self):
        self.lock = threading.RLock()
        self.used = self.peak = self.limit = self.uploaded = 0
        self.live = weakref.WeakSet()

    def used_bytes(self):
        return self.used

    def total_bytes(self):
        return self.used

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        """Nothing is cached."""

    def get_limit(self):
        return self.limit

    def set_limit(self, size=None):
        self.limit = size or 0

    def release(self, size):
        with self.lock:
            self.used -= size

    def count_upload(self, size):
        count(uploaded=size)
        with self.lock:
            self.uploaded += size

    def holds(self, first, last):
        """Whether these addresses lie within one allocation."""
        with self.lock:
            return any(one.bounds[0] <= first and last <= one.bounds[1] for one in self.live)


pool = Pool()


class Stream:
    """Copies given to a stream happen only when it is synchronised, so a missed wait shows.

    Kernels run at once, but the stream is `busy` until then.
    """

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr, self.queued, self.busy = 0 if null else id(self), [], False

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *_):
        current.streams.pop()

    def record(self, event=None):
        return Event()

    def wait_event(self, event):
        assert isinstance(event, Event)

    def synchronize(self):
        # The upload threads wait for streams of their own, which holds up no kernel.
        count(synchronisations=int(self is current.streams[-1]))
        while self.queued:
            np.copyto(*self.queued.pop(0), casting="no")
        self.busy = False


class Event:
    pass


class _Current(threading.local):
    def __init__(self):
        self.device, self.streams = 0, [Stream(null=True)]


current = _Current()


class Device:
    compute_capability = property(lambda self: model.capability)

    def __init__(self, device=None):
        self.id, self._before = current.device if device is None else device, []

    def __enter__(self):
        self._before.append(current.device)
        current.device = self.id
        return self

    def __exit__(self, *_):
        current.device = self._before.pop()

    def synchronize(self):
        current.streams[-1].synchronize()


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    is_hip=False,
    deviceGetAttribute=lambda number, device: getattr(model, dict(ATTRIBUTES.values())[number]),
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
    getDevice=lambda: current.device,
    getDeviceCount=lambda: COUNT,
    getDeviceProperties=lambda device: {"name": f"Emulated GPU ({model.name})".encode()},
    memGetInfo=lambda: (max(0, model.total_bytes - pool.used), model.total_bytes),
    **{f"cudaDevAttr{name}": number for name, (number, _) in ATTRIBUTES.items()},
)
