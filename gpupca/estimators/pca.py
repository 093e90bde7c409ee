"""Principal component analysis."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from gpupca.backends import choice
from gpupca.backends.base import Backend
from gpupca.estimators import rows
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import (
    check_choice,
    check_enough_rows,
    check_scale,
    check_selection,
    seed_from,
)
from gpupca.pca.early_scores import EarlyScores
from gpupca.pca.fit import Fitted, Request
from gpupca.pca.plan import SOLVERS
from gpupca.pca.rows import Standardiser
from gpupca.sources.base import Source
from gpupca.sources.weights import check_weights


class PCA(LinearProjection):
    """Principal component analysis that agrees with a float64 SVD of the centred data.

    It takes dense, sparse, on-disk and distributed data of any size, on the CPU or a GPU, and
    chooses the solver and the precision itself.

    Parameters
    ----------
    n_components : int, float, {"mle", "parallel"} or None, default=None
        How many components to keep: a count; a proportion of the variance to exceed, between 0
        and 1; Minka's rule; Horn's parallel analysis (at least 1); or None for
        ``min(n_samples, n_features)``.
    center : bool, default=True
        Whether to subtract each column's mean. Variances divide by ``n_samples - 1`` either way.
    scale : bool, {"robust", "binomial"} or array of shape (n_features,), default=False
        What to divide each column by. True is its standard deviation (``ddof=1``, as in R).
        "robust" is its interquartile range, or the standard deviation where that is 0.
        "binomial" is ``sqrt(2 * p * (1 - p))`` with p half its mean, as for genotypes. An array
        gives the positive divisors themselves. A divisor that comes to 0 becomes 1.
    whiten : bool, default=False
        Whether to give the scores unit variance. Directions with no variance score 0.
    missing : {"raise", "mean"}, default="raise"
        With "mean", a NaN, null or masked cell counts as its column's mean in the training data.
        A column with nothing observed gets a mean of 0 and loadings of 0.
    svd_solver : {"auto", "covariance_eigh", "full", "randomized", "arpack"}, default="auto"
        "covariance_eigh" decomposes the covariance, or the Gram matrix of wide data. "full" is a
        QR and an SVD. The last two both mean block Krylov. All are equally accurate.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" leaves data on its GPU, and sends host data to one only where
        that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows one after two seconds, in a terminal or a
        notebook.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the Krylov start and "parallel". None is a fixed seed, so fits repeat.
    copy : bool, default=True
        Without effect, as are the next four: they let scikit-learn scripts run unchanged.
    tol : float, default=0.0
        Without effect.
    iterated_power : int or "auto", default="auto"
        Without effect.
    n_oversamples : int, default=10
        Without effect.
    power_iteration_normalizer : str, default="auto"
        Without effect.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        Orthonormal axes in scaled units, by falling variance. They are float32 for float32 and
        narrower input, while every other array is float64. All are NumPy arrays.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance along each component.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Each variance as a proportion of the total.
    singular_values_ : ndarray of shape (n_components_,)
        Those of the centred and scaled data.
    loadings_ : ndarray of shape (n_features_in_, n_components_)
        Each component times its standard deviation. With ``scale=True`` they are correlations.
    mean_ : ndarray of shape (n_features_in_,)
        Each column's mean, or zeros with ``center=False``.
    var_ : ndarray of shape (n_features_in_,)
        Each column's variance, in the input's units.
    scale_ : ndarray of shape (n_features_in_,) or None
        The divisors, or None without scaling.
    noise_variance_ : float
        The mean variance of the components left out.
    n_components_ : int
        The count of components kept.
    n_samples_ : int
        The count of training rows.
    n_features_in_ : int
        The count of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if the training data had names that are all text.
    plan_ : Plan
        How the fit ran: its ``backend``, ``solver``, ``arithmetic``, ``passes`` over the data,
        ``state_bytes`` of memory, and the ``reason``.

    See Also
    --------
    IncrementalPCA : The same result from batches that are seen once.
    ProbabilisticPCA : Estimates missing cells from the others in their row.
    TruncatedSVD : No centring, as for text.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpupca import PCA
    >>> X = load_wine().data
    >>> model = PCA(0.6, scale=True).fit(X)
    >>> model.explained_variance_ratio_.round(2)
    array([0.36, 0.19, 0.11])
    >>> model.transform(X).shape
    (178, 3)
    """

    _fill: np.ndarray | None = None  # the means of the observed cells, with missing="mean"
    _shapes: ClassVar = {"_fill": "d"}

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        center: bool = True,
        scale: Any = False,
        whiten: bool = False,
        missing: str = "raise",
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
        self.missing = missing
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
        """Find the components of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, memmap, sparse matrix, data frame, tensor, Dask collection or array on disk.
            It is read in blocks, and never changed or copied whole.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. The weights must sum to more than 1.

        Returns
        -------
        PCA
            This model, fitted. If the fit fails, the model is as it was.

        Examples
        --------
        >>> from gpupca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4]], sample_weight=[5, 1]).components_
        array([[0.6, 0.8]])
        """
        with self._fitting(X) as source:
            request = self._request(source, sample_weight)
            found = self._run(source, request.seconds, partial(request.fit, source=source))
            self._adopt_fit(found)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, out: Any = None
    ) -> Any:
        """Fit to X and give its scores. Host data that fits on the GPU is uploaded once.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As for `fit`.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts in the fit.
        out : array of shape (n_samples, n_components_), default=None
            A float array, memmap or tensor to write the scores to.

        Returns
        -------
        array of shape (n_samples, n_components_)
            The scores, as `transform` gives them.

        Examples
        --------
        >>> from gpupca import PCA
        >>> PCA(1).fit_transform([[0, 0], [6, 8]])
        array([[-5.],
               [ 5.]])
        """
        with self._fitting(X) as source:
            request = self._request(source, sample_weight)
            setting = rows.setting_for(self.backend, out)

            def fit_and_score(backend: Backend) -> Any:
                self._check_scores_ahead(backend, source, self.n_components, out)
                kept = backend.keep(source.coded())
                early = EarlyScores(source, out) if source.tracked is None else None
                self._adopt_fit(request.fit(backend, kept, early))
                scores = self._scores(self._result_dtype(source))
                in_float32 = scores.dtype == np.float32 and not scores.needs_float64
                if early and in_float32 and (turned := early.turned(scores.axes)) is not None:
                    return source.wrap(turned) if out is None else out
                job = scores.job()._replace(accepts_missing=self._accepts_missing)
                return rows.compute_on(backend, source, job, out, setting, kept)

            return self._for_output(choice.run(setting, source, request.seconds, fit_and_score), X)

    @property
    def _accepts_missing(self) -> bool:
        return isinstance(self.missing, str) and self.missing == "mean"

    def _request(self, source: Source, sample_weight: Any) -> Request:
        self._check_flags("center", "whiten")
        check_choice("missing", self.missing, ("raise", "mean"))
        check_choice("svd_solver", self.svd_solver, SOLVERS)
        scale = check_scale(self.scale, source.shape[1], self._column_names, ("robust", "binomial"))
        selection = check_selection(self.n_components, source.shape)
        weights = check_weights(sample_weight, source.shape[0])
        check_enough_rows(source.shape[0], weights)
        how = self._accepts_missing, self.svd_solver, seed_from(self.random_state)
        return Request(selection, bool(self.center), scale, weights, *how)

    def _adopt_fit(self, fitted: Fitted) -> None:
        self._adopt(fitted.decomposition)
        self.plan_, self._fill = fitted.plan, fitted.fill

    def _standardiser(self) -> Standardiser:
        if not self._accepts_missing:
            return Standardiser(self.mean_, self.scale_)
        if self._fill is None and not self.center:
            raise ValueError(
                "With center=False, mean_ does not hold the means that missing cells count as. "
                "Fit with missing='mean' and keep the model with gpupca.save, or set "
                "missing='raise'."
            )
        fill = self.mean_ if self._fill is None else self._fill
        return Standardiser(self.mean_, self.scale_, fill)

    def _complete_rebuilt(self, assigned: set[str]) -> None:
        super()._complete_rebuilt(assigned)
        if "mean_" in assigned:
            self._fill = None

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if "components_" in vars(self):
            self._fill = None
