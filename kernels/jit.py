"""Declaring kernels. numba compiles each on first use, and is not imported for one that is cached.

A kernel takes arrays, numbers, None, and plain or named tuples of those. It returns nothing, an
integer or a bool, allocates nothing, and runs without Python's lock. A bool from Python is a
constant: each value has its own machine code, and `if record.flag:` compiles one branch.

Kernels belong in this folder, whose source keys the cache, and their modules import no numba.
"""

import ctypes
import gc
import os
import struct
from collections.abc import Callable, Hashable
from functools import cache, cached_property, update_wrapper
from hashlib import sha256
from threading import RLock
from typing import Annotated, Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from gpupca.kernels.cache import fetch
from gpupca.kernels.target import new_machine

# For a parameter that comes in many layouts, and should compile once for them all.
Strided = Annotated[np.ndarray, "strided"]
FAILED = -(1 << 63)  # what the machine code returns in place of an exception

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
_lock = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class _Function:
    def __init__(self, definition: Callable[..., Any]) -> None:
        self.definition = definition
        update_wrapper(self, definition)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"Only a kernel can call {self.definition.__name__}.")

    @cached_property
    def _numba_type_(self) -> Any:
        """numba asks for this when it meets the function in one that it is compiling."""
        from gpupca.kernels import compiler

        return compiler.function_type(self)


class helper(_Function):
    """A function for kernels to call."""


class inlined(_Function):
    """A helper that is written out at each call."""


class instruction(_Function):
    """A function that emits LLVM's code, given an `Emitter` before the caller's arguments."""


class Entry(NamedTuple):
    call: Callable[[bytes], int]
    words: struct.Struct


class kernel(helper):
    """A function for Python to call, compiled for each combination of argument types."""

    def __init__(self, definition: Callable[..., Any]) -> None:
        super().__init__(definition)
        kinds = [kind for name, kind in definition.__annotations__.items() if name != "return"]
        self.strided = [kind is Strided for kind in kinds] if Strided in kinds else None
        self.entries: dict[Hashable, Entry] = {}

    def __call__(self, *arguments: Any) -> Any:
        words: list[Any] = []
        kinds = _flatten(arguments, words)
        if self.strided:
            pairs = zip(kinds, self.strided, strict=True)
            kinds = tuple((*kind[:2], False) if strided else kind for kind, strided in pairs)
        call, layout = self.entries.get(kinds) or self._load(kinds, words)
        result = call(layout.pack(*words))
        if result == FAILED:
            raise RuntimeError(f"The kernel {self.definition.__name__} raised an exception.")
        return result

    def _load(self, kinds: tuple[Any, ...], words: list[Any]) -> Entry:
        name = f"{self.definition.__module__.rpartition('.')[2]}_{self.definition.__name__}"
        symbol = f"{name}_{sha256(repr(kinds).encode()).hexdigest()[:16]}"

        def build() -> bytes:
            # Compiling makes so many objects that collecting them would add a tenth to its time.
            collecting = gc.isenabled()
            try:
                gc.disable()
                from gpupca.kernels import compiler

                return compiler.object_file(self, kinds, symbol)
            finally:
                if collecting:
                    gc.enable()

        with _lock:
            if kinds not in self.entries:
                _engine().add_object_file(llvm.ObjectFileRef.from_data(fetch(symbol, build)))
                _engine().finalize_object()
                layout = "".join(
                    "d" if isinstance(word, float | np.floating) else "q" for word in words
                )
                call = _ENTRY(_engine().get_function_address(symbol))
                self.entries[kinds] = Entry(call, struct.Struct(layout))
        return self.entries[kinds]


@cache
def _engine() -> llvm.ExecutionEngine:
    """It takes its machine for good, and must outlive every thread that may be in a kernel."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), new_machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _flatten(values: tuple[Any, ...], words: list[Any]) -> tuple[Any, ...]:
    """The kind of each value, and an 8-byte word for each array and number.

    An array's word is the address of its Python object, from which the machine code reads its
    data, shape and strides far sooner than Python could.
    """
    kinds: list[Any] = []
    for value in values:
        if isinstance(value, np.ndarray):
            words.append(id(value))
            kinds.append((value.dtype, value.ndim, value.flags.c_contiguous))
        elif isinstance(value, tuple):
            kinds.append((type(value), _flatten(value, words)))
        elif value is None or isinstance(value, bool):
            kinds.append(value)
        else:
            words.append(value)
            kinds.append(float if isinstance(value, float | np.floating) else int)
    return tuple(kinds)
