"""Principal component regression, with the count of components given or cross-validated."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.model_selection import check_cv
from sklearn.utils import assert_all_finite, check_array, check_consistent_length

from gpupca.backends.base import Backend
from gpupca.estimators.base import Estimator
from gpupca.estimators.parameters import (
    check_choice,
    check_enough_rows,
    check_number,
    check_selection,
)
from gpupca.linalg.plan import Plan
from gpupca.sources.base import Source
from gpupca.sources.views import RowSubset
from gpupca.sources.weights import check_weights, on_host
from gpupca.variants.pcr.cross_validation import cross_validate, validation_seconds
from gpupca.variants.pcr.fit import Fit, Prediction, fit_rows, fit_seconds
from gpupca.variants.pcr.regression import Samples


class _Regression(MultiOutputMixin, RegressorMixin, Estimator):
    scale: bool | str
    _shapes: ClassVar = {"mean_": "d", "scale_": "d", "components_": "kd", "_target_mean": "t"}

    def predict(self, X: Any) -> Any:
        """Predict the targets of new rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            Rows in any container that `fit` takes.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_targets)
            In float64, shaped like the training targets, and of the same kind as X.

        Examples
        --------
        >>> from gpupca import PCR
        >>> PCR(1).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).predict([[3, 3]])
        array([7.])
        """
        source = self._source(X)
        prediction = Prediction(self.mean_, self.coef_, self._target_mean, self._implicit)
        return self._each_row(source, prediction.job())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the R² of the predictions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            The rows to predict.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight. Rows of weight 0 may hold NaN.

        Returns
        -------
        float
            R², averaged over the targets. At best it is 1.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from gpupca import PCR
        >>> X, y = load_diabetes(return_X_y=True)
        >>> round(PCR(4).fit(X, y).score(X, y), 2)
        0.5
        """
        source, y = self._source(X), on_host(y)
        weights = check_weights(sample_weight, source.shape[0])
        if weights is not None and not weights.all():
            check_consistent_length(y, weights)
            counted = weights > 0
            source, y, weights = (
                RowSubset(source, counted),
                np.asarray(y)[counted],
                weights[counted],
            )
        predictions = np.asarray(on_host(self.predict(source)))
        return float(r2_score(y, predictions, sample_weight=weights))

    def _samples(self, source: Source, y: Any, sample_weight: Any) -> Samples:
        check_choice("scale", self.scale, (True, False, "robust"))
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if np.ma.is_masked(y):
            raise ValueError("y has masked cells. Drop those rows, or fill them.")
        targets = check_array(
            on_host(y), ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name="y"
        )
        n = source.shape[0]
        if len(targets) != n:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {n} and {len(targets)}."
            )
        weights = check_weights(sample_weight, n)
        check_enough_rows(n, weights)
        self._flat, targets = targets.ndim == 1, targets.reshape(n, -1)
        if weights is not None:
            harmless = np.isfinite(targets) | (weights > 0)[:, None]
            targets = np.where(harmless, targets, targets[weights.argmax()])
        assert_all_finite(targets, input_name="y")
        return Samples(source, targets, weights)

    def _adopt(self, fit: Fit) -> None:
        found, path, self.plan_ = fit
        coef = (path.axes @ path.slopes).T
        intercept = path.target_mean - coef @ path.mean
        self.coef_, self.intercept_ = (coef[0], intercept[0]) if self._flat else (coef, intercept)
        self.n_components_ = len(found.variances)
        self.components_ = found.components.astype(found.dtype, copy=False)
        self.explained_variance_ = found.variances
        self.explained_variance_ratio_ = found.variances / (found.total_variance or 1.0)
        self.mean_, self.scale_ = found.mean, found.scale
        self._target_mean, self._implicit = path.target_mean, path.implicit

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if version < 2 and "coef_" in vars(self):
            self.plan_ = Plan("unknown", "unknown", "unknown", 0, 0, "fitted by gpupca 0.2")

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if "coef_" in vars(self):
            shape = np.atleast_2d(self.coef_).shape
            if shape != (len(self._target_mean), self.n_features_in_):
                raise ValueError(f"coef_ has shape {shape}, which does not fit the other arrays")


