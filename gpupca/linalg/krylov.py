"""Leading eigenpairs of a positive semidefinite operator by block Lanczos with thick restarts."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.lanczos import Lanczos
from gpupca.linalg.promise import Promise
from gpupca.linalg.stopping import RitzPairs
from gpupca.progress import Stage

EXTRA = 8  # Ritz pairs tracked past the wanted ones, to see the gap
MIN_STEPS = 4  # sooner, a small spike on a flat spectrum can hide behind small residuals
MAX_STEPS = 10_000
# Restarts forget what it takes to resolve a dense cluster, so after this many the basis doubles,
# while it is under this size and there is room.
RESTARTS_BEFORE_GROWING, LARGEST_GROWN = 6, 2048
FLOAT64_NOISE = 1e-15  # of the operator's norm: float64 products resolve no less


def basis_capacity(size: int, count: int, block: int) -> int:
    return min(size, 4 * (count + EXTRA) + 8 * block)


def _grow(space: Lanczos, room: int) -> None:
    capacity, hardware = min(room, 2 * space.capacity), space.backend.hardware()
    if capacity <= LARGEST_GROWN and 4 * space.rows.nbytes <= hardware.free_bytes:
        space.grow(capacity)


def block_krylov(
    backend: Backend,
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    promise: Promise,
    *,
    start: Array | None = None,
    resumed: bool = False,
    seed: int = 0,
    block: int | None = None,
    patience: float = math.inf,
    locked: Array | None = None,
    top: float = 0.0,
    noise: float = FLOAT64_NOISE,
    resolvable: Callable[[np.ndarray], bool] | None = None,
) -> Eigenpairs:
    """Iterate until the `count` leading pairs keep the promise, as far as `apply` is exact.

    `apply` maps float64 columns to their float64 images, with errors of `noise` times its norm.
    The search begins with the columns of `start`. If they are the `tracked` vectors of a search
    that converged in lower precision, `resumed` lets this one end at its first step. It stays
    orthogonal to the columns of `locked`, whose largest eigenvalue is `top`. It gives up,
    unconverged, once it expects to need more than `patience` further steps, or once `resolvable`
    says that the values so far are lost in the rounding of `apply`.
    """
    room = size - (0 if locked is None else locked.shape[1])
    tracked = min(room, count + EXTRA)
    block = min(room, block or tracked)
    width = min(room, max(block, 0 if start is None else start.shape[1]))
    first = backend.asarray(np.random.default_rng(seed).uniform(-1, 1, (size, width)))
    if start is not None:
        first[:, : start.shape[1]] = start
    space = Lanczos(backend, first, basis_capacity(room, count, width), locked)

    # Narrow blocks make steps cheap beside the Ritz problem, so they check less often.
    stride = max(1, tracked // (2 * width))
    next_check = max(MIN_STEPS, math.ceil((3 if 2 * width < count else 1) * tracked / width))
    next_check = 1 if resumed and width >= tracked else next_check
    unit, last_excess, last_check, restarts, stage = 0.0, math.inf, 0, 0, Stage("iterating")
    for step in range(1, MAX_STEPS + 1):
        images = apply(space.pending)
        # Working in units of the first images keeps squared norms in range.
        unit = unit or float(backend.xp.abs(images).max()) or 1.0
        space.extend(images / unit)
        stage.reach(step)
        complete, capacity = space.used == room, space.capacity
        crowded = capacity < room and space.used + width > capacity
        if step < next_check and not (complete or crowded or step == MAX_STEPS):
            continue

        values, mixes = space.ritz(tracked + (capacity - tracked) // 3 if crowded else tracked)
        largest, residuals = max(values[0], 1e-280), space.residuals(mixes[:, :tracked])
        pairs = RitzPairs(
            values[:tracked],
            residuals,
            count,
            block,
            promise,
            max(largest, top / unit),
            noise * largest,
        )
        crowds: np.ndarray | float = room
        excess = pairs.excess(crowds)
        if excess > 1 and (excess := pairs.excess(0.0)) <= 1:
            crowds = space.crowds(mixes[:, :tracked])
            excess = pairs.excess(crowds)
        converged = complete or excess <= 1
        if converged and not complete and pairs.may_hide_copies:
            del space
            wide = block_krylov(
                backend,
                apply,
                size,
                count,
                promise,
                seed=seed + 1,
                patience=patience * block / tracked,
                locked=locked,
                top=top,
                noise=noise,
            )
            return replace(wide, steps=step + wide.steps)
        # Convergence speeds up as it goes, so the present rate earns twice the patience.
        hopeless = not converged and math.log(excess) > 2 * patience * max(
            math.log(last_excess / excess) / (step - last_check), 0.1
        )
        if resolvable is not None and not resolvable(values[:count] * unit):
            converged, hopeless = False, True
        if converged or hopeless or step >= min(MAX_STEPS, 2 * patience + MIN_STEPS):
            break
        last_excess, last_check, next_check = excess, step, step + max(stride, step // 10)
        if crowded:
            space.restart(values, mixes)
            restarts += 1
            if restarts % RESTARTS_BEFORE_GROWING == 0:
                _grow(space, room)
    vectors = space.combine(mixes[:, :tracked])
    noisy = replace(pairs, residuals=np.maximum(residuals, pairs.floor), floor=1e-290)
    resolved = pairs.floor <= pairs.error[-1] and noisy.excess(crowds) <= 1
    values = np.maximum(values[:count], 0) * unit
    return Eigenpairs(values, vectors[:, :count], step, converged, bool(resolved), vectors)
