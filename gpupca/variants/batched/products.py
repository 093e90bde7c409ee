"""Scores and reconstructions: each member's rows times its own matrix."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Backend, Hardware
from gpupca.backends.batched import batches_on
from gpupca.backends.batched.arrays import CELL_BYTES
from gpupca.linalg.projection import overflow_error
from gpupca.linalg.promise import mean_squares, null_deviation
from gpupca.sources.base import Source
from gpupca.sources.stack import Stack
from gpupca.variants.batched.fit import each_chunk

LONGEST_SUM = 256  # that keeps the scores' digits in float32, in any order


class Product(NamedTuple):
    """(rows − before) @ matrices + after, for arrays with the members as their first axis."""

    stack: Stack
    before: np.ndarray | None
    matrices: np.ndarray
    after: np.ndarray | None
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.stack.shape[:2], self.matrices.shape[2])

    def cost(self, _: Source, hardware: Hardware) -> float:
        cells, width = math.prod(self.stack.shape), self.shape[2]
        sent = self.dtype.itemsize * (cells + math.prod(self.shape))
        return (
            cells * (width + CELL_BYTES) / hardware.rates["float64"] + sent / hardware.upload_rate
        )

    def fill(self, backend: Backend, out: Any) -> None:
        (members, n, d), xp = self.stack.shape, backend.xp
        longest = max(d, self.shape[2])
        batches = batches_on(backend, (members, n, longest))
        step = max(1, backend.hardware().buffer_bytes // (4 * CELL_BYTES * longest))

        # Whitening and scaling give float64 matrices, as they magnify rounding.
        arithmetic = np.promote_types(self.dtype, self.matrices.dtype)
        arithmetic = arithmetic if d <= LONGEST_SUM else FLOAT64

        def fill_chunk(span: slice) -> None:
            matrices = backend.asarray(self.matrices[span], arithmetic)
            before, after = (
                None if shift is None else backend.asarray(shift[span, None], FLOAT64)
                for shift in (self.before, self.after)
            )
            for rows in (slice(top, top + step) for top in range(0, n, step)):
                values, place = batches.upload(self.stack.read(span, rows)), out[span, rows]
                result = place if isinstance(out, xp.ndarray) else xp.empty(place.shape, self.dtype)
                batches.multiply(values, before, matrices, after, result)
                if not bool(xp.isfinite(result).all()):
                    self._check(backend.to_host(values), backend.to_host(result), span.start)
                if result is not place:
                    place[...] = backend.to_host(result)

        each_chunk(batches, fill_chunk)

    def _check(self, values: np.ndarray, result: np.ndarray, first: int) -> None:
        """Rows of NaN are padding, and give NaN."""
        failed = ~np.isfinite(result).all(axis=2) & ~np.isnan(values).all(axis=2)
        if failed.any():
            member, row = np.argwhere(failed)[0]
            if np.isfinite(values[member, row]).all():
                raise overflow_error(self.dtype)
            raise ValueError(
                f"Input X contains NaN or infinity in member {first + member}. Replace the value, "
                "or mark its row as padding by setting all of it to NaN."
            )


def whitening_gains(
    components: np.ndarray,
    variances: np.ndarray,
    mean: np.ndarray,
    column_variances: np.ndarray,
    scale: np.ndarray | None,
) -> np.ndarray:
    """One over each component's standard deviation, or 0 for a null direction."""
    stds, sizes = np.sqrt(variances), mean_squares(mean, column_variances, scale)
    along = (np.square(components, dtype=np.float64) @ sizes[:, :, None])[:, :, 0]
    live = stds > null_deviation(variances[:, :1], along, components.dtype)
    return np.divide(1, stds, out=np.zeros_like(stds), where=live)
