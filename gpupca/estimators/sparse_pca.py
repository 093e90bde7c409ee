"""Sparse principal component analysis."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from gpupca.estimators.lazy import map_rows
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_number, seed_from
from gpupca.estimators.reconstruction import Reconstructing
from gpupca.linalg import projection
from gpupca.linalg.centring import centres_implicitly
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.dask import is_dask
from gpupca.variants.sparse import penalised
from gpupca.variants.sparse.components import SparseFit, added_squares, ridge_axes, unit_rows
from gpupca.variants.sparse.plan import open_scatter, sparse_plan
from gpupca.variants.sparse.truncated import truncated_loadings


class SparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Reconstructing):
    """Components with few loadings that are not zero.

    Parameters
    ----------
    n_components : int or None
        None is n_features.
    alpha : float
        The penalty in scikit-learn's objective, ½‖X − mean − U·V‖² + alpha·‖V‖₁.
    n_nonzero : int or None
        The count of loadings in each component, instead of `alpha`.
    ridge_alpha : float
        The ridge penalty with which `transform` finds the scores.
    max_iter, tol
        The fit stops when an iteration gains less than `tol` of the objective.
    U_init, V_init : (n_samples, n_components) and (n_components, n_features) arrays
        Where to start. They count only together, and not with `n_nonzero`.
    random_state : int, RandomState or None
        Seeds some starts of `n_nonzero`. None is a fixed seed.
    backend : "auto", "cpu" or "cuda"
    progress : "auto" or bool
    method, n_jobs, verbose
        Accepted for scikit-learn scripts, and without effect.

    Attributes
    ----------
    components_ : (n_components_, n_features_in_) rows of length 1 or 0, not orthogonal
    explained_variance_, explained_variance_ratio_ : (n_components_,)
        Adjusted: what each component adds to those before it.
    error_ : the objective after each iteration
    mean_, n_components_, n_iter_, n_features_in_, feature_names_in_, plan_
    """

    _row_state = ("components_", "mean_", "_total_variance")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1,
        n_nonzero: int | None = None,
        ridge_alpha: float = 0.01,
        max_iter: int = 1000,
        tol: float = 1e-8,
        U_init: np.ndarray | None = None,
        V_init: np.ndarray | None = None,
        random_state: Any = None,
        backend: str = "auto",
        progress: bool | str = "auto",
        method: str = "lars",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.n_nonzero = n_nonzero
        self.ridge_alpha = ridge_alpha
        self.max_iter = max_iter
        self.tol = tol
        self.U_init = U_init
        self.V_init = V_init
        self.random_state = random_state
        self.backend = backend
        self.progress = progress
        self.method = method
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def fit(self, X: Any, y: Any = None) -> Self:
        with self._fitting(X) as source:
            (n, d), count = source.shape, self._checked_count(source)
            backend = self._backend(source, d * min(n, d) * (max(n, d) + 200 * count))
            with backend.activate():
                scatter = open_scatter(backend, source, count)
                with backend.dense_work(d):
                    found = self._solve(scatter, count)
                    components = unit_rows(found.loadings)
                    squares = added_squares(scatter, components)
            self._report(found, scatter)
            self.components_ = components.astype(working_dtype(source.dtype), copy=False)
            self.explained_variance_ = squares / (n - 1)
            self.explained_variance_ratio_ = squares / (scatter.diagonal.sum() or 1.0)
            self._total_variance = float(scatter.diagonal.sum()) / (n - 1)
            self.mean_, self.n_components_ = scatter.mean, count
            self.error_, self.n_iter_ = found.errors, len(found.errors)
            solver = "coordinate descent" if self.n_nonzero is None else "truncated power"
            self.plan_ = sparse_plan(scatter, count, solver)
        return self

    def transform(self, X: Any) -> Any:
        """The scores that rebuild each row best, under the penalty `ridge_alpha`."""
        if is_dask(X):
            return map_rows(self._dask_source(X), self._for_workers().transform)
        source = self._source(X)
        check_number("ridge_alpha", self.ridge_alpha, 0)
        (n, d), dtype = source.shape, self._result_dtype(source)
        backend = self._backend(source, n * d * self.n_components_)
        data = Centred(source, self.mean_)
        implicit = centres_implicitly(data, self._total_variance, dtype)
        with self._progress("transform"), backend.activate():
            size = n * self.n_components_ * dtype.itemsize
            self._check_room(backend, source, size, "Pass fewer rows at a time.")
            axes = ridge_axes(self.components_, self.ridge_alpha)
            scores = projection.project(backend, data, axes, dtype, implicit=implicit)
            return self._for_output(source.wrap(scores))

    def _checked_count(self, source: Source) -> int:
        n, d = source.shape
        check_number("n_components", self.n_components, 1, whole=True, optional=True)
        check_number("n_nonzero", self.n_nonzero, 1, whole=True, optional=True)
        check_number("max_iter", self.max_iter, int(self.n_nonzero is not None), whole=True)
        for name in ("alpha", "ridge_alpha", "tol"):
            check_number(name, getattr(self, name), 0)
        check_choice("method", self.method, ("lars", "cd"))
        check_enough_rows(n)
        if (self.n_nonzero or 0) > d:
            raise ValueError(f"n_nonzero={self.n_nonzero} must be at most n_features={d}.")
        count = int(self.n_components or d)
        for name, shape in (("U_init", (n, count)), ("V_init", (count, d))):
            given = getattr(self, name)
            if given is not None and check_array(given, input_name=name).shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {np.shape(given)}.")
        return count

    def _solve(self, scatter: ScatterOperator, count: int) -> SparseFit:
        if self.n_nonzero is not None:
            seed = seed_from(self.random_state)
            return truncated_loadings(scatter, count, int(self.n_nonzero), self.max_iter, seed)
        settings = float(self.alpha), float(self.tol), int(self.max_iter)
        if self.U_init is None or self.V_init is None:
            return penalised.penalised_loadings(scatter, count, *settings)
        scores, loadings = (np.asarray(given, float) for given in (self.U_init, self.V_init))
        return penalised.descend_from_scores(scatter, scores, loadings, *settings)

    def _report(self, found: SparseFit, scatter: ScatterOperator) -> None:
        if not found.converged:
            message = f"SparsePCA stopped at max_iter={self.max_iter} before it converged."
            warnings.warn(f"{message} Raise max_iter.", ConvergenceWarning, stacklevel=3)
        limit = penalised.zeroing_penalty(scatter)
        if self.n_nonzero is None and self.alpha >= limit > 0:
            warnings.warn(
                f"alpha={self.alpha:g} makes every loading zero. Try alpha={limit / 10:.3g}: on "
                f"this data anything under {limit:.6g} keeps some. Or set n_nonzero instead.",
                UserWarning,
                stacklevel=3,
            )
