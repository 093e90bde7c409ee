"""Leading eigenpairs of a positive semidefinite operator by block Lanczos with thick restarts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.promise import MARGIN, Promise
from gpupca.progress import Stage

EXTRA = 8  # Ritz pairs tracked past the wanted ones, to see the gap
MIN_STEPS = 4  # sooner, a small spike on a flat spectrum can hide behind small residuals
MAX_STEPS = 1000
RESIDUAL_FLOOR = 1e-15  # of the operator's norm: float64 products resolve no less


def basis_capacity(size: int, count: int, block: int) -> int:
    return min(size, 4 * (count + EXTRA) + 8 * block)


@dataclass
class _Lanczos:
    """An orthonormal basis, as rows after the locked ones, and the operator projected on it."""

    backend: Backend
    rows: Array
    locked: int
    projected: np.ndarray
    used: int = 0

    @property
    def basis(self) -> Array:
        return self.rows[: self.locked + self.used].T

    def extend(self, vectors: Array, images: Array) -> Array:
        """Add orthonormal `vectors`. Returns the part of their `images` outside the basis."""
        old, self.used = self.used, self.used + vectors.shape[1]
        self.rows[self.locked + old : self.locked + self.used] = vectors.T
        overlap = self.backend.matmul(self.basis.T, images)
        new = self.backend.to_host(overlap)[self.locked :]
        self.projected[: self.used, old : self.used] = new
        self.projected[old : self.used, : self.used] = new.T
        return images - self.backend.matmul(self.basis, overlap)

    def ritz(self, count: int) -> tuple[np.ndarray, Array]:
        square = self.projected[: self.used, : self.used]
        with self.backend.dense_work(self.used):
            values, mixes = self.backend.eigh(self.backend.asarray((square + square.T) / 2), count)
        return values[:count], self.backend.xp.ascontiguousarray(mixes[:, :count])

    def combine(self, mixes: Array) -> Array:
        return self.backend.matmul(self.basis[:, self.locked :], mixes)

    def restart(self, values: np.ndarray, mixes: Array) -> None:
        self.rows[self.locked : self.locked + len(values)] = self.combine(mixes).T
        self.used = len(values)
        self.projected[: self.used, : self.used] = np.diag(values)


def _excess(
    values: np.ndarray, residuals: np.ndarray, count: int, promise: Promise, top: float
) -> float:
    """How many times too large the worst residual is, for the residual or the variance bound.

    A Ritz value is off by at most r, and by about r²/gap. The gap may be taken at any later
    split of the spectrum, if r is the worst residual up to that split.
    """
    wanted, floor = values[:count], RESIDUAL_FLOOR * max(values[0], 1e-280)
    error = MARGIN * promise.variance_error(wanted, top)
    excess = residuals[:count] / np.maximum(error, floor)
    if count < len(values):
        # A row for each split.
        beyond = np.maximum.accumulate((values + residuals)[: count - 1 : -1])[::-1, None]
        passed = np.maximum.accumulate(np.append(0, residuals[count:-1]))[:, None]
        worst = np.maximum(np.maximum.accumulate(residuals[count - 1 :: -1])[::-1], passed)
        reach = np.maximum(np.sqrt(error * np.maximum(wanted - beyond, 0)), floor)
        excess = np.minimum(excess, (worst / reach).min(axis=0))
    allowed = np.maximum(0.9 * promise.residual(wanted, top), floor)
    return float(np.maximum(excess, residuals[:count] / allowed).max())


def _may_hide_copies(values: np.ndarray, count: int, block: int) -> bool:
    """A block finds at most `block` copies of an eigenvalue, so a full cluster may be larger."""
    if block >= count:
        return False
    firsts, lasts = values[: count - block], values[block - 1 : count - 1]
    return bool(((lasts > 0.99 * firsts) & (firsts > 1e-14 * values[0])).any())


def block_krylov(
    backend: Backend,
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    promise: Promise,
    *,
    start: Array | None = None,
    seed: int = 0,
    block: int | None = None,
    patience: float = math.inf,
    locked: Array | None = None,
    top: float = 0.0,
    resolvable: Callable[[np.ndarray], bool] | None = None,
) -> Eigenpairs:
    """Iterate until the `count` leading pairs keep the promise, as far as `apply` is exact.

    `apply` maps float64 columns to their float64 images. The search begins with the columns of
    `start`, and stays orthogonal to those of `locked`, whose largest eigenvalue is `top`. It
    gives up, unconverged, once it expects to need more than `patience` further steps, or once
    `resolvable` says that the values so far are lost in the rounding of `apply`.
    """
    xp = backend.xp
    held = 0 if locked is None else locked.shape[1]
    room = size - held
    tracked = min(room, count + EXTRA)
    block = min(room, max(block or tracked, 0 if start is None else start.shape[1]))
    capacity = basis_capacity(room, count, block)
    space = _Lanczos(backend, xp.empty((held + capacity, size)), held, np.empty((capacity,) * 2))
    if locked is not None:
        space.rows[:held] = locked.T
    fresh = backend.asarray(np.random.default_rng(seed).uniform(-1, 1, (size, block)))
    if start is not None:
        fresh[:, : start.shape[1]] = start

    # Narrow blocks make steps cheap beside the Ritz problem, so they check less often.
    stride = max(1, tracked // (2 * block))
    next_check = max(MIN_STEPS, math.ceil((3 if 2 * block < count else 1) * tracked / block))
    unit, last_excess, stage = 0.0, math.inf, Stage("iterating")
    for step in range(1, MAX_STEPS + 1):
        fresh = fresh[:, : room - space.used]
        basis = space.basis if held + space.used else None
        vectors = orthonormalise(backend, fresh, basis, removed=step > 1)
        images = apply(vectors)
        # Working in units of the first images keeps squared norms in range.
        unit = unit or float(xp.abs(images).max()) or 1.0
        fresh = space.extend(vectors, images / unit)
        stage.reach(step)
        complete = space.used == room
        crowded = capacity < room and space.used + block > capacity
        if step < next_check and not (complete or crowded or step == MAX_STEPS):
            continue

        values, mixes = space.ritz(tracked + (capacity - tracked) // 3 if crowded else tracked)
        escaped = fresh @ mixes[-fresh.shape[1] :, :tracked]
        residuals = np.sqrt(backend.to_host((escaped * escaped).sum(axis=0)))
        excess = _excess(values[:tracked], residuals, count, promise, max(values[0], top / unit))
        converged = complete or excess <= 1
        if converged and not complete and _may_hide_copies(values, count, block):
            wide = block_krylov(
                backend,
                apply,
                size,
                count,
                promise,
                seed=seed + 1,
                patience=patience,
                locked=locked,
                top=top,
            )
            return Eigenpairs(wide.values, wide.vectors, step + wide.steps, wide.converged)
        # Convergence speeds up as it goes, so the present rate earns twice the patience.
        hopeless = not converged and math.log(excess) > 2 * patience * max(
            math.log(last_excess / excess) / stride, 0.1
        )
        if resolvable is not None and not resolvable(values[:count] * unit):
            converged, hopeless = False, True
        if converged or hopeless or step >= min(MAX_STEPS, 2 * patience + MIN_STEPS):
            break
        last_excess, next_check = excess, step + stride
        if crowded:
            space.restart(values, mixes)
    values = np.maximum(values[:count], 0) * unit
    return Eigenpairs(values, space.combine(mixes[:, :count]), step, converged)
