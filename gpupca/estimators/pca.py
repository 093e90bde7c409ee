"""Principal component analysis."""

from functools import partial
from typing import Any, Self

from gpupca.backends import choice
from gpupca.backends.base import Backend, Hardware
from gpupca.backends.work import Cost
from gpupca.estimators import rows
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import (
    check_choice,
    check_enough_rows,
    check_selection,
    seed_from,
)
from gpupca.linalg.centring import without_weightless_gaps
from gpupca.pca.fit import decompose
from gpupca.pca.plan import SOLVERS, Workload, pca_seconds
from gpupca.pca.selection import Selection
from gpupca.sources.base import Source
from gpupca.sources.weights import check_weights


class PCA(LinearProjection):
    """Principal component analysis that agrees with a float64 SVD of the centred data.

    Parameters
    ----------
    n_components : int, float, "mle", "parallel" or None
        A count; a fraction of the variance to exceed; Minka's rule; Horn's parallel analysis;
        or None for min(n_samples, n_features).
    center : bool
        Whether to subtract the mean. The divisor is n − 1 either way.
    scale : bool or "robust"
        Divide each column by its deviation (ddof 1) or by its interquartile range.
    whiten : bool
        Give the scores unit variance. Null directions score 0.
    svd_solver : "auto", "covariance_eigh", "full", "randomized" or "arpack"
        The last two both mean block Krylov. Every solver keeps the accuracy promise.
    backend : "auto", "cpu" or "cuda"
    progress : "auto" or bool
        "auto" shows a bar after two seconds, in a terminal or a notebook.
    random_state : int, RandomState or None
        Seeds the Krylov start and "parallel". None is a fixed seed.
    copy, tol, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted for scikit-learn scripts, and without effect.

    Attributes
    ----------
    components_ : (n_components_, n_features_in_) orthonormal rows
    explained_variance_, explained_variance_ratio_, singular_values_ : (n_components_,)
    mean_, var_ : (n_features_in_,) in the input's units
    scale_ : (n_features_in_,) divisors, or None without scaling
    loadings_ : (n_features_in_, n_components_)
    noise_variance_ : the mean variance of the components left out
    n_components_, n_samples_, n_features_in_, feature_names_in_
    plan_ : the backend, solver, arithmetic and passes that the fit took, and why
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        center: bool = True,
        scale: bool | str = False,
        whiten: bool = False,
        svd_solver: str = "auto",
        backend: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = None,
        copy: bool = True,
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.backend = backend
        self.progress = progress
        self.random_state = random_state
        self.copy = copy
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A row's weight counts as that many repeats of it."""
        with self._fitting(X) as source:
            fit = partial(self._fit, source=source, sample_weight=sample_weight)
            self._run(source, self._checked_cost(source), fit)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, out: Any = None
    ) -> Any:
        """`fit`, then `transform`. Host data that fits on the GPU is uploaded once."""
        with self._fitting(X) as source:
            setting = rows.setting_for(self.backend, out)

            def fit_and_score(backend: Backend) -> Any:
                self._check_scores_ahead(backend, source, self.n_components, out)
                kept = backend.keep(source)
                self._fit(backend, kept, sample_weight)
                return rows.compute_on(backend, kept, self._scores_job(source), out, setting)

            scores = choice.run(setting, source, self._checked_cost(source), fit_and_score)
            return self._for_output(scores, X)

    def _checked_cost(self, source: Source) -> Cost:
        for name in ("center", "whiten"):
            check_choice(name, getattr(self, name), (True, False))
        check_choice("scale", self.scale, (True, False, "robust"))
        check_choice("svd_solver", self.svd_solver, SOLVERS)
        selection = check_selection(self.n_components, source.shape)
        return partial(_seconds, selection, self.svd_solver)

    def _fit(self, backend: Backend, source: Source, sample_weight: Any) -> None:
        weights = check_weights(sample_weight, source.shape[0])
        check_enough_rows(source.shape[0], weights)
        source = without_weightless_gaps(backend, source, weights)
        found, self.plan_ = decompose(
            backend,
            source,
            check_selection(self.n_components, source.shape),
            center=bool(self.center),
            scale=self.scale,
            weights=weights,
            solver=self.svd_solver,
            seed=seed_from(self.random_state),
        )
        self._adopt(found)


def _seconds(selection: Selection, solver: str, source: Source, hardware: Hardware) -> float:
    return pca_seconds(Workload.of(source, selection), hardware, solver)
