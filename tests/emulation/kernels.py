"""cupy.RawKernel: the CUDA source, compiled by the host's C++ compiler and run thread by thread."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.emulation import counters, device
from tests.emulation.array import ndarray, on_current_device

HERE = Path(__file__).parent
FLAGS = ("-std=c++17", "-O2", "-fPIC", "-fno-strict-aliasing", "-Wno-unknown-pragmas")
FLAGS += ("-U_FORTIFY_SOURCE",)  # which forbids a jump to another stack
# Without this x86 compilers convert to float16 in software, ten times slower.
FLAGS += ("-mf16c",) if os.uname().machine == "x86_64" else ()
FLAGS += tuple(os.environ.get("CXXFLAGS", "").split())

# Tests set this to run the last thread first. Where threads race, that changes the result.
backwards = False


@cache
def _library(code, counted):
    """Compiled once for each checkout: the result is kept beside Python's own byte code."""
    for name in re.findall(r"__global__ void (?:__launch_bounds__\(.*\)\s*)?(\w+)\(", code):
        code += f"\nEXPORT_LAUNCHER({name})"
    meet = re.search(r"__syncthreads|  MULTIPLY_TILES\(", code) is not None
    code = f"#define THREADS_MEET {meet:d}\n{code}"
    if counted:
        code += (HERE / "accesses.h").read_text()
    header = "".join(path.read_text() for path in sorted(HERE.glob("*.h")))
    digest = hashlib.sha256(f"{FLAGS}{header}{code}".encode()).hexdigest()[:24]
    path = HERE / "__pycache__" / f"kernel-{digest}.so"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            built = Path(folder) / path.name
            compiler, unlinked = [os.environ.get("CXX", "c++"), *FLAGS], built.with_suffix(".o")
            # Linked apart, so that the sanitizer's calls reach accesses.h and not its own library.
            hooks = ["-fno-sanitize=all", "-fsanitize=thread"] if counted else []
            command = [*compiler, *hooks, f"-I{HERE}", "-c", "-xc++", "-", "-o", unlinked]
            subprocess.run(command, input=code.encode(), check=True)
            subprocess.run([*compiler, "-shared", unlinked, "-o", built], check=True)
            built.replace(path)
    return ctypes.CDLL(str(path))


def _count(run, library, arguments):
    """An array is charged its loads and its stores, each up to its size: the rest hit a cache."""
    arrays = [one._values for one in arguments if isinstance(one, ndarray)]
    arrays.sort(key=lambda values: -values.size)  # the hooks look through them in order
    watched = np.array([(*byte_bounds(values), 0, 0) for values in arrays], np.uint64)
    library.watch(ctypes.c_void_p(watched.ctypes.data), len(arrays))
    run()
    library.watch(None, 0)
    sizes = np.array([counters.footprint(values) for values in arrays], np.uint64)
    counters.count(launches=1, bytes_moved=int(np.minimum(watched[:, 2:].T, sizes).sum()))


class RawKernel:
    def __init__(self, code, name):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        counted = bool(counters.active)
        library = _library(self.code, counted)
        describe = getattr(library, f"describe_{self.name}")
        describe.restype = ctypes.c_char_p
        parameters = re.findall(r"[pv][if]\d", describe().decode())
        slots = np.zeros(len(args), np.uint64)
        for index, (wanted, argument) in enumerate(zip(parameters, args, strict=True)):
            slots[index] = self._bits(argument, wanted, index)
        device.current.streams[-1].busy = True
        launch = getattr(library, f"launch_{self.name}")
        run = partial(launch, blocks, threads, backwards, ctypes.c_void_p(slots.ctypes.data))
        if counted:
            _count(run, library, args)
        else:
            run()

    def _bits(self, argument, wanted, index):
        """A GPU would take an argument of the wrong type and read nonsense from it."""
        if wanted[0] == "p" and argument is None:
            return 0
        if isinstance(argument, float):
            argument = np.float64(argument)
        passing = "p" if isinstance(argument, ndarray) else "v"
        kind = "f" if argument.dtype.name in ("float32", "float64") else "i"
        given = f"{passing}{kind}{argument.dtype.itemsize}"
        if given != wanted or isinstance(argument, np.ndarray):
            raise TypeError(f"Argument {index} of {self.name} is {given}, not {wanted}")
        if passing == "p":
            return on_current_device(argument).ctypes.data
        return argument.view(f"u{argument.itemsize}")
