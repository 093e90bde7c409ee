"""Kernel principal component analysis."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from gpupca.backends.base import Backend
from gpupca.estimators.base import Estimator
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_number, seed_from
from gpupca.linalg.projection import overflow_error
from gpupca.pca.rows import Reconstruction
from gpupca.sources.base import Source, working_dtype
from gpupca.variants.kernel.expansion import Expansion, store
from gpupca.variants.kernel.fit import KernelFit, KernelJob
from gpupca.variants.kernel.functions import NAMED, KernelSettings
from gpupca.variants.kernel.plan import choose_landmarks, kernel_seconds

INVERSE = ("X_transformed_fit_", "dual_coef_", "intercept_")


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """PCA in a kernel's feature space. Exact, also where the kernel matrix does not fit in memory.

    Parameters
    ----------
    n_components : int or None, default=None
        None keeps every component whose eigenvalue is not zero, and needs the whole matrix.
    kernel : str or callable, default="linear"
        "linear", "poly", "rbf", "sigmoid", "cosine" or "precomputed". A callable gets two rows
        and `kernel_params`, on the host.
    gamma : float or None, default=None
        The scale of the "rbf", "poly" and "sigmoid" kernels. None is 1 / n_features.
    degree : float, default=3
        The power of the "poly" kernel.
    coef0 : float, default=1
        The constant in the "poly" and "sigmoid" kernels.
    kernel_params : dict or None, default=None
        Keyword arguments for a callable kernel.
    n_landmarks : int or None, default=None
        Approximate by Nyström's method on this many random rows. Time is then linear in the rows.
    alpha : float, default=1.0
        The ridge penalty of the inverse transform. It shrinks rebuilt rows towards the mean.
    fit_inverse_transform : bool, default=False
        Whether to learn `inverse_transform`, by kernel ridge regression.
    eigen_solver : {"auto", "dense", "arpack", "randomized"}, default="auto"
        The last two both mean block Krylov, run until it converges.
    remove_zero_eig : bool, default=False
        Whether to drop the components whose eigenvalue is zero.
    copy_X : bool, default=True
        Whether `X_fit_` must be a copy.
    random_state : int, RandomState or None, default=None
        Seeds the landmarks and the Krylov start. None is a fixed seed.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" takes a GPU where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" does after two seconds, in a terminal or notebook.
    tol : float, default=0
        Accepted for scikit-learn scripts, and without effect, like the next three.
    max_iter : int or None, default=None
        Without effect.
    iterated_power : int or "auto", default="auto"
        Without effect.
    n_jobs : int or None, default=None
        Without effect.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components_,)
        Of the centred kernel matrix, or of its Nyström approximation.
    eigenvectors_ : ndarray of shape (n_samples, n_components_)
        Orthonormal columns. Flip a column's sign, and both transforms follow.
    X_fit_ : array of shape (n_samples, n_features_in_) or (n_landmarks, n_features_in_)
        The training rows, or the landmarks. None for a precomputed kernel.
    landmark_indices_ : ndarray of shape (n_landmarks,) or None
        The landmarks' row numbers.
    X_transformed_fit_, dual_coef_, intercept_ : ndarray
        With `fit_inverse_transform`, the rows with scores Z are
        ``kernel(Z, X_transformed_fit_) @ dual_coef_ + intercept_``.
    gamma_ : float
        The `gamma` that was used.
    n_components_, n_features_in_, n_iter_ : int
        The numbers of components, of columns and of Krylov steps.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.
    plan_ : Plan
        How the fit ran. Its passes are over the kernel matrix.

    See Also
    --------
    PCA : The same as the linear kernel, with loadings.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from gpupca import KernelPCA
    >>> X, ring = make_circles(200, factor=0.3, random_state=0)
    >>> scores = KernelPCA(3, kernel="rbf", gamma=2).fit_transform(X)
    >>> len(set(zip(ring, scores[:, 0] > 0)))  # the first score tells the two rings apart
    2
    """

    _shapes: ClassVar = {
        "eigenvectors_": "nk",
        "eigenvalues_": "K",
        "_pivots": "j",
        "_expansion.coefficients": "mj",
        "_expansion.means": "m",
        "X_transformed_fit_": "rj",
        "dual_coef_": "rd",
        "intercept_": "d",
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Callable[..., float] = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        remove_zero_eig: bool = False,
        copy_X: bool = True,
        random_state: Any = None,
        backend: str = "auto",
        progress: bool | str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.remove_zero_eig = remove_zero_eig
        self.copy_X = copy_X
        self.random_state = random_state
        self.backend = backend
        self.progress = progress
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.eigenvectors_.shape[1]

    @property
    def X_fit_(self) -> Any:
        """The training rows, or the landmarks."""
        if isinstance(self._rows, tuple):
            shape = (len(self._rows[2]) - 1, self.n_features_in_)
            return scipy.sparse.csr_array(self._rows, shape)
        return self._rows

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the leading eigenvectors of the centred kernel matrix of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in any container that `PCA` takes, or a symmetric precomputed kernel.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from gpupca import KernelPCA
        >>> KernelPCA().fit([[0, 0], [3, 4], [6, 8]]).eigenvalues_
        array([50.])
        """
        self._fit(X, scored=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the training rows' scores, which come with the fit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As for `fit`.
        y : None, default=None
            Ignored.

        Returns
        -------
        array of shape (n_samples, n_components_)
            The scores.

        Examples
        --------
        >>> from gpupca import KernelPCA
        >>> KernelPCA().fit_transform([[0, 0], [3, 4], [9, 12]]).round(2).ravel()
        array([-6.67, -1.67,  8.33])
        """
        return self._for_output(self._fit(X, scored=True), X)

    def transform(self, X: Any) -> Any:
        """Project rows on the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            New rows. With a precomputed kernel, their kernel with the training rows.

        Returns
        -------
        array of shape (n_samples, n_components_)
            The scores, of the same kind as X.

        Examples
        --------
        >>> from gpupca import KernelPCA
        >>> KernelPCA().fit([[0, 0], [3, 4], [9, 12]]).transform([[7, 28 / 3]])
        array([[5.]])
        """
        source, signs, expansion = self._source(X), self._signs(), self._expansion
        if (signs < 0).any() or len(signs) < len(self._pivots):
            coefficients = expansion.coefficients[:, : len(signs)] * signs
            expansion = replace(expansion, coefficients=coefficients)
        job = expansion.job("transform", self.X_fit_, self._result_dtype(source))
        return self._for_output(self._each_row(source, job), X)

    def inverse_transform(self, X: Any) -> Any:
        """Estimate rows from their scores. The fit needs ``fit_inverse_transform=True``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Scores, as `transform` gives them.

        Returns
        -------
        array of shape (n_samples, n_features_in_)
            Rows whose scores are about X.

        Examples
        --------
        >>> from gpupca import KernelPCA
        >>> model = KernelPCA(1, kernel="rbf", alpha=1e-6, fit_inverse_transform=True)
        >>> model.inverse_transform(model.fit_transform([[100], [101], [102]])).round(2).ravel()
        array([100., 101., 102.])
        """
        if "dual_coef_" not in self.__dict__:
            raise NotFittedError(
                "The inverse transform has not been learnt. Fit with fit_inverse_transform=True."
            )
        scores, signs = self._scores_source(X), np.ones(len(self._pivots))
        signs[: self.eigenvectors_.shape[1]] = self._signs()
        rows, settings = self.X_transformed_fit_ * signs, self._expansion.settings
        dtype = self._result_dtype(scores)
        if settings.kernel == "linear":
            job = Reconstruction((rows.T @ self.dual_coef_).astype(dtype), self.intercept_).job()
        else:
            inverse = Expansion(settings, None, np.zeros(len(rows)), self.dual_coef_, "float64")
            job = inverse.job("inverse_transform", rows, dtype, self.intercept_)
        return self._each_row(scores, job)

    def _signs(self) -> np.ndarray:
        """−1 for each eigenvector that the user has flipped. The last may have been cut off."""
        columns = np.arange(self.eigenvectors_.shape[1])
        return np.where(self.eigenvectors_[self._pivots[columns], columns] < 0, -1.0, 1.0)

    def _result_dtype(self, source: Source) -> np.dtype:
        return np.promote_types(working_dtype(source.dtype), self.eigenvectors_.dtype)

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if version < 2 and "eigenvectors_" in vars(self):
            self._pivots = self.eigenvectors_.argmax(axis=0)
            if "dual_coef_" in vars(self):
                # Other kernels' coefficients have absorbed what they could of the mean.
                linear = self._expansion.settings.kernel == "linear"
                self.intercept_ = self._expansion.means if linear else np.zeros(self.n_features_in_)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if "_expansion" in vars(self):
            rows, anchor, d = self.X_fit_, self._expansion.anchor, self.n_features_in_
            terms = len(self._expansion.means)
            if scipy.sparse.issparse(rows):
                rows.check_format()
            if self._expansion.settings.kernel in ("linear", "precomputed"):
                agree = terms == d
            else:
                agree = np.shape(rows) == (terms, d) and (not anchor or anchor.origin.shape == (d,))
            if not agree:
                raise ValueError("the training rows do not fit the other arrays")

    def _check_parameters(self) -> None:
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, (*NAMED, "precomputed"))
        check_choice("eigen_solver", self.eigen_solver, ("auto", "dense", "arpack", "randomized"))
        self._check_flags("fit_inverse_transform", "remove_zero_eig", "copy_X")
        check_number("n_components", self.n_components, 1, whole=True, optional=True)
        check_number("n_landmarks", self.n_landmarks, 2, whole=True, optional=True)
        check_number("gamma", self.gamma, 0, optional=True)
        check_number("degree", self.degree, 0)
        check_number("alpha", self.alpha, 0)
        check_number("coef0", self.coef0, -np.inf)
        if not isinstance(self.kernel_params, dict | None):
            raise ValueError(f"kernel_params must be a dict or None, not {self.kernel_params!r}.")
        if self.kernel == "precomputed" and (self.fit_inverse_transform or self.n_landmarks):
            name = "n_landmarks" if self.n_landmarks else "fit_inverse_transform"
            raise ValueError(
                f"Cannot use {name} with a precomputed kernel: it needs the rows themselves. "
                "Pass them with a named or callable kernel."
            )

    def _fit(self, X: Any, scored: bool) -> Any:
        with self._fitting(X) as source:
            self._check_parameters()
            (n, d), seed = source.shape, seed_from(self.random_state)
            check_enough_rows(n)
            self.gamma_ = 1 / d if self.gamma is None else float(self.gamma)
            self.landmark_indices_ = choose_landmarks(n, self.n_landmarks, seed)
            params = dict(self.kernel_params or {}) if callable(self.kernel) else {}
            numbers = self.gamma_, float(self.degree), float(self.coef0)
            count = None if self.n_components is None else min(int(self.n_components), n)
            dtype = working_dtype(source.dtype)

            def fit(backend: Backend) -> tuple[KernelFit, Any]:
                found = KernelJob(
                    backend,
                    source,
                    KernelSettings(self.kernel, *numbers, params),
                    count,
                    self.landmark_indices_,
                    drop_null=bool(self.remove_zero_eig) or count is None,
                    scored=scored or bool(self.fit_inverse_transform),
                    alpha=float(self.alpha) if self.fit_inverse_transform else None,
                    copy=bool(self.copy_X),
                    solver=self.eigen_solver,
                    seed=seed,
                ).fit()
                if not scored:
                    return found, None
                out = backend.empty_result(source, found.spectrum.vectors.shape, dtype)
                if not store(backend, out, slice(None), found.spectrum.scores):
                    raise overflow_error(dtype)
                return found, source.wrap(out)

            cost = partial(kernel_seconds, self.kernel == "linear", count, self.n_landmarks)
            found, scores = self._run(source, cost, fit)
            self._adopt(found, dtype)
        return scores

    def _adopt(self, fit: KernelFit, dtype: np.dtype) -> None:
        rows, spectrum = fit.rows, fit.spectrum
        # A sparse matrix is kept as its arrays, which can be saved without pickle.
        self._rows = (rows.data, rows.indices, rows.indptr) if scipy.sparse.issparse(rows) else rows
        self._expansion, self.plan_ = fit.expansion, fit.plan
        self.eigenvalues_ = spectrum.values
        self.eigenvectors_ = spectrum.vectors.astype(dtype, copy=False)
        self._pivots = spectrum.vectors.argmax(axis=0)  # a positive entry of each
        self.n_components_, self.n_iter_ = len(spectrum.values), spectrum.steps
        for name in INVERSE:
            self.__dict__.pop(name, None)
        if fit.preimage is not None:
            self.X_transformed_fit_, self.dual_coef_, self.intercept_ = fit.preimage
        if not spectrum.converged:
            warnings.warn(
                f"KernelPCA stopped after {spectrum.steps} steps, short of its tolerance: the "
                "leading eigenvalues are nearly equal. Lower gamma, or scale the data.",
                ConvergenceWarning,
                stacklevel=4,
            )
        if spectrum.blurred:
            warnings.warn(
                "The kernel is so nearly constant on this data that rounding hides most of what "
                "varies. Centre and scale the data, or change gamma.",
                ConvergenceWarning,
                stacklevel=4,
            )
