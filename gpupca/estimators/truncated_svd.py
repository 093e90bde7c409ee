"""The truncated SVD, as a scikit-learn transformer and as a function."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from gpupca import progress as progress_bar
from gpupca.backends import choice
from gpupca.backends.base import Backend
from gpupca.estimators import rows
from gpupca.estimators.parameters import check_choice, check_number, seed_from
from gpupca.estimators.reconstruction import Reconstructing
from gpupca.pca.rows import Scores
from gpupca.sources import as_source
from gpupca.sources.base import Source, working_dtype
from gpupca.variants.svd import fit as solver


class TruncatedSVD(Reconstructing):
    """Reduce dimensions by the leading singular vectors of the data, without centring it.

    On term counts or TF-IDF this is latent semantic analysis. It takes scikit-learn's parameters,
    and always iterates until the result agrees with a float64 SVD.

    Parameters
    ----------
    n_components : int, default=2
        The number of components, at most the number of features. No more are kept than X has rows.
    algorithm : {"randomized", "arpack"}, default="randomized"
        Without effect: the quickest solver for the data's shape is used.
    n_iter : int, default=5
        Without effect.
    n_oversamples : int, default=10
        Without effect.
    power_iteration_normalizer : str, default="auto"
        Without effect.
    random_state : int, RandomState or None, default=None
        Seeds the iterative solver's start. None is a fixed seed.
    tol : float, default=0.0
        Without effect.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" uses a GPU where the data lies on one, or where that is quicker.
    progress : "auto" or bool, default="auto"
        "auto" shows a bar after two seconds, in a terminal or a notebook.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        The right singular vectors. Each one's largest loading is positive.
    singular_values_ : ndarray of shape (n_components_,)
        In descending order.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance of each column of the training scores, with divisor n_samples. It need not
        descend, since the first component mostly follows the mean.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        The same, over the summed variance of the features.
    mean_ : ndarray of shape (n_features_in_,)
        Zeros, since nothing is subtracted.
    n_components_ : int
        The number of components kept.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.
    plan_ : Plan
        The backend, solver, arithmetic and passes that the fit took, and why.

    See Also
    --------
    svd : The three factors as arrays.
    PCA : Centres the data first, and keeps sparse data sparse too.

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> from gpupca import TruncatedSVD
    >>> counts = csr_array([[3, 0, 0], [4, 0, 0], [0, 2, 0], [0, 0, 1]])
    >>> TruncatedSVD(2).fit(counts).singular_values_
    array([5., 2.])
    """

    _shapes: ClassVar = {
        "explained_variance_": "K",
        "explained_variance_ratio_": "K",
        "singular_values_": "K",
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        backend: str = "auto",
        progress: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.backend = backend
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the leading singular vectors of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense or sparse, in any container that `PCA` takes.
        y : None, default=None
            Ignored.

        Returns
        -------
        TruncatedSVD
            This model, fitted.

        Examples
        --------
        >>> from gpupca import TruncatedSVD
        >>> TruncatedSVD(1).fit([[3, 4], [6, 8]]).components_
        array([[0.6, 0.8]])
        """
        with self._fitting(X) as source:
            count, seed = self._count(source), seed_from(self.random_state)
            self._run(
                source,
                partial(solver.svd_seconds, count),
                lambda backend: self._fit(backend, backend.keep(source), count, seed),
            )
        return self

    def fit_transform(self, X: Any, y: Any = None, out: Any = None) -> Any:
        """Fit, and give the scores of the same rows. Host data goes to a GPU only once.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense or sparse, in any container that `PCA` takes.
        y : None, default=None
            Ignored.
        out : array of shape (n_samples, n_components_), default=None
            A float array, memmap or tensor to write the scores to.

        Returns
        -------
        array of shape (n_samples, n_components_)
            As for `transform`: the left singular vectors times the singular values.

        Examples
        --------
        >>> from gpupca import TruncatedSVD
        >>> TruncatedSVD(1).fit_transform([[3, 4], [6, 8]])
        array([[ 5.],
               [10.]])
        """
        with self._fitting(X) as source:
            count, seed = self._count(source), seed_from(self.random_state)
            setting, dtype = rows.setting_for(self.backend, out), working_dtype(source.dtype)

            def fit_and_score(backend: Backend) -> Any:
                self._check_scores_ahead(backend, source, count, out)
                kept = backend.keep(source)
                self._fit(backend, kept, count, seed)
                return rows.compute_on(backend, kept, self._scores(dtype).job(), out, setting)

            scores = choice.run(setting, source, partial(solver.svd_seconds, count), fit_and_score)
            return self._for_output(scores, X)

    def _count(self, source: Source) -> int:
        check_choice("algorithm", self.algorithm, ("randomized", "arpack"))
        check_number("n_components", self.n_components, 1, whole=True)
        n, d = source.shape
        if self.n_components > d:
            raise ValueError(f"n_components={self.n_components} must be at most n_features={d}.")
        return min(int(self.n_components), n)

    def _fit(self, backend: Backend, source: Source, count: int, seed: int) -> None:
        right = solver.right_factor(backend, source, count, seed)
        variances, total, self.plan_ = solver.score_variances(backend, source, right)
        self.components_ = right.vectors.astype(working_dtype(source.dtype), copy=False)
        self.singular_values_ = right.values
        self.explained_variance_ = variances
        self.explained_variance_ratio_ = variances / total if total else np.zeros(count)
        self.mean_ = np.zeros(source.shape[1])
        self.n_components_ = count

    def _scores(self, dtype: np.dtype) -> Scores:
        return solver.scores_about_zero(self.components_, dtype)

    def _rebuild(self) -> None:
        if "components_" in vars(self):
            self.__dict__["mean_"] = np.zeros(np.shape(self.components_)[-1:])
        super()._rebuild()


