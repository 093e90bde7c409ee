"""PCA of data with missing cells."""

import copy
import warnings
from functools import partial
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import (
    check_enough_rows,
    check_number,
    check_selection,
    seed_from,
)
from gpupca.linalg.row_job import RowJob
from gpupca.sources.base import Source
from gpupca.variants.probabilistic.incomplete_rows import IncompleteRows
from gpupca.variants.probabilistic.likelihood import fit_incomplete
from gpupca.variants.probabilistic.plan import fit_seconds


class ProbabilisticPCA(LinearProjection):
    """The most likely PCA of the observed cells. NaN, null and masked cells are missing.

    `transform` gives each row's expected scores, which for a complete row are those of `PCA`.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. Choose it by `score` on held-out rows.
    scale : bool, default=False
        Whether to divide each column by the standard deviation of its observed cells first.
    whiten : bool, default=False
        Whether to divide the scores by their standard deviations.
    tol : float, default=1e-6
        The fit ends when a step gains less log-likelihood than this for each observed cell.
    max_iter : int, default=1000
        The limit on steps, each of which is one pass over the data. Reaching it warns.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" takes a GPU where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" does after two seconds, in a terminal or notebook.
    random_state : int, RandomState or None, default=None
        Seeds the first guess on data with over 1,024 columns. None is a fixed seed.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        Orthonormal rows, by decreasing variance.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        Of shape (n_components_,), under the fitted model.
    mean_, var_ : ndarray of shape (n_features_in_,)
        The most likely mean, and the variance of each column's observed cells.
    scale_ : ndarray of shape (n_features_in_,) or None
        Each column's divisor.
    noise_variance_ : float
        As for `PCA`: on wide data it is above the most likely noise, which `impute` uses.
    n_components_, n_features_in_ : int
        The numbers of components and of columns.
    n_samples_ : int
        The rows with any observed cell.
    n_iter_ : int
        The steps taken.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.
    plan_ : Plan
        How the fit ran.

    See Also
    --------
    PCA : With ``missing="mean"``, a quicker way to get past a few missing cells.
    Monitor : Watches new rows, with gaps if it is given this model.

    Examples
    --------
    >>> import numpy as np
    >>> from gpupca import ProbabilisticPCA
    >>> X = [[0, 0], [1, 2], [2, 4], [3, np.nan], [np.nan, 8]]
    >>> ProbabilisticPCA(1).fit(X).impute(X)[3:].round(2)
    array([[3., 6.],
           [4., 8.]])
    """

    _accepts_missing = True

    def __init__(
        self,
        n_components: int = 2,
        *,
        scale: bool = False,
        whiten: bool = False,
        tol: float = 1e-6,
        max_iter: int = 1000,
        backend: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.tol = tol
        self.max_iter = max_iter
        self.backend = backend
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the observed cells of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Each column needs an observed cell. Rows with none are left out.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from gpupca import ProbabilisticPCA
        >>> X = [[0, 0], [3, 4], [6, 8], [9, float("nan")]]
        >>> ProbabilisticPCA(1).fit(X).components_.round(2)
        array([[0.6, 0.8]])
        """
        check_number("n_components", self.n_components, 1, whole=True)
        check_number("tol", self.tol, 0)
        check_number("max_iter", self.max_iter, 1, whole=True)
        self._check_flags("scale", "whiten")
        with self._fitting(X) as source:
            count = int(self.n_components)
            check_enough_rows(source.shape[0])
            check_selection(count, source.shape)
            fit = partial(
                fit_incomplete,
                source=source,
                count=count,
                scale=bool(self.scale),
                tol=float(self.tol),
                max_steps=self.max_iter,
                seed=seed_from(self.random_state),
            )
            found = self._run(source, partial(fit_seconds, count), fit)
            self._adopt(found.decomposition)
            self._noise, self.n_iter_, self.plan_ = found.noise, found.steps, found.plan
            if not found.converged:
                warnings.warn(
                    f"ProbabilisticPCA's likelihood was still rising after max_iter={self.max_iter}"
                    " steps. Raise max_iter or tol, or lower n_components.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
        return self

    def impute(self, X: Any, out: Any = None) -> Any:
        """Set each missing cell to its expected value, given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            Rows with missing cells. It is not changed.
        out : array of shape (n_samples, n_features_in_), default=None
            A float array, memmap or tensor to write the result to.

        Returns
        -------
        array or frame of shape (n_samples, n_features_in_)
            X as floats, with its observed cells as they were. A frame gives a frame of the same
            library, with the same columns and index.

        Examples
        --------
        >>> from gpupca import ProbabilisticPCA
        >>> model = ProbabilisticPCA(1).fit([[0, 0], [3, 4], [6, 8]])
        >>> model.impute([[9, float("nan")]]).round(2)
        array([[ 9., 12.]])
        """
        source = self._source(X)
        if out is None and nw.dependencies.is_dask_dataframe(X):
            return X.map_partitions(copy.deepcopy(self)._impute_partition)
        filled = self._each_row(source, self._rows().imputed(self._result_dtype(source)), out)
        return _like_frame(X, filled) if out is None else filled

    def score_samples(self, X: Any) -> Any:
        """Give the log-likelihood of each row's observed cells.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            Rows, which may have missing cells.

        Returns
        -------
        array of shape (n_samples,)
            Natural logarithms of the density, in the input's units. A row with no cell gets 0.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import ProbabilisticPCA
        >>> model = ProbabilisticPCA(2).fit(load_iris().data)
        >>> model.score_samples([[5.1, 3.5, 1.4, float("nan")]]).round(1)
        array([-2.3])
        """
        source = self._source(X)
        return self._each_row(source, self._rows().log_likelihoods(self._result_dtype(source)))

    def _impute_partition(self, frame: Any) -> Any:
        if len(frame):
            return self.impute(frame)
        return frame.astype(self.components_.dtype)

    def _scores_job(self, source: Source) -> RowJob:
        """Complete rows are scored as by PCA, which serves for a few rows and for gradients."""
        complete = super()._scores_job(source)
        linear = source.tracked is not None and not source.tracked.isnan().any()
        job = self._rows().scores(self._scores(complete.dtype).axes, complete.dtype)
        return job._replace(few=complete.few, slope=complete.slope if linear else None)

    def _rows(self) -> IncompleteRows:
        scale = np.ones_like(self.mean_) if self.scale_ is None else self.scale_
        variances = self.explained_variance_
        return IncompleteRows(self.mean_, scale, self.components_, variances, self._noise)

    def _complete_rebuilt(self, assigned: set[str]) -> None:
        if not {"explained_variance_", "noise_variance_"} <= vars(self).keys():
            raise ValueError(
                "Missing cells are filled from the variances. Assign explained_variance_ and "
                "noise_variance_ too, or store the model with gpupca.save."
            )
        super()._complete_rebuilt(assigned)
        if "noise_variance_" in assigned:
            self._noise = float(self.noise_variance_)


def _like_frame(X: Any, values: Any) -> Any:
    """`values` with the columns and index of X, if that is a frame."""
    if nw.dependencies.is_pandas_dataframe(X):  # Narwhals refuses repeated labels
        return type(X)(values, index=X.index, columns=X.columns, copy=False)
    if isinstance(X, np.ndarray) or not nw.dependencies.is_into_dataframe(X):
        return values
    frame = nw.from_native(X, eager_only=True)
    return nw.from_numpy(values, frame.columns, backend=frame.implementation).to_native()
