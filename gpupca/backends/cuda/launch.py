"""Compiling the .cu files for the types at hand, and launching their kernels."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.backends.cuda.device import Device

BLOCK_THREADS = 256  # as in the kernels' launch bounds
INT32 = np.dtype(np.int32)
C_TYPES = {
    "bool": "unsigned char",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "BrainFloat",
    "float32": "float",
    "float64": "double",
}


@dataclass(frozen=True)
class Program:
    """A .cu file with the types that cells.cuh describes."""

    file: str
    stored: np.dtype = FLOAT32
    real: np.dtype = FLOAT64
    output: np.dtype = FLOAT32
    position: np.dtype = INT32
    transposed: bool = False
    gaps: bool = False
    missing_code: int | None = None
    width: int = 1
    slices: int = 1

    def code(self) -> str:
        # One text, because CuPy's disk cache does not notice a change in an included file.
        folder = files("gpupca.kernels")
        types = ("stored", "real", "output", "position")
        numbers = ("transposed", "gaps", "missing_code", "width", "slices")
        macros = {name: C_TYPES[getattr(self, name).name] for name in types}
        macros |= {name: f"{n:d}" for name in numbers if (n := getattr(self, name)) is not None}
        return "\n".join(
            [
                *(f"#define GPUPCA_{name.upper()} {value}" for name, value in macros.items()),
                (folder / "cells.cuh").read_text("utf-8"),
                (folder / self.file).read_text("utf-8"),
            ]
        )

    def launch(self, device: Device, name: str, threads: int, *arguments: Any) -> None:
        """Queue a kernel on the current stream. Integers go as 64 bits, and None as null."""
        if threads:
            grid = (-(-threads // BLOCK_THREADS),)
            typed = (
                np.int64(one) if isinstance(one, int | np.integer) else one for one in arguments
            )
            _kernel(device, self, name)(grid, (BLOCK_THREADS,), tuple(typed))


@cache
def _kernel(device: Device, program: Program, name: str) -> Any:
    return device.xp.RawKernel(program.code(), name)
