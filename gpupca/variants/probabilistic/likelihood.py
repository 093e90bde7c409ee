"""Maximum likelihood for probabilistic PCA (Tipping and Bishop, 1999) with missing cells.

Plain EM crawls where the noise is small. So each step also re-estimates the scores' mean and
covariance and folds them into the model (parameter expansion: Liu, Rubin and Wu, 1998), and pairs
of steps are extrapolated (SQUAREM: Varadhan and Roland, 2008).
"""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.backends.memory import require_memory
from gpupca.linalg.plan import Plan
from gpupca.linalg.promise import orient
from gpupca.pca.decomposition import Decomposition
from gpupca.progress import Stage
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.variants.probabilistic.plan import state_bytes
from gpupca.variants.probabilistic.posterior import Posterior, packing
from gpupca.variants.probabilistic.start import Observed, first_axes, measure_observed

# The least noise, over the total variance, that keeps every row's system solvable.
NOISE_FLOOR = 1e-13


@dataclass(frozen=True)
class Estimate:
    decomposition: Decomposition
    noise: float
    steps: int
    converged: bool
    plan: Plan


def fit_incomplete(
    backend: Backend,
    source: Source,
    count: int,
    *,
    scale: bool,
    tol: float,
    max_steps: int,
    seed: int,
) -> Estimate:
    """`tol` is the gain in log-likelihood for each observed cell under which the steps end."""
    d = source.shape[1]
    size = state_bytes(d, count)
    require_memory(size, backend.hardware(), "ProbabilisticPCA", "Lower n_components.")
    source = backend.keep(source)
    observed = measure_observed(backend, source)
    if observed.rows < 2:
        raise ValueError("X has 1 sample with an observed cell, and a variance needs at least 2.")
    variances = observed.squares / np.maximum(observed.counts - 1, 1)
    divisor = np.where((variances > 0) & scale, np.sqrt(variances), 1.0)
    unit = float(np.sqrt((variances / divisor**2).sum())) or 1.0
    steps = _Steps(backend, source, observed, 1 / (unit * divisor), count)
    with backend.dense_work(count):
        enough = tol * observed.counts.sum()
        model, converged = steps.climb(steps.first_model(seed), enough, max_steps)
        loadings, offset, noise = steps.unpack(model)
        axes, lengths, _ = map(backend.to_host, backend.xp.linalg.svd(loadings, False))
    components = np.array(axes.T, order="C")
    orient(components)
    # Like PCA, divide by n − 1 where the likelihood divides by n.
    gain = unit**2 * observed.rows / (observed.rows - 1) if variances.any() else 0.0
    decomposition = Decomposition(
        components,
        (lengths**2 + noise) * gain,
        total_variance=float(lengths @ lengths + d * noise) * gain,
        mean=observed.mean + backend.to_host(offset) * unit * divisor,
        column_variances=variances,
        scale=divisor if scale else None,
        weight=observed.rows,
        dtype=working_dtype(source.dtype),
        tail_variance=(min(observed.rows, d) - count) * noise * gain,
    )
    reason = "maximum likelihood over the observed cells"
    plan = Plan(backend.name, "em", "float64", steps.taken + 2, size, reason)
    return Estimate(decomposition, noise * gain, steps.taken, converged, plan)


@dataclass(frozen=True)
class _Step:
    start: Array
    end: Array
    height: float  # the log-likelihood at the start
    gain: float  # EM's lower bound on how much higher the end is, which needs no further pass


