"""Columns of two levels, such as one-hot columns, whose rarer level is data and not corruption."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# The proportion of a column of 0 and 1 that may be corrupt.
MOST_OTHERS = 0.25


@dataclass(frozen=True)
class Indicators:
    columns: np.ndarray
    levels: np.ndarray  # 2 x columns, in the input's units


def find_indicators(
    backend: Backend, source: Source, quartiles: np.ndarray, scaled: bool
) -> Indicators:
    """The columns of 0 and 1, and those of just two other levels that both reach a quartile.

    A matrix with no column that varies freely, and no units to scale, is taken for a picture: a
    mask, or a video without noise. Its rarer levels are the corruption.
    """
    first, median, third = quartiles
    tied = (first == median) | (median == third) | (first + third == 2 * median)
    levels = np.where(first < third, [first, third], [[0.0], [1.0]])
    columns = np.flatnonzero(tied & (scaled or not tied.all()))
    if len(columns):
        places, wanted = backend.asarray(columns), backend.asarray(levels[:, None, columns])

        def count(block: Array, _: slice) -> Array:
            return (block[:, places] == wanted).sum(axis=1)

        counts = backend.to_host(backend.fold(Centred(source), count, FLOAT64))
        others = source.shape[0] - counts.sum(axis=0)
        # A count that is mostly 0, or a constant with some corruption, has more other values.
        few = others < np.minimum(counts.min(axis=0), MOST_OTHERS * source.shape[0])
        binary = (levels[0] == 0) & (levels[1] == 1)
        columns = columns[few & (binary[columns] | (others == 0))]
    return Indicators(columns, levels[:, columns])
