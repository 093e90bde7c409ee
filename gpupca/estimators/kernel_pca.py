"""Kernel principal component analysis."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpupca.backends.base import Backend
from gpupca.estimators.base import Estimator
from gpupca.estimators.lazy import map_rows
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_number, seed_from
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.dask import DaskSource, is_dask
from gpupca.variants.kernel.expansion import Expansion, store
from gpupca.variants.kernel.fit import KernelJob
from gpupca.variants.kernel.functions import NAMED, KernelSettings
from gpupca.variants.kernel.inverse import fit_preimage
from gpupca.variants.kernel.plan import ENTRY_COST

INVERSE = ("X_transformed_fit_", "dual_coef_")


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """PCA in a kernel's feature space. Exact, also where the kernel matrix does not fit in memory.

    Parameters
    ----------
    n_components : int or None
        None keeps every component whose eigenvalue is not zero, and needs the whole matrix.
    kernel : "linear", "poly", "rbf", "sigmoid", "cosine", "precomputed" or callable
        A callable gets two rows and `kernel_params`, on the host.
    gamma, degree, coef0, kernel_params
        The kernel's parameters, as in scikit-learn. `gamma=None` is 1 / n_features.
    n_landmarks : int or None
        Approximate by Nyström's method on this many random rows. Time is then linear in the rows.
    fit_inverse_transform : bool
        Learn `inverse_transform` by kernel ridge regression with penalty `alpha`.
    eigen_solver : "auto", "dense", "arpack" or "randomized"
        The last two both mean block Krylov, run until it converges.
    remove_zero_eig : bool
        Drop the components whose eigenvalue is zero.
    copy_X : bool
        Whether `X_fit_` must be a copy.
    random_state : int, RandomState or None
        Seeds the landmarks and the Krylov start. None is a fixed seed.
    backend : "auto", "cpu" or "cuda"
    progress : "auto" or bool
    tol, max_iter, iterated_power, n_jobs
        Accepted for scikit-learn scripts, and without effect.

    Attributes
    ----------
    eigenvalues_ : (n_components_,) of the centred kernel matrix
    eigenvectors_ : (n_samples, n_components_) orthonormal columns
    X_fit_ : the training rows, or the landmarks; None for a precomputed kernel
    landmark_indices_ : the landmarks' row numbers, or None
    X_transformed_fit_, dual_coef_ : with `fit_inverse_transform`, the scores and coefficients
        for which `inverse_transform(Z)` is kernel(Z, X_transformed_fit_) @ dual_coef_
    gamma_, n_components_, n_iter_, n_features_in_, feature_names_in_, plan_
    """

    _row_state = ("_expansion", "_rows")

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
        return self.n_components_

    @property
    def X_fit_(self) -> Any:
        if isinstance(self._rows, tuple):
            shape = (len(self._rows[2]) - 1, self.n_features_in_)
            return scipy.sparse.csr_array(self._rows, shape)
        return self._rows

    def fit(self, X: Any, y: Any = None) -> Self:
        with self._fitting(X) as source:
            backend = self._fit_backend(source)
            with backend.activate():
                self._fit(backend, source, scored=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit`, and the training rows' scores, which come with it."""
        with self._fitting(X) as source:
            backend = self._fit_backend(source)
            with backend.activate():
                scores = self._fit(backend, source, scored=True)
                assert scores is not None
                out = backend.empty_result(source, scores.shape, self.eigenvectors_.dtype)
                if not store(backend, out, slice(None), scores):
                    raise ValueError("The scores overflow float32. Use float64, or scale the data.")
                return self._for_output(source.wrap(out))

    def transform(self, X: Any) -> Any:
        """Each row's scores. With a precomputed kernel, X is its kernel with the training rows."""
        if is_dask(X):
            return map_rows(self._dask_source(X), self._for_workers().transform)
        source = self._source(X)
        return self._for_output(self._evaluate(self._expansion, self.X_fit_, source, "transform"))

    def inverse_transform(self, X: Any) -> Any:
        """Rows whose scores are about X."""
        if "dual_coef_" not in self.__dict__:
            raise NotFittedError(
                "The inverse transform has not been learnt. Fit with fit_inverse_transform=True."
            )
        if is_dask(X):
            return map_rows(DaskSource(X), self._for_workers().inverse_transform)
        scores, rows = self._scores_source(X), self.X_transformed_fit_
        settings = self._expansion.settings
        inverse = Expansion(settings, None, np.zeros(len(rows)), self.dual_coef_, "float64")
        return self._evaluate(inverse, rows, scores, "inverse_transform")

    def _for_workers(self) -> Self:
        model = super()._for_workers()
        model.eigenvectors_ = self.eigenvectors_[:0].copy()  # only their dtype is read
        for name in vars(self).keys() & INVERSE:
            setattr(model, name, getattr(self, name))
        return model

    def _evaluate(self, expansion: Expansion, rows: Any, source: Source, action: str) -> Any:
        (n, d), (terms, width) = source.shape, expansion.coefficients.shape
        entry = 0 if expansion.is_projection else d + ENTRY_COST
        backend = self._backend(source, n * terms * (entry + width))
        dtype = np.promote_types(working_dtype(source.dtype), self.eigenvectors_.dtype)
        with self._progress(action), backend.activate():
            size = n * width * dtype.itemsize
            self._check_room(backend, source, size, "Pass fewer rows at a time.")
            out = backend.empty_result(source, (n, width), dtype)
            return source.wrap(expansion.evaluate(backend, rows, source, out))

    def _fit_backend(self, source: Source) -> Backend:
        self._check_parameters()
        n, d = source.shape
        check_enough_rows(n)
        m = min(n, self.n_landmarks or n)
        if self.kernel == "linear":
            return self._backend(source, n * d * min(n, d))
        solving = m if self.n_components is None or m < n else 50 * (self.n_components + 8)
        return self._backend(source, n * m * (d + ENTRY_COST + solving))

    def _check_parameters(self) -> None:
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, (*NAMED, "precomputed"))
        check_choice("eigen_solver", self.eigen_solver, ("auto", "dense", "arpack", "randomized"))
        for name in ("fit_inverse_transform", "remove_zero_eig", "copy_X"):
            check_choice(name, getattr(self, name), (True, False))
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

    def _choose_landmarks(self, n: int, seed: int) -> np.ndarray | None:
        if self.n_landmarks is None or self.n_landmarks >= n:
            return None
        if self.n_landmarks <= (self.n_components or 0) and self.kernel != "linear":
            raise ValueError(
                f"n_landmarks={self.n_landmarks} gives at most {self.n_landmarks - 1} components, "
                f"not n_components={self.n_components}. Use many more landmarks than components."
            )
        return np.sort(np.random.default_rng(seed).choice(n, self.n_landmarks, replace=False))

    def _fit(self, backend: Backend, source: Source, scored: bool) -> np.ndarray | None:
        (n, d), seed = source.shape, seed_from(self.random_state)
        self.gamma_ = 1 / d if self.gamma is None else float(self.gamma)
        params = dict(self.kernel_params or {}) if callable(self.kernel) else {}
        numbers = self.gamma_, float(self.degree), float(self.coef0)
        count = None if self.n_components is None else min(int(self.n_components), n)
        job = KernelJob(
            backend,
            source,
            KernelSettings(self.kernel, *numbers, params),
            count,
            bool(self.remove_zero_eig) or count is None,
            scored or bool(self.fit_inverse_transform),
            self.eigen_solver,
            seed,
        )
        self.landmark_indices_ = landmarks = self._choose_landmarks(n, seed)
        fit = job.fit(landmarks, bool(self.copy_X))
        rows = fit.rows
        # A sparse matrix is kept as its arrays, which can be saved without pickle.
        self._rows = (rows.data, rows.indices, rows.indptr) if scipy.sparse.issparse(rows) else rows
        self._expansion, self.plan_ = fit.expansion, fit.plan
        self.eigenvalues_ = fit.spectrum.values
        self.eigenvectors_ = fit.spectrum.vectors.astype(working_dtype(source.dtype), copy=False)
        self.n_components_, self.n_iter_ = len(self.eigenvalues_), fit.spectrum.steps
        for name in INVERSE:
            self.__dict__.pop(name, None)
        if self.fit_inverse_transform:
            self.X_transformed_fit_, self.dual_coef_ = fit_preimage(
                backend, source, fit, landmarks, float(self.alpha)
            )
        return fit.spectrum.scores