class _Steps:
    """EM on a model held as one vector: the rows of [W, mean], then the log of the noise."""

    def __init__(
        self, backend: Backend, source: Source, observed: Observed, factor: np.ndarray, count: int
    ) -> None:
        self._backend, self._observed, self._count = backend, observed, count
        self._source, self._factor = source, factor
        self._stage = Stage("maximising the likelihood")
        self.taken = 0

    def _pack(self, loadings: Array, offset: Array, noise: float) -> Array:
        xp = self._backend.xp
        table = xp.concatenate([loadings, offset[:, None]], axis=1)
        return xp.concatenate([table.ravel(), xp.full(1, np.log(max(noise, NOISE_FLOOR)))])

    def unpack(self, model: Array) -> tuple[Array, Array, float]:
        table = model[:-1].reshape(-1, self._count + 1)
        noise = np.exp(np.clip(float(model[-1]), np.log(NOISE_FLOOR), 50))
        return table[:, :-1], table[:, -1], float(noise)

    def first_model(self, seed: int) -> Array:
        """On complete data this is already the maximum."""
        backend, observed, k, d = self._backend, self._observed, self._count, len(self._factor)
        data = Centred(self._source, observed.mean, factor=self._factor)
        pairs = first_axes(backend, data, observed, k, seed)
        values = np.maximum(pairs.values[:k], NOISE_FLOOR)
        rest = (observed.squares / observed.counts) @ self._factor**2 - values.sum()
        # Pairwise covariances can leave no variance over, and EM is slow to leave zero.
        noise = max(rest / (d - k), 1e-3 * values[-1]) if k < d else values[-1] / 2
        lengths = np.sqrt(np.maximum(values - noise, 1e-3 * values))
        loadings = pairs.vectors[:, :k] * backend.asarray(lengths)
        return self._pack(loadings, backend.xp.zeros(d), noise)

    def climb(self, model: Array, enough: float, max_steps: int) -> tuple[Array, bool]:
        """The best model found, and whether the step to it gained no more than `enough`."""
        norm, longest = self._backend.xp.linalg.norm, 4.0
        step = self._step(model)
        while step.gain > enough and self.taken < max_steps:
            first, step = step, self._step(step.end)
            if step.height <= first.height:
                return step.start, True  # only rounding can stop EM from rising
            if step.gain <= enough or self.taken == max_steps:
                break
            change, bend = first.end - first.start, step.end - 2 * first.end + first.start
            length = min(max(float(norm(change)) / (float(norm(bend)) or np.inf), 1), longest)
            leap = self._step(first.start + 2 * length * change + length**2 * bend)
            if leap.height >= step.height:
                step, longest = leap, max(longest, 4 * length)
            else:
                longest = max(1.0, length / 4)
        return step.end, step.gain <= enough

    def _step(self, model: Array) -> _Step:
        backend, xp, k = self._backend, self._backend.xp, self._count
        loadings, offset, noise = self.unpack(model)
        posterior = Posterior(backend, loadings, noise)
        unpack = backend.asarray(packing(k + 1)[1])

        def moments(block: Array, _: slice) -> tuple[Array, ...]:
            beliefs = posterior.infer(block)
            # The scores have a 1 appended, so that the mean is fitted along with the loadings.
            products = posterior.second_moments(beliefs)
            return (
                products @ beliefs.seen,
                products[unpack[k]] @ block,
                products @ (beliefs.cells > 0).astype(FLOAT64),
                beliefs.squares.sum(),
                beliefs.log_densities.sum(),
            )

        shift = backend.to_host(offset) / self._factor
        data = Centred(self._source, self._observed.mean, shift, self._factor)
        by_column, cross, overall, squares, height = backend.fold(
            data, moments, FLOAT64, max_rows=posterior.max_rows
        )
        systems = by_column[unpack].transpose(2, 0, 1)
        table = xp.linalg.solve(systems, cross.T[:, :, None])[:, :, 0]
        cells = self._observed.counts.sum()
        new_noise = max(float(squares - (table * cross.T).sum()) / cells, NOISE_FLOOR)
        overall = overall[unpack] / self._observed.rows
        centre = overall[k, :k]
        variances, axes = backend.eigh(overall[:k, :k] - xp.outer(centre, centre))
        # The symmetric root does not rotate W, so successive models can be extrapolated.
        root = (axes * backend.asarray(np.sqrt(np.maximum(variances, 0)))) @ axes.T
        self.taken += 1
        self._stage.reach(self.taken)
        change = table - xp.concatenate([loadings, xp.zeros((len(table), 1))], axis=1)
        gain = float((backend.dots(systems, change[:, None], 2) * change).sum()) / noise
        gain += cells * _divergence(np.array(new_noise / noise))
        gain += self._observed.rows * (_divergence(variances) + float(centre @ centre))
        offset = offset + table[:, k] + table[:, :k] @ centre
        end = self._pack(table[:, :k] @ root, offset, new_noise)
        return _Step(model, end, float(height), gain / 2)


def _divergence(ratios: np.ndarray) -> float:
    """Twice the log-likelihood that one Gaussian draw gains as its variances change by `ratios`."""
    return float((ratios - 1 - np.log(np.maximum(ratios, 1e-300))).sum())
