"""PCA of data with missing cells."""

import warnings
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from gpupca.backends.base import Backend
from gpupca.backends.memory import require_memory
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import (
    check_choice,
    check_enough_rows,
    check_number,
    check_selection,
    seed_from,
)
from gpupca.linalg.plan import Plan
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.probabilistic import likelihood
from gpupca.variants.probabilistic.incomplete_rows import IncompleteRows


class ProbabilisticPCA(LinearProjection):
    """The most likely PCA of the observed cells. NaN, null and masked cells are missing.

    `transform` gives each row's expected scores, which for a complete row are `PCA`'s.

    Parameters
    ----------
    n_components : int
    scale : bool
        Whether to divide each column by the deviation of its observed cells first.
    tol : float
        The fit ends when a step gains less log-likelihood than this for each observed cell.
    max_iter : int
        The limit on steps, each of which is one pass over the data.
    whiten, backend, progress, random_state
        As for `PCA`.

    Attributes
    ----------
    n_iter_ : int
        Beside the attributes of `PCA`.
    """

    _accepts_missing = True
    _row_state = (*LinearProjection._row_state, "_noise")

    def __init__(
        self,
        n_components: int = 2,
        *,
        scale: bool = False,
        whiten: bool = False,
        tol: float = 1e-6,
        max_iter: int = 1000,
        backend: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.tol = tol
        self.max_iter = max_iter
        self.backend = backend
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        check_number("n_components", self.n_components, 1, whole=True)
        check_number("tol", self.tol, 0)
        check_number("max_iter", self.max_iter, 1, whole=True)
        for name in ("scale", "whiten"):
            check_choice(name, getattr(self, name), (True, False))
        with self._fitting(X) as source:
            (n, d), count = source.shape, int(self.n_components)
            check_enough_rows(n)
            check_selection(count, source.shape)
            backend = self._backend(source, 10 * n * d * (count + 2) ** 2)
            with backend.activate(), backend.dense_work(count):
                size = likelihood.state_bytes(d, count)
                require_memory(size, backend.hardware(), "ProbabilisticPCA", "Lower n_components.")
                found = likelihood.fit_incomplete(
                    backend,
                    backend.keep(source),
                    count,
                    scale=bool(self.scale),
                    tol=float(self.tol),
                    max_steps=self.max_iter,
                    seed=seed_from(self.random_state),
                )
            self._adopt(found.decomposition)
            self._noise, self.n_iter_ = found.noise, found.steps
            reason = "maximum likelihood over the observed cells"
            self.plan_ = Plan(backend.name, "em", "float64", found.steps + 2, size, reason)
            if not found.converged:
                warnings.warn(
                    f"ProbabilisticPCA's likelihood was still rising after max_iter={self.max_iter}"
                    " steps. Raise max_iter or tol, or lower n_components.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
        return self

    def impute(self, X: Any, out: Any = None) -> Any:
        """X with each missing cell set to its expected value, in `out` if given."""
        source = self._source(X)
        backend = self._row_backend(source)
        with self._progress("impute"), backend.activate():
            filled = self._result(backend, source, source.shape, out)
            self._rows(backend, self._centred(source)).impute(filled)
            return source.wrap(filled) if out is None else out

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row's observed cells."""
        source = self._source(X)
        backend = self._row_backend(source)
        with self._progress("score"), backend.activate():
            out = backend.empty_result(source, source.shape[:1], self._result_dtype(source))
            self._rows(backend, self._centred(source)).log_likelihoods(out)
            return source.wrap(out)

    def _project(self, backend: Backend, data: Centred, scores: Any) -> None:
        self._rows(backend, data).project(self._axes(), scores)

    def _row_backend(self, source: Source) -> Backend:
        n, d = source.shape
        return self._backend(source, n * d * (len(self.components_) + 2) ** 2)

    def _rows(self, backend: Backend, data: Centred) -> IncompleteRows:
        variances = self.explained_variance_
        return IncompleteRows(backend, data, self.components_, variances, self._noise)
