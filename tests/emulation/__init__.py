"""A stand-in for CuPy, so that the CUDA backend's logic runs on machines without a GPU.

The .cu files run unchanged, compiled as C++, and cuBLAS calls work from their raw pointers. It is
strict where CuPy is: device arrays never mix with NumPy's, new memory holds garbage, and only
functions and keywords that CuPy has exist. It shows nothing about speed or real concurrency.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

from tests.emulation import device
from tests.emulation.counters import Counts, counting
from tests.emulation.device import H100, RTX_4090, SMALL, Model

__all__ = ["H100", "RTX_4090", "SMALL", "Counts", "Model", "counting", "install"]


@cache
def modules(model: Model = H100) -> dict[str, ModuleType]:
    """Each model has its own `cupy`, by which the backend keeps what it has learnt of a device."""
    from tests.emulation.namespace import build

    return build()


@contextmanager
def install(model: Model = H100) -> Iterator[ModuleType]:
    """Make `import cupy` give the stand-in, which is also what this yields."""
    stand_ins, model_before, device.model = modules(model), device.model, model
    before = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield stand_ins["cupy"]
    finally:
        device.model = model_before
        for name in stand_ins:
            sys.modules.pop(name, None)
        sys.modules.update(before)
