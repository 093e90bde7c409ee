"""Machine code on disk. Whatever is wrong with a file or the folder, the kernel compiles again."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from gpupca.kernels.target import FEATURES, PROCESSOR

# Read on import, as the kernels are, so that an upgrade under a running program cannot file the
# old code under the new key.
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_CHECKSUM_BYTES = sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("GPUPCA_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpupca")


@cache
def _toolchain() -> str:
    """Everything but its own name and types that a kernel's machine code depends on."""
    compiler = version("numba"), llvmlite.__version__, object.__basicsize__
    processor = llvm.get_process_triple(), PROCESSOR, FEATURES
    return sha256(_SOURCE + repr((compiler, processor)).encode()).hexdigest()[:24]


def fetch(symbol: str, build: Callable[[], bytes]) -> bytes:
    """The object file that defines `symbol`, from the cache or from `build`."""
    if not _SOURCE:  # a frozen program, whose kernels nothing tells from another version's
        return build()
    name = f"{_toolchain()}/{symbol}.o"
    # Without a home folder there is a RuntimeError.
    with suppress(OSError, RuntimeError):
        content = (folder() / name).read_bytes()
        if content[:_CHECKSUM_BYTES] == _checksum(name, content[_CHECKSUM_BYTES:]):
            return content[_CHECKSUM_BYTES:]
    code = build()
    with suppress(OSError, RuntimeError):
        _write(folder() / name, _checksum(name, code) + code)
    return code


def _checksum(name: str, code: bytes) -> bytes:
    return sha256(name.encode() + code).digest()


def _write(path: Path, content: bytes) -> None:
    # Only its owner can read a `tempfile`, and images are often built by one user for another.
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
