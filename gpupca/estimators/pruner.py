"""A feature selector that drops near-twin columns."""

from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin

from gpupca.estimators.base import Estimator
from gpupca.estimators.parameters import check_enough_rows
from gpupca.linalg.plan import Plan
from gpupca.sources.base import stack
from gpupca.sources.weights import check_weights
from gpupca.variants.pruner.twins import find_twins, pruning_seconds


class CorrelationPruner(SelectorMixin, Estimator):
    """Go through the columns in order, and drop each that is correlated with one already kept.

    Parameters
    ----------
    threshold : float, default=0.95
        The absolute Pearson correlation at which a column is dropped: above 0, and at most 1,
        which drops only exact linear copies. Constant columns stay.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" takes a GPU where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" does after two seconds, in a terminal or notebook.

    Attributes
    ----------
    twin_of_ : ndarray of shape (n_features_in_,)
        The kept column that displaced each one, or −1 where it is kept.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.
    plan_ : Plan
        How the fit ran.

    See Also
    --------
    sklearn.feature_selection.VarianceThreshold : Drops constant columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpupca import CorrelationPruner
    >>> CorrelationPruner(0.95).fit(load_iris().data).get_support()
    array([ True,  True,  True, False])
    """

    twin_of_: np.ndarray
    _shapes: ClassVar = {"twin_of_": "d"}

    def __init__(
        self, threshold: float = 0.95, *, backend: str = "auto", progress: bool | str = "auto"
    ) -> None:
        self.threshold = threshold
        self.backend = backend
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose the columns to keep.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in any container that `PCA` takes, with the preferred columns first.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as repeats of its row. Rows of weight 0 may hold NaN.

        Returns
        -------
        self
            The fitted selector.

        Examples
        --------
        >>> from gpupca import CorrelationPruner
        >>> CorrelationPruner().fit([[0, 5, 0], [1, 1, -2], [2, 4, -4]]).twin_of_
        array([-1, -1,  0])
        """
        if not (isinstance(self.threshold, Real) and 0 < float(self.threshold) <= 1):
            raise ValueError(
                f"The 'threshold' parameter must be above 0 and at most 1, not {self.threshold!r}."
            )
        with self._fitting(X) as source:
            weights = check_weights(sample_weight, source.shape[0])
            check_enough_rows(source.shape[0], weights)
            find = partial(
                find_twins, source=source, threshold=float(self.threshold), weights=weights
            )
            self.twin_of_, self.plan_ = self._run(source, pruning_seconds, find)
        return self

    def transform(self, X: Any) -> Any:
        """Take the kept columns.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            Rows in any container that `fit` takes, but for sparse torch tensors.

        Returns
        -------
        array of shape (n_samples, n_kept)
            The kept columns, with their values and dtype as they are.

        Examples
        --------
        >>> from gpupca import CorrelationPruner
        >>> CorrelationPruner().fit([[0, 5, 0], [1, 1, -2], [2, 4, -4]]).transform([[7, 8, 9]])
        array([[7, 8]])
        """
        source = self._source(X)
        kept = self.get_support(indices=True).tolist()
        # scikit-learn would load these containers whole into NumPy, or fail to.
        if source.distributed:
            return X.iloc[:, kept] if hasattr(X, "iloc") else X[:, kept]
        if source.assembled:
            values = stack([chunk[:, kept] for _, chunk in source.chunks(source.shape[0])])
            return values if source.stored is not None else self._for_output(source.wrap(values))
        if source.stored is not None and source.device is not None:
            return X.tocsr()[:, kept]
        sliceable = hasattr(X, "shape") and hasattr(X, "__getitem__")
        usual = source.stored is not None or source.labels is not None or isinstance(X, np.ndarray)
        if sliceable and not usual:
            return self._for_output(X[:, kept])
        return super().transform(X)

    def _get_support_mask(self) -> np.ndarray:
        self._require_fitted()
        return self.twin_of_ < 0

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if version < 2 and "twin_of_" in vars(self):
            self.plan_ = Plan("unknown", "unknown", "unknown", 0, 0, "fitted by gpupca 0.2")
