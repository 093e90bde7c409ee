"""The memory that this process may still take, under whichever limit is tightest."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller that MEMBERSHIP names: the limit's file, and the entries of memory.stat that
# the kernel cannot take back under pressure. Version 2 of control groups names none.
CONTROLLERS = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}
# Address space that is mapped and hardly used: LLVM, threads' stacks and heaps, BLAS's buffers.
MAPPED_BYTES = 512 << 20


def free_bytes() -> int:
    host = psutil.virtual_memory()
    return max(0, min([host.available, *_left_by_ulimit(), *_left_by_groups(host.total)]))


def _left_by_ulimit() -> Iterator[int]:
    if not hasattr(psutil, "RLIMIT_AS"):  # other systems do not enforce these limits
        return
    process = psutil.Process()
    for resource, usage in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        limit = process.rlimit(resource)[0]
        if limit != psutil.RLIM_INFINITY:
            left = limit - getattr(process.memory_info(), usage)
            yield left - min(MAPPED_BYTES, left // 2)


def _left_by_groups(host_bytes: int) -> Iterator[int]:
    for folder, limit_file, held in _limited_groups(host_bytes):
        with suppress(OSError, ValueError):
            usage = map(str.split, (folder / "memory.stat").read_text().splitlines())
            used = sum(int(size) for name, size in usage if name in held)
            yield int((folder / limit_file).read_text()) - used


@cache
def _limited_groups(host_bytes: int) -> list[tuple[Path, str, tuple[str, str]]]:
    """Slurm limits a group above the process's own. A container sees its own group as the root."""
    limited = []
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, own = line.split(":", 2)
        for group in (Path(own), *Path(own).parents) if controller in CONTROLLERS else ():
            folder = GROUPS / controller / group.relative_to("/")
            limit_file, held = CONTROLLERS[controller]
            with suppress(OSError, ValueError):  # no such file, or it says "max"
                if int((folder / limit_file).read_text()) < host_bytes:
                    limited.append((folder, limit_file, held))
    return limited
