"""What a call should cost on each processor, roughly, before one is chosen."""

from collections.abc import Callable
from dataclasses import dataclass

from gpupca.backends.base import Hardware
from gpupca.sources.base import Source, working_dtype

# The seconds of a call on host data, uploads included. Infinite where it cannot run.
Cost = Callable[[Source, Hardware], float]

# A product with a stored value runs in float64, and waits for memory as long as this many do.
SPARSE_MULTIPLY_ADDS = 4


@dataclass(slots=True)
class Work:
    """A `Cost` from counts of multiply-adds, for calls that have no planner of their own."""

    per_value: float = 0  # for each cell, or each stored value if the data is sparse
    per_row: float = 0  # for each row, however sparse
    once: float = 0  # in float64, on matrices that do not grow with the rows
    float64: bool = False  # whether the first two run in float64 whatever the data's type
    passes: float = 1
    steps: float = 0  # of an iteration, each of which waits for the processor's answer

    def __call__(self, source: Source, hardware: Hardware) -> float:
        (n, d), rates, size = source.shape, hardware.rates, source.nbytes
        rate = rates["float64" if self.float64 else working_dtype(source.dtype).name]
        if source.stored is None:
            seconds = self.per_value * n * d / rate
        else:
            seconds = self.per_value * source.stored * SPARSE_MULTIPLY_ADDS / rates["float64"]
        uploads = self.passes if 2 * size > hardware.free_bytes else 1
        seconds += size * (self.passes / hardware.read_rate + uploads / hardware.upload_rate)
        seconds += self.per_row * n / rate + self.once / rates["float64"]
        return seconds + self.steps * hardware.step_latency
