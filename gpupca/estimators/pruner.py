"""A feature selector that drops near-twin columns."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from gpupca.estimators.base import Estimator
from gpupca.estimators.parameters import check_enough_rows
from gpupca.sources.dask import is_dask
from gpupca.sources.weights import check_weights
from gpupca.variants.pruner.twins import find_twins


class CorrelationPruner(SelectorMixin, Estimator):
    """Goes through the columns in order, and drops each that is correlated with one already kept.

    Parameters
    ----------
    threshold : float in (0, 1]
        The absolute Pearson correlation at which a column is dropped. Constant columns stay.
    backend : "auto", "cpu" or "cuda"
    progress : "auto" or bool

    Attributes
    ----------
    twin_of_ : (n_features_in_,) the kept column that displaced each one, or −1 where it is kept
    n_features_in_, feature_names_in_
    """

    twin_of_: np.ndarray

    def __init__(
        self, threshold: float = 0.95, *, backend: str = "auto", progress: bool | str = "auto"
    ) -> None:
        self.threshold = threshold
        self.backend = backend
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose the columns. A row's weight counts as that many repeats of it."""
        if not (isinstance(self.threshold, Real) and 0 < float(self.threshold) <= 1):
            raise ValueError(
                f"The 'threshold' parameter must be above 0 and at most 1, not {self.threshold!r}."
            )
        with self._fitting(X) as source:
            n, d = source.shape
            weights = check_weights(sample_weight, n)
            check_enough_rows(n, weights)
            backend = self._backend(source, n * d * d / 2)
            with backend.activate():
                self.twin_of_ = find_twins(backend, source, float(self.threshold), weights)
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns, with their values and dtype as they are."""
        source = self._source(X)
        kept = self.get_support(indices=True).tolist()
        # scikit-learn would load these containers whole into NumPy, or fail to.
        if is_dask(X):
            return X[:, kept] if source.labels is None else X.iloc[:, kept]
        if source.stored is not None and source.device is not None:
            return X.tocsr()[:, kept]
        sliceable = hasattr(X, "shape") and hasattr(X, "__getitem__")
        usual = source.stored is not None or source.labels is not None or isinstance(X, np.ndarray)
        if sliceable and not usual:
            return self._for_output(X[:, kept])
        return super().transform(X)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.twin_of_ < 0
