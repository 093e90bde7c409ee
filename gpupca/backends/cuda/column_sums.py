"""The sums and squares of B's columns, in float64."""

import numpy as np

from gpupca.backends.base import FLOAT64
from gpupca.backends.cuda.centring import Centring
from gpupca.backends.cuda.chunks import DeviceChunk, SparseChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.passes import run_pass
from gpupca.sources.centred import Centred

# Below this ratio of stored values, sorting them by column is less work than writing the zeros.
THIN = 0.01


def column_sums(device: Device, data: Centred) -> tuple[np.ndarray, np.ndarray]:
    centring = Centring(device, data, FLOAT64)
    (n, d), stored = data.shape, data.source.stored
    thin = stored is not None and stored < THIN * n * d
    total = device.xp.zeros((1, 2, d)) if thin else centring.new_moments()

    def add_dense(chunk: DeviceChunk, rows: slice) -> None:
        moments = device.xp.empty_like(total)
        centring.cells(chunk.dense(), rows).fill(None, moments)
        device.xp.add(total, moments, out=total)

    def add_stored(chunk: SparseChunk, rows: slice) -> None:
        live, weight = chunk.shape[0], float(chunk.shape[0])
        if data.root_weights is not None:
            roots = data.root_weights[rows]
            live, weight = int(np.count_nonzero(roots)), float(roots @ roots)
        chunk.T.launch("feature_moments", d, *centring.vectors(rows), live, weight, total)

    run_pass(device, data, add_stored if thin else add_dense, 8, densified=not thin)
    return centring.totals(total)
