"""How kernel work is cut into square tiles and shared out."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from gpupca.backends.base import Backend

ROUND_TASKS = 128


class Tiling:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.buffer_bytes = backend, backend.hardware().buffer_bytes
        # A kernel function may hold several float64 temporaries the size of its tile.
        self.side = min(backend.tile_side, math.isqrt(self.buffer_bytes // 64))

    def edges(self, length: int) -> list[slice]:
        """The tiles along one side. What would nearly fill one is halved, to be shared out."""
        return spans(length, self.side if length > self.side else self.side // 2)

    def height(self, width: int) -> int:
        """The rows of a tile whose operands are made as needed, with `width` numbers a row."""
        return min(self.side, max(16, self.buffer_bytes // (256 * width)))

    def run(
        self, function: Callable[[Any], Any], tasks: Iterable[Any], task_bytes: int
    ) -> Iterator[Any]:
        """The results in order. They are made in rounds, so that few are alive at once."""
        size = max(1, min(ROUND_TASKS, self.buffer_bytes // (2 * max(1, task_bytes))))
        tasks = iter(tasks)
        while batch := list(islice(tasks, size)):
            yield from self.backend.spread(function, batch)


def spans(length: int, side: int) -> list[slice]:
    """Nearly equal pieces of range(length), none longer than `side`."""
    count = -(-length // side)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