def svd(
    A: Any,
    k: int,
    *,
    backend: str = "auto",
    random_state: Any = None,
    progress: bool | str = "auto",
) -> tuple[Any, Any, Any]:
    """Compute the k largest singular values of a matrix, with their vectors.

    ``(U * s) @ Vt`` is the best approximation of rank k. There is nothing to tune: the result
    agrees with a float64 SVD. No gradient passes through it.

    Parameters
    ----------
    A : array-like of shape (m, n)
        Dense or sparse, in any container that `PCA` takes. It is not centred.
    k : int
        From 1 to min(m, n).
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" uses a GPU where A lies on one, or where that is quicker.
    random_state : int, RandomState or None, default=None
        Seeds the iterative solver's start. None is a fixed seed.
    progress : "auto" or bool, default="auto"
        "auto" shows a bar after two seconds, in a terminal or a notebook.

    Returns
    -------
    U : array of shape (m, k)
        Orthonormal columns, also where `s` is 0.
    s : array of shape (k,)
        The singular values, descending.
    Vt : array of shape (k, n)
        Orthonormal rows, whose largest entries are positive. All three are NumPy, CuPy, torch or
        Dask arrays to match A: float32 if that holds A's type exactly, and else float64.

    See Also
    --------
    TruncatedSVD : The same as a transformer, which need not hold `U`.

    Examples
    --------
    >>> from gpupca import svd
    >>> U, s, Vt = svd([[3, 4], [6, 8], [6, 8]], 1)
    >>> s, Vt
    (array([15.]), array([[0.6, 0.8]]))
    >>> (U * s) @ Vt
    array([[3., 4.],
           [6., 8.],
           [6., 8.]])
    """
    check_number("k", k, 1, whole=True)
    check_choice("progress", progress, ("auto", True, False))
    source, seed, count = as_source(A), seed_from(random_state), int(k)
    if count > min(source.shape):
        raise ValueError(f"k={k} must be at most the shorter side of A, of shape {source.shape}.")

    def factorise(active: Backend) -> tuple[Any, Any, Any]:
        solver.require_left_room(active, source, count)
        kept, dtype = active.keep(source), working_dtype(source.dtype)
        right = solver.right_factor(active, kept, count, seed)
        place = np.asarray if source.device is None else active.asarray
        left = solver.left_factor(active, kept, right)
        values, vectors = place(right.values, dtype), place(right.vectors, dtype)
        return source.wrap(left), source.wrap(values), source.wrap(vectors)

    with progress_bar.shown(progress, "svd"):
        return choice.run(backend, source, partial(solver.svd_seconds, count), factorise)
