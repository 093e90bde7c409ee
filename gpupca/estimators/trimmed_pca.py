"""PCA of data in which whole rows are outliers."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

from sklearn.exceptions import ConvergenceWarning

from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_number, seed_from
from gpupca.variants.trimmed.fit import Trimming


class TrimmedPCA(LinearProjection):
    """Find the outlying rows, and give the exact PCA of the others.

    Parameters
    ----------
    n_components : int, default=2
        At most ``min(n_samples - 2, n_features)``. A row is an outlier if it lies far along these
        components, or far from their span.
    alpha : float, default=0.01
        About the proportion of Gaussian rows that are flagged in error.
    max_outliers : float, default=0.3
        The largest proportion of rows to leave out, at most 0.5. Keep it above what you expect.
    scale : bool or "robust", default=False
        Divide each column by the standard deviation, or the interquartile range, of the rows kept.
    whiten : bool, default=False
        Give the scores of the rows kept unit variance.
    max_iter : int, default=50
        The limit on refits. Reaching it gives a ``ConvergenceWarning``.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" uses a GPU for data that lies on one, or where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows one after two seconds.
    random_state : int, RandomState or Generator, default=None
        Seeds the directions and the samples that find the first clean rows. None is a fixed seed.

    Attributes
    ----------
    outlier_mask_ : ndarray of shape (n_samples,), dtype=bool
        True for each row left out.
    components_ : ndarray of shape (n_components_, n_features_in_)
        Those of ``PCA(n_components).fit(X[~outlier_mask_])``, like all of `PCA`'s attributes.
    score_distances_ : ndarray of shape (n_samples,)
        Each row's Mahalanobis distance along the components.
    orthogonal_distances_ : ndarray of shape (n_samples,)
        Each row's distance from their span, in scaled units.
    score_limit_, orthogonal_limit_ : float
        The two distances at which a typical row becomes an outlier. A row's own limits also allow
        for its pull on the fit, so a few rows near these lie on the other side.
    n_iter_ : int
        The number of PCA fits. `plan_` describes the last.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those features, if X had column names that are all strings.
    plan_ : Plan
        The backend, solver and passes that the fit took, and why.

    See Also
    --------
    RobustPCA : For data in which scattered cells are wrong.
    Monitor : Judges new rows against a fitted model.

    Examples
    --------
    >>> import numpy as np
    >>> from gpupca import TrimmedPCA
    >>> X = np.random.default_rng(0).normal(size=(200, 4)) * [5, 3, 0.1, 0.1]
    >>> X[:20, 3] += 50
    >>> model = TrimmedPCA(2).fit(X)
    >>> bool(model.outlier_mask_[:20].all()), np.abs(model.components_).argmax(axis=1)
    (True, array([0, 1]))
    """

    _shapes: ClassVar = {
        "outlier_mask_": "n",
        "score_distances_": "n",
        "orthogonal_distances_": "n",
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        alpha: float = 0.01,
        max_outliers: float = 0.3,
        scale: bool | str = False,
        whiten: bool = False,
        max_iter: int = 50,
        backend: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_outliers = max_outliers
        self.scale = scale
        self.whiten = whiten
        self.max_iter = max_iter
        self.backend = backend
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the outlying rows of X, and fit the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, in any container that `PCA` takes.
        y : None, default=None
            Ignored.

        Returns
        -------
        TrimmedPCA
            This estimator, fitted.

        Examples
        --------
        >>> from gpupca import TrimmedPCA
        >>> X = [[x, 2 * x] for x in range(20)] + [[5, 60]]
        >>> TrimmedPCA(1).fit(X).outlier_mask_.nonzero()
        (array([20]),)
        """
        with self._fitting(X) as source:
            trimming = Trimming(
                self._checked_count(*source.shape),
                self.scale,
                float(self.alpha),
                float(self.max_outliers),
                self.max_iter,
                seed_from(self.random_state),
            )
            found = self._run(source, trimming.cost, partial(trimming.fit, source))
            self._adopt(found.decomposition)
            self.outlier_mask_, self.n_iter_, self.plan_ = ~found.kept, found.steps, found.plan
            self.score_distances_, self.orthogonal_distances_ = found.distances
            self.score_limit_, self.orthogonal_limit_ = found.limits
            if not found.converged:
                warnings.warn(
                    f"TrimmedPCA's outliers still changed after max_iter={self.max_iter} refits. "
                    "Raise max_iter.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
        return self

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if version < 2 and "outlier_mask_" in vars(self):
            kept = ~self.outlier_mask_
            self.score_limit_ = float(self.score_distances_[kept].max())
            self.orthogonal_limit_ = float(self.orthogonal_distances_[kept].max())

    def _checked_count(self, n: int, d: int) -> int:
        check_number("n_components", self.n_components, 1, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        for name, least in (("alpha", 1e-12), ("max_outliers", 0)):
            check_number(name, value := getattr(self, name), least)
            if value > 0.5:
                raise ValueError(f"The {name!r} parameter must be at most 0.5, not {value!r}.")
        check_choice("scale", self.scale, (True, False, "robust"))
        self._check_flags("whiten")
        check_enough_rows(n)
        if self.n_components > min(n - 2, d):
            raise ValueError(
                f"n_components={self.n_components} must be at most min(n_samples - 2, n_features), "
                f"with n_samples={n} and n_features={d}."
            )
        return int(self.n_components)
