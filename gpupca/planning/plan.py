"""What every planner shares."""

from dataclasses import dataclass

from gpupca.backends.base import Hardware

# Asking how much memory is free takes longer than work this small does.
UNCHECKED_BYTES = 1 << 26
# Host work this short is not worth starting CUDA for.
SHORTEST_UPLOADED_SECONDS = 0.05


@dataclass(frozen=True)
class Plan:
    """How a fit ran: an estimator's `plan_`."""

    backend: str
    solver: str
    arithmetic: str
    passes: int  # over the data
    state_bytes: int  # the solver's own memory, beside the block buffers
    reason: str

    def __str__(self) -> str:
        passes = "1 pass" if self.passes == 1 else f"{self.passes} passes"
        return (
            f"{self.solver} on {self.backend}, {self.arithmetic}, {passes}, "
            f"{self.state_bytes / 1e6:,.1f} MB of state: {self.reason}"
        )


def require_memory(needed: int, hardware: Hardware, what: str, remedy: str) -> None:
    if needed > hardware.free_bytes:
        raise MemoryError(
            f"{what} needs {needed:,} bytes ({needed / 1e9:,.1f} GB) on the {hardware.backend} "
            f"backend, which has {hardware.free_bytes:,} free. {remedy}"
        )


def rough_seconds(hardware: Hardware, multiply_adds: float, data_bytes: int, dtype: str) -> float:
    """For host data, enough to tell which processor is quicker."""
    rate = min(hardware.read_rate, hardware.upload_rate)
    return multiply_adds / hardware.rates[dtype] + data_bytes / rate
