"""Sparse principal component analysis."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from gpupca.estimators.parameters import check_choice, check_enough_rows, check_number, seed_from
from gpupca.estimators.reconstruction import Reconstructing
from gpupca.pca.rows import Scores, Standardiser
from gpupca.sources.base import working_dtype
from gpupca.variants.sparse.components import ridge_axes
from gpupca.variants.sparse.fit import SparseModel, SparseProblem


class SparsePCA(Reconstructing):
    """Find components that each use few features.

    Set the sparsity by a penalty, `alpha`, as in scikit-learn, or by a count, `n_nonzero`.

    Parameters
    ----------
    n_components : int, default=None
        The number of components. None is the number of features.
    alpha : float, default=1
        The penalty in ½‖X − mean − U·V‖² + alpha·‖V‖₁, where no column of U is longer than 1.
    n_nonzero : int, default=None
        The number of loadings in each component. `alpha`, `tol`, `U_init` and `V_init` then have
        no effect.
    ridge_alpha : float, default=0.01
        The ridge penalty with which `transform` finds the scores.
    max_iter : int, default=1000
        The limit on iterations. Reaching it gives a ``ConvergenceWarning``.
    tol : float, default=1e-8
        A descent stops when an iteration gains less than this proportion of the objective.
    U_init : ndarray of shape (n_samples, n_components), default=None
        The scores to start from. Used only together with `V_init`.
    V_init : ndarray of shape (n_components, n_features), default=None
        The loadings to start from. Used only together with `U_init`.
    random_state : int, RandomState or Generator, default=None
        Seeds some starts of `n_nonzero`. None is a fixed seed.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" uses a GPU for data that lies on one, or where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows one after two seconds.
    method : {"lars", "cd"}, default="lars"
        Accepted for scikit-learn scripts, and without effect.
    n_jobs : int, default=None
        Accepted for scikit-learn scripts, and without effect.
    verbose : bool or int, default=False
        Accepted for scikit-learn scripts, and without effect.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        Rows of length 1, or zero. They are neither orthogonal nor sorted by variance.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance of each component's projections that earlier ones do not predict.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        The same as proportions of the total variance.
    mean_ : ndarray of shape (n_features_in_,)
        The mean of each feature, in float64.
    error_ : list of float
        The objective after each iteration. With `n_nonzero`, half the sum of squares left
        unexplained, through all the components.
    n_iter_ : int
        The length of `error_`.
    n_components_ : int
        The number of components.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those features, if X had column names that are all strings.
    plan_ : Plan
        The backend, solver and passes that the fit took, and why.

    See Also
    --------
    PCA : Dense, orthogonal components.
    RotatedPCA : Loadings that are easier to read, though none is exactly zero.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpupca import SparsePCA
    >>> SparsePCA(2, n_nonzero=2).fit(load_iris().data).components_.round(2)
    array([[0.39, 0.  , 0.92, 0.  ],
           [0.61, 0.79, 0.  , 0.  ]])
    """

    _shapes: ClassVar = {"explained_variance_": "K", "explained_variance_ratio_": "K"}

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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the sparse components of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, in any container that `PCA` takes.
        y : None, default=None
            Ignored.

        Returns
        -------
        SparsePCA
            This estimator, fitted.

        Examples
        --------
        >>> from gpupca import SparsePCA
        >>> SparsePCA(1).fit([[0, 0.1], [5, 0], [10, 0.1]]).components_
        array([[1., 0.]])
        """
        with self._fitting(X) as source:
            problem = self._checked_problem(*source.shape)
            found = self._run(source, problem.cost, partial(problem.fit, source))
            self._report(found)
            self.components_ = found.components.astype(working_dtype(source.dtype), copy=False)
            self.explained_variance_, self._total_variance = found.variances, found.total_variance
            self.explained_variance_ratio_ = found.variances / (found.total_variance or 1.0)
            self.mean_, self.n_components_, self.plan_ = found.mean, problem.count, found.plan
            self.error_, self.n_iter_ = found.errors, len(found.errors)
        return self

    def _scores(self, dtype: np.dtype) -> Scores:
        check_number("ridge_alpha", self.ridge_alpha, 0)
        axes = ridge_axes(self.components_, self.ridge_alpha)
        return Scores(Standardiser(self.mean_), axes, dtype, self._total_variance)

    def _complete_rebuilt(self, assigned: set[str]) -> None:
        if "explained_variance_" in assigned or "_total_variance" not in vars(self):
            self._total_variance = float(np.sum(vars(self).get("explained_variance_", 0)))

    def _checked_problem(self, n: int, d: int) -> SparseProblem:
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
        start = None
        if self.U_init is not None and self.V_init is not None:
            start = np.asarray(self.U_init, float), np.asarray(self.V_init, float)
        nonzero = None if self.n_nonzero is None else int(self.n_nonzero)
        stopping = float(self.tol), int(self.max_iter), seed_from(self.random_state)
        return SparseProblem(count, float(self.alpha), nonzero, start, *stopping)

    def _report(self, found: SparseModel) -> None:
        if not found.converged:
            message = f"SparsePCA stopped at max_iter={self.max_iter} before it converged."
            warnings.warn(f"{message} Raise max_iter.", ConvergenceWarning, stacklevel=3)
        limit = found.zeroing_alpha
        if self.n_nonzero is None and self.alpha >= limit > 0:
            warnings.warn(
                f"alpha={self.alpha:g} makes every loading zero. Try alpha={limit / 10:.3g}: on "
                f"this data anything under {limit:.6g} keeps some. Or set n_nonzero instead.",
                UserWarning,
                stacklevel=3,
            )