class PCR(_Regression):
    """Least squares on the leading principal components of X.

    Parameters
    ----------
    n_components : int, float, "mle", "parallel" or None, default=None
        A count, a proportion of the variance or a rule, as for `PCA`. None keeps all, which gives
        minimum-norm least squares.
    scale : bool or "robust", default=False
        Divide each column by its standard deviation, or its interquartile range, before the PCA.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" takes a GPU where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" does after two seconds, in a terminal or notebook.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features_in_,) or (n_targets, n_features_in_)
        The coefficients, in the input's units.
    intercept_ : float or ndarray of shape (n_targets,)
        The prediction for a row of zeros.
    components_ : ndarray of shape (n_components_, n_features_in_)
        The principal components of X.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        The variance of X along each, and its proportion of the total.
    mean_, scale_ : ndarray of shape (n_features_in_,)
        Each column's mean and divisor. `scale_` is None without scaling.
    n_components_, n_features_in_ : int
        The numbers of components and of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.
    plan_ : Plan
        How the fit ran.

    See Also
    --------
    PCRCV : Chooses the number of components by cross-validation.

    Examples
    --------
    >>> from gpupca import PCR
    >>> PCR(1).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).coef_
    array([1., 1.])
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        scale: bool | str = False,
        *,
        backend: str = "auto",
        progress: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.backend = backend
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the components of X, and regress y on them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in any container that `PCA` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            One target, or a column for each.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as repeats of its row. Rows of weight 0 may hold NaN, also in y.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from gpupca import PCR
        >>> PCR(0.9).fit(*load_diabetes(return_X_y=True)).n_components_
        7
        """
        with self._fitting(X) as source:
            selection = check_selection(self.n_components, source.shape)
            samples = self._samples(source, y, sample_weight)

            def fit(backend: Backend) -> Fit:
                return fit_rows(backend, samples.kept_on(backend), selection, self.scale)

            self._adopt(self._run(source, partial(fit_seconds, selection), fit))
        return self


class PCRCV(_Regression):
    """`PCR` with the count of components that has the least cross-validated squared error.

    Parameters
    ----------
    max_components : int or None, default=None
        Counts from 1 to this are tried, but none above min(n_samples, n_features).
    cv : int, scikit-learn splitter or iterable of (train, test) indices, default=5
        An integer means that many unshuffled folds.
    scale : bool or "robust", default=False
        As for `PCR`. Means and scales come from each fold's training rows alone.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" takes a GPU where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" does after two seconds, in a terminal or notebook.

    Attributes
    ----------
    mse_path_ : ndarray of shape (n_counts, n_folds)
        The held-out mean squared errors, averaged over the targets. Row i is for i + 1 components.
    n_components_ : int
        The smallest count with the least mean of `mse_path_`.
    coef_, intercept_, components_, explained_variance_, explained_variance_ratio_ : ndarray
        As for `PCR`, fitted to all rows.
    mean_, scale_, feature_names_in_ : ndarray of shape (n_features_in_,)
        As for `PCR`.
    n_features_in_ : int
        The number of columns.
    plan_ : Plan
        How the fit ran.

    See Also
    --------
    PCR : Takes the number of components as given.
    gpupca.plot.validation_curve : Draws `mse_path_`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpupca import PCRCV
    >>> PCRCV(5).fit(*load_diabetes(return_X_y=True)).n_components_
    4
    """

    def __init__(
        self,
        max_components: int | None = None,
        cv: Any = 5,
        scale: bool | str = False,
        *,
        backend: str = "auto",
        progress: bool | str = "auto",
    ) -> None:
        self.max_components = max_components
        self.cv = cv
        self.scale = scale
        self.backend = backend
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Cross-validate every count of components, and fit the best to all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in any container that `PCA` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            One target, or a column for each.
        sample_weight : array-like of shape (n_samples,), default=None
            Repeats of each row, in both fitting and scoring. Rows of weight 0 may hold NaN.
        groups : array-like of shape (n_samples,), default=None
            Labels for a splitter such as ``GroupKFold``.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from gpupca import PCRCV
        >>> PCRCV(cv=3).fit(*load_diabetes(return_X_y=True)).mse_path_.shape
        (10, 3)
        """
        check_number("max_components", self.max_components, 1, whole=True, optional=True)
        with self._fitting(X) as source:
            most = min(int(self.max_components or source.shape[1]), *source.shape)
            samples, splitter = self._samples(source, y, sample_weight), check_cv(self.cv)
            # Splitters only count the rows of X, and cannot read every container.
            rows = np.empty((source.shape[0], 0))
            targets = samples.targets[:, 0] if self._flat else samples.targets

            def validate(backend: Backend) -> tuple[np.ndarray, Fit]:
                splits = splitter.split(rows, targets, on_host(groups))
                return cross_validate(backend, samples.kept_on(backend), splits, most, self.scale)

            self.mse_path_, fit = self._run(source, partial(validation_seconds, most), validate)
            self._adopt(fit)
        return self
