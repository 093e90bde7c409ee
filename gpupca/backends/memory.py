"""Refusing work that cannot fit, before it starts."""

from gpupca.backends.base import Hardware

# Asking how much memory is free takes longer than work this small does.
UNCHECKED_BYTES = 1 << 26


def require_memory(needed: int, hardware: Hardware, what: str, remedy: str) -> None:
    if needed > hardware.free_bytes:
        raise MemoryError(
            f"{what} needs {needed:,} bytes ({needed / 1e9:,.1f} GB) on the {hardware.backend} "
            f"backend, which has {hardware.free_bytes:,} free. {remedy}"
        )
