"""Leading eigenpairs of a positive semidefinite operator by block Lanczos with thick restarts."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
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
# What rounded products leave in a Ritz pair, of the operator's norm. A float32 basis adds less.
FLOAT32_NOISE, FLOAT64_NOISE = 5e-8, 1e-15
# Pairs that converge for each new vector, once the first have, and how that grows as a search goes.
SLOWEST_PACE, FASTEST_PACE, QUICKENING = 0.3, 0.6, 1.25
STALLED = 4.0  # the logarithm of an excess that takes as many steps again as it has had
CHECK_SPACING = 0.1  # of the steps so far, since a long search's Ritz problems outweigh a step


def basis_capacity(size: int, count: int, block: int) -> int:
    return min(size, 4 * (count + EXTRA) + 8 * block)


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
    needed: Callable[[np.ndarray], int] | None = None,
) -> Eigenpairs:
    """Iterate until the `count` leading pairs keep the promise, as far as `apply` is exact.

    `apply` maps float64 columns to their float64 images, with errors of `noise` times its norm.
    The search begins with the columns of `start`. If they are the `tracked` vectors of a search
    that converged in lower precision, `resumed` lets this one end at its first step. It stays
    orthogonal to the columns of `locked`, whose largest eigenvalue is `top`. It gives up,
    unconverged, once it expects to need more than `patience` further steps, or once `resolvable`
    says that the values so far are lost in the rounding of `apply`. `needed` may lower the count,
    from the values so far.
    """
    room = size - (0 if locked is None else locked.shape[1])
    tracked = min(room, count + EXTRA)
    block = min(room, block or tracked)
    width = min(room, max(block, 0 if start is None else start.shape[1]))
    first = backend.uniform((size, width), seed)
    if start is not None:
        first[:, : start.shape[1]] = start
    dtype = FLOAT32 if noise >= FLOAT32_NOISE else FLOAT64
    space = Lanczos(backend, first, basis_capacity(room, count, width), locked, dtype)

    next_check = 1 if resumed and width >= tracked else max(MIN_STEPS, 2 * count // width)
    unit, restarts, stage = 0.0, 0, Stage("iterating")
    for step in range(1, MAX_STEPS + 1):
        images = apply(space.pending())
        # Working in units of the first images keeps squared norms in range.
        unit = unit or max(float(backend.xp.abs(images).max()), 1e-300)
        space.extend(images, unit)
        stage.reach(step)
        complete, capacity = space.used == room, space.capacity
        crowded = capacity < room and space.used + width > capacity
        if step < next_check and not (complete or crowded or step == MAX_STEPS):
            continue

        values, mixes = space.ritz(tracked + (capacity - tracked) // 3 if crowded else tracked)
        largest, residuals = max(values[0], 1e-280), space.residuals(mixes[:, :tracked])
        scales = max(largest, top / unit), noise * largest
        wanted = count if needed is None else min(count, needed(values[:count] * unit))
        pairs = RitzPairs(values[:tracked], residuals, wanted, block, promise, *scales)
        excess, crowds = (np.zeros(1), room) if complete else _judge(pairs, space, mixes, room)
        converged = bool(excess.max() <= 1)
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
                needed=needed,
            )
            return replace(wide, steps=step + wide.steps)
        if resolvable is not None and not resolvable(values[:count] * unit):
            converged = False
            break
        if converged or step >= min(MAX_STEPS, 2 * patience + MIN_STEPS):
            break
        least, likely = _steps_to_go(excess, step, width)
        if likely > patience:
            break
        next_check = step + max(1, round(least), int(CHECK_SPACING * step))
        if crowded:
            space.restart(values, mixes)
            restarts += 1
            if restarts % RESTARTS_BEFORE_GROWING == 0:
                _grow(space, room)
    vectors = backend.transposed(space.combine(mixes[:, :tracked])).astype(FLOAT64, copy=False)
    resolved = noise <= FLOAT64_NOISE or pairs.stands_clear(crowds)
    values = np.maximum(values[:wanted], 0) * unit
    return Eigenpairs(values, vectors[:, :wanted], step, converged, resolved, vectors)


def _judge(
    pairs: RitzPairs, space: Lanczos, mixes: np.ndarray, room: int
) -> tuple[np.ndarray, np.ndarray | float]:
    """Each pair's excess, and the sizes of ties, which are measured only if they decide."""
    excess = pairs.excess(0.0)
    if excess.max() > 1 or pairs.excess(room).max() <= 1:
        return excess, room
    crowds = space.crowds(mixes[:, : len(pairs.values)])
    return pairs.excess(crowds), crowds


def _steps_to_go(excess: np.ndarray, step: int, width: int) -> tuple[float, float]:
    """The steps to go if no pair stalls, and the likely number, from what has converged so far.

    Pairs converge from the top down, at a pace that depends little on the spectrum. On a flat
    stretch they first stall, and the further the next is from converging, the longer.
    """
    waiting = excess[excess > 1]
    pace = QUICKENING * (len(excess) - len(waiting)) / (width * max(1, step - MIN_STEPS))
    travel = len(waiting) / (width * min(max(pace, SLOWEST_PACE), FASTEST_PACE))
    return travel, travel + step * min(1.0, math.log(waiting[0]) / STALLED)


def _grow(space: Lanczos, room: int) -> None:
    capacity, hardware = min(room, 2 * space.capacity), space.backend.hardware()
    if capacity <= LARGEST_GROWN and 4 * space.rows.nbytes <= hardware.free_bytes:
        space.grow(capacity)
