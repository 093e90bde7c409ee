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


@cache
def modules() -> dict[str, ModuleType]:
    from tests.emulation.namespace import build

    return build()


@contextmanager
def install() -> Iterator[ModuleType]:
    """Make `import cupy` give the stand-in, which is also what this yields."""
    stand_ins = modules()
    before = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield stand_ins["cupy"]
    finally:
        for name in stand_ins:
            sys.modules.pop(name, None)
        sys.modules.update(before)
