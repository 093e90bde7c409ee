"""Mend the doubtful eigenpairs of a rounded scatter from the data, in one pass.

Rounding turns the eigenvectors so little that the data's own scatter along the doubtful ones gives
their variances. For most, float32 or float64 scores are enough. A direction that is all but null
needs an exact product Bᵀ(Bv) instead, which also shows what the others leak into it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend, Scatter
from gpupca.backends.rounding import CHAINS
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.promise import Promise
from gpupca.linalg.rounding import (
    DEVIATIONS,
    EIGH_ERROR,
    TAIL_RTOL,
    Errors,
    Outside,
    crowding,
    errors_along,
    tail_is_doubtful,
    tolerances,
)
from gpupca.sources.centred import Centred

# The plan keeps this much within each tolerance, as its errors are those of the unmended pairs.
NEARLY = 0.95
# A pair joins the mended ones if its value is this close to one, and their coupling could take
# this much of a tolerance.
CLOSE = 0.1
# The most that a vector is turned towards one other, and that all are turned in all. Up to here
# the series of the rotation is orthogonal to 1e-6.
STEEPEST_TURN, WHOLE_TURN = 1e-2, 4e-2
# The mean comes from short float32 sums, and is within this many standard deviations.
MEAN_ERROR = 7e-8


@dataclass(frozen=True)
class Mended:
    pairs: Eigenpairs
    error: np.ndarray  # of each variance, as a ratio to the largest
    bias: np.ndarray  # the part of it that may lean one way
    sound: np.ndarray  # whether each pair keeps the promise

    def holds(self, count: int, rest: int, promise: Promise) -> bool:
        """Whether the first `count` pairs do, and the sum of the `rest` after them."""
        ratios = self.pairs.values[: len(self.error)] / self.pairs.values[0]
        tail = float(self.bias[count:].sum()), float(ratios[count:].sum())
        sound = self.sound[_contenders(ratios, self.error, count)].all()
        return bool(sound) and not tail_is_doubtful(*tail, rest, promise)


class _Plan(NamedTuple):
    rough: np.ndarray  # the pairs that need only their scores ...
    dtype: np.dtype  # ... in this type
    exact: np.ndarray  # and those that need exact products


class Mending:
    """What to measure again so that the first `count` of the `pairs` hold, and the cost.

    With only some of the vectors, the doubt must lie well within them, or else it `needs_all`.
    """

    def __init__(
        self,
        backend: Backend,
        data: Centred,
        scatter: Scatter,
        pairs: Eigenpairs,
        promise: Promise,
        count: int,
    ) -> None:
        self.backend, self.data, self.scatter, self.promise = backend, data, scatter, promise
        self.pairs, self.top = pairs, float(pairs.values[0])
        self.outside, values = Outside.of(backend, scatter, pairs), self._values()
        ratios, errors = values / self.top, self._errors(pairs.vectors, values)
        allowed, residual = tolerances(promise, ratios, searched=pairs.steps > 0)
        self.wanted = wanted = _contenders(ratios, errors.variance, count)
        crooked = wanted & (errors.residual > NEARLY * residual)
        doubt = crooked | wanted & (errors.variance > NEARLY * allowed)
        tail = float(errors.bias[count:].sum()), float(ratios[count:].sum())
        if tail_is_doubtful(*tail, len(ratios) - count, promise):
            doubt[count:] |= errors.bias[count:] > NEARLY * TAIL_RTOL * ratios[count:]
        allowed = np.where(wanted, allowed, np.maximum(allowed, NEARLY * TAIL_RTOL * ratios))

        shift, joining = self._coupling(ratios, errors, doubt, ~doubt, allowed)
        while joining.any():
            doubt |= joining
            shift, joining = self._coupling(ratios, errors, doubt, ~doubt, allowed)
        least = np.maximum(ratios - errors.variance, 0)
        plans = []
        for dtype in (FLOAT32, FLOAT64):
            too_fine = self._score_error(least, errors, dtype) + shift > NEARLY * allowed
            exact = crooked | doubt & (too_fine | (least == 0))
            plans.append(_Plan(doubt & ~exact, dtype, exact))
        plans.append(_Plan(np.zeros_like(doubt), FLOAT64, doubt))
        self.rough, self.dtype, self.exact = min(plans, key=self._seconds)
        near_edge = (least[doubt] < ratios[-1]).any()
        self.needs_all = bool(self.outside.count and (self.exact.any() or near_edge))

    @property
    def seconds(self) -> float:
        return self._seconds(_Plan(self.rough, self.dtype, self.exact))

    @property
    def arithmetics(self) -> list[str]:
        """Those of the pass. There are none if no pair is in doubt after all."""
        names = [self.dtype.name] if self.rough.any() else []
        if self.exact.any():
            count = int(self.exact.sum())
            names.append("float64" if names else self.backend.exact_arithmetic(self.data, count))
        return list(dict.fromkeys(names))

    def _seconds(self, plan: _Plan) -> float:
        (long, order), hardware = self.data.shape, self.backend.hardware()
        scores, products = int(plan.rough.sum()), int(plan.exact.sum())
        name = "float64" if scores else self.backend.exact_arithmetic(self.data, products)
        row = scores * (order + scores / 2) / hardware.rates[plan.dtype.name]
        row += 2 * products * order / hardware.rates[name]
        # Each product goes over the row once, and a redo would read it too.
        sweeps = max(0, bool(scores) + 2 * bool(products) - 1)
        return long * (row + sweeps * 4 * order / hardware.read_rate)

    def run(self, data: Centred) -> Mended | None:
        """From a pass over the same `data`. None if the rounded vectors prove to be too far off."""
        backend, rough, exact = self.backend, self.rough, self.exact
        values, vectors = self._values(), self.pairs.vectors.copy()
        inner, products = self._measure(data, self._columns(rough), self._columns(exact))
        if inner is not None:
            values[rough], rotation = _eigh(backend, inner)
            with backend.dense_work(len(inner)):
                vectors[:, self._indices(rough)] = self._columns(rough) @ rotation

        ratios, errors = values / self.top, self._errors(vectors, values)
        error = np.where(rough, self._score_error(ratios, errors, self.dtype), errors.variance)
        bias, residual = np.where(rough, error, errors.bias), errors.residual
        error += self._coupling(ratios, errors, rough, ~rough & ~exact)[0]
        if products is not None:
            with backend.dense_work(products.shape[1]):
                turned = self._turn(values, vectors, products)
            if turned is None:
                return None
            own, residual[exact], shift = turned
            error[exact] = bias[exact] = own + MEAN_ERROR**2 * errors.squares[exact]
            error += shift

        values = np.maximum(values, 0)
        allowed = tolerances(self.promise, values / self.top, searched=self.pairs.steps > 0)
        sound, order = (error <= allowed[0]) & (residual <= allowed[1]), np.argsort(-values)
        values = np.concatenate([values[order], self.pairs.values[len(order) :]])
        pairs = Eigenpairs(values, vectors[:, backend.asarray(order)])
        return Mended(pairs, error[order], bias[order], sound[order])

    def _values(self) -> np.ndarray:
        return self.pairs.values[: self.pairs.vectors.shape[1]].copy()

    def _indices(self, mask: np.ndarray) -> Array:
        return self.backend.asarray(np.flatnonzero(mask))

    def _columns(self, mask: np.ndarray) -> Array:
        return self.backend.xp.ascontiguousarray(self.pairs.vectors[:, self._indices(mask)])

    def _errors(self, vectors: Array, values: np.ndarray) -> Errors:
        spectrum = np.concatenate([np.sort(values)[::-1], self.pairs.values[len(values) :]])
        return errors_along(self.backend, self.scatter, vectors, values, self.top, spectrum)

    def _measure(
        self, data: Centred, rough: Array, exact: Array
    ) -> tuple[Array | None, Array | None]:
        """The scatter along the `rough` vectors, and the whole scatter times the `exact` ones."""
        backend = self.backend
        if not rough.size:
            return None, backend.exact_normal_product(data, exact) if exact.size else None
        # In these units the squares of the scores stay within float32's range.
        rough = (rough / np.sqrt(self.top)).astype(self.dtype)
        inner, products = backend.projected_scatter(data, rough, exact if exact.size else None)
        return inner * self.top, products

    def _score_error(self, ratios: np.ndarray, errors: Errors, dtype: np.dtype) -> np.ndarray:
        """That of a variance from scores in `dtype`, even if their errors follow the scores."""
        eps, ratios = float(np.finfo(dtype).eps), np.maximum(ratios, 0)
        slip = (1 + np.sqrt(self.data.shape[1]) / 4) * eps * np.sqrt(errors.squares)
        each = slip * np.sqrt(ratios)
        crowd = crowding(ratios, each, np.sort(ratios)[::-1], len(ratios))
        summing = CHAINS[dtype.itemsize] * eps / 2 * ratios
        return summing + (1 + np.sqrt(crowd)) * each + slip**2 + MEAN_ERROR**2 * errors.squares

    def _coupling(
        self,
        ratios: np.ndarray,
        errors: Errors,
        mended: np.ndarray,
        kept: np.ndarray,
        allowed: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far the errors between `mended` and `kept` pairs, which scores leave unknown, may
        shift each value; and the kept pairs that must be mended too, given what is `allowed`."""
        shift, joining = np.zeros(len(ratios)), np.zeros(len(ratios), bool)
        if not (mended.any() and kept.any()):
            return shift, joining
        backend, xp, outside = self.backend, self.backend.xp, self.outside
        limits = np.zeros(len(ratios)) if allowed is None else allowed
        table = np.stack([ratios, errors.size, errors.bias, errors.grain, errors.variance, limits])
        value, size, bias, grain, error, limit = zip(
            backend.asarray(table[:, kept, None]),
            backend.asarray(table[:, None, mended]),
            strict=True,
        )
        gap, noise = xp.abs(value[0] - value[1]), size[0] * grain[1] + grain[0] * size[1]
        if allowed is not None:
            gap = xp.maximum(gap - error[1], 0)  # mending may narrow it
        # Every pair adds its usual part, and one may add its worst.
        usual = _shift(xp, noise, gap)
        worst = _shift(xp, bias[0] * bias[1] + DEVIATIONS**2 * noise, gap)
        for axis, mask in enumerate((mended, kept)):
            shift[mask] = backend.to_host(usual.sum(axis=axis) + worst.max(axis=axis))
        if outside.count:
            # They all count as the largest of them.
            size, bias, grain = table[1:4, mended]
            each, gaps = outside.largest * grain, ratios[mended] - outside.largest
            shift[mended] += _shift(np, outside.count * each + size * outside.total_grain, gaps)
            each += size * outside.total_grain
            shift[mended] += _shift(np, outside.bias * bias + DEVIATIONS**2 * each, gaps)
        if allowed is not None:
            close = (gap < CLOSE * value[1]) & (worst > CLOSE * xp.minimum(*limit))
            joining[kept] = backend.to_host(close.any(axis=1))
            joining |= kept & self.wanted & (errors.variance + shift > (1 + NEARLY) / 2 * allowed)
        return shift, joining

    def _turn(
        self, values: np.ndarray, vectors: Array, products: Array
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Turn the exact vectors out of the others, in place, by perturbation theory.

        Returns their errors in variance and in residual, and a shift of every value for the
        couplings that were too strong to take out.
        """
        backend, exact, basis = self.backend, self.exact, self._columns(self.exact)
        small, rotation = _eigh(backend, basis.T @ products)
        basis, products = basis @ rotation, products @ rotation
        coupling = backend.to_host(vectors.T @ products) * ~exact[:, None]
        gap = values[:, None] - small
        weak = np.abs(coupling) < STEEPEST_TURN * np.abs(gap)
        turn = np.divide(coupling, gap, out=np.zeros_like(gap), where=weak)
        if np.linalg.norm(turn) > WHOLE_TURN:
            return None

        # The scatter along the turned vectors, which are longer by half of turnᵀ·turn.
        inner = np.diag(small) + turn.T @ (turn * gap - 2 * coupling)
        values += (coupling * turn).sum(axis=1)
        values[exact], rotation = _eigh(backend, backend.asarray(inner))
        mix, on_backend = backend.to_host(rotation), backend.asarray(turn)
        leak = vectors @ on_backend
        vectors += (basis - leak / 2) @ on_backend.T
        basis = basis - leak - basis @ backend.asarray(turn.T @ turn / 2)
        vectors[:, self._indices(exact)] = basis @ rotation

        # What is left of the rounding lies along the part that was turned in.
        sizes = np.maximum(values, 0) @ (turn @ mix) ** 2
        left = errors_along(backend, self.scatter, leak @ rotation, sizes, self.top)
        strong = np.square((coupling * ~weak) @ mix / self.top)
        shifts = _shift(np, strong, np.abs(values[:, None] - values[exact]) / self.top)
        own = left.variance + shifts.sum(axis=0) + EIGH_ERROR * max(small[0], 0) / self.top
        return own, left.residual + np.sqrt(strong.sum(axis=0)), shifts.sum(axis=1)


def _shift(xp: Array, square: Array, gap: Array) -> Array:
    """The most that two eigenvalues `gap` apart move, under a coupling with this `square`."""
    return square / xp.maximum(xp.maximum(gap, xp.sqrt(square)), 1e-300)


def _contenders(ratios: np.ndarray, errors: np.ndarray, count: int) -> np.ndarray:
    """The values that may be among the `count` largest."""
    return ratios + errors >= np.sort(ratios - errors)[-count]


def _eigh(backend: Backend, matrix: Array) -> tuple[np.ndarray, Array]:
    with backend.dense_work(len(matrix)):
        return backend.eigh((matrix + matrix.T) / 2)
