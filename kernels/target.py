"""The processor that the kernels are compiled for. numba's variables can name another."""

import os
from functools import cache

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def _host_features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some systems, where the name implies them
        return ""


_NAMED = os.environ.get("NUMBA_CPU_NAME")
PROCESSOR = _NAMED or llvm.get_host_cpu_name()
FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or ("" if _NAMED else _host_features())
_PRESENT = {name[1:] for name in FEATURES.split(",") if name.startswith("+")}

REGISTER_BYTES = 64 if "avx512bw" in _PRESENT else 32 if "avx2" in _PRESENT else 16
VECTOR_BYTES = 2 * REGISTER_BYTES
CACHE_LINE = 64
# Whether one instruction sums four products of bytes in each lane of a register.
HAS_VNNI = ("avx512vnni" if REGISTER_BYTES == 64 else "avxvnni") in _PRESENT


def new_machine() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        PROCESSOR, FEATURES, opt=2, reloc=reloc, codemodel="jitdefault", jit=True
    )


machine = cache(new_machine)
