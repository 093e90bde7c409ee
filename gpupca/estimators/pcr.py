"""Principal component regression, with the count of components given or cross-validated."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.model_selection import check_cv
from sklearn.utils import check_array

from gpupca.backends.base import FLOAT64, Backend
from gpupca.estimators.base import Estimator
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_selection
from gpupca.linalg import projection
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.fit import decompose
from gpupca.pca.plan import fit_multiply_adds
from gpupca.pca.selection import Selection
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.sources.weights import check_weights, on_host
from gpupca.variants.pcr.cross_validation import cross_validate
from gpupca.variants.pcr.regression import Path, Samples, regress


class _Regression(MultiOutputMixin, RegressorMixin, Estimator):
    scale: bool | str

    def predict(self, X: Any) -> Any:
        """The predictions in float64, shaped like the training targets."""
        source = self._source(X)
        n = source.shape[0]
        axes, result = np.atleast_2d(self.coef_).T, None
        if (rows := self._few_rows(source)) is not None:
            result = projection.project_few(rows, self.mean_, None, axes, FLOAT64)
        if result is None:
            backend, data = self._backend(source, n * axes.size), Centred(source, self.mean_)
            with self._progress("predict"), backend.activate():
                result = projection.project(backend, data, axes, FLOAT64, implicit=self._implicit)
        # Centring first keeps the digits that X @ coef_ + intercept_ loses far from zero.
        for target, mean in enumerate(self._target_mean):
            result[:, target] += float(mean)
        return source.wrap(result[:, 0] if self.coef_.ndim == 1 else result)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over the targets."""
        predictions = on_host(self.predict(X))
        weights = check_weights(sample_weight, len(predictions))
        return float(r2_score(on_host(y), predictions, sample_weight=weights))

    def _samples(self, source: Source, y: Any, sample_weight: Any) -> Samples:
        check_choice("scale", self.scale, (True, False, "robust"))
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if np.ma.is_masked(y):
            raise ValueError("y has masked cells. Drop those rows, or fill them.")
        targets = check_array(on_host(y), ensure_2d=False, dtype=np.float64, input_name="y")
        n = source.shape[0]
        if len(targets) != n:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {n} and {len(targets)}."
            )
        weights = check_weights(sample_weight, n)
        check_enough_rows(n, weights)
        self._flat = targets.ndim == 1
        return Samples(source, targets.reshape(n, -1), weights)

    def _decompose(self, backend: Backend, samples: Samples, count: Selection) -> Decomposition:
        source, weights = samples.source, samples.weights
        return decompose(backend, source, count, scale=self.scale, weights=weights)[0]

    def _adopt(self, found: Decomposition, path: Path) -> None:
        coef = (path.axes @ path.slopes).T
        intercept = path.target_mean - coef @ path.mean
        self.coef_, self.intercept_ = (coef[0], intercept[0]) if self._flat else (coef, intercept)
        self.n_components_ = len(found.variances)
        self.components_ = found.components.astype(found.dtype, copy=False)
        self.explained_variance_ = found.variances
        self.explained_variance_ratio_ = found.variances / (found.total_variance or 1.0)
        self.mean_, self.scale_ = found.mean, found.scale
        self._target_mean, self._implicit = path.target_mean, path.implicit


class PCR(_Regression):
    """Least squares on the leading principal components of X.

    Parameters
    ----------
    n_components : int, float, "mle", "parallel" or None
        As for `PCA`. With all components this is minimum-norm least squares.
    scale : bool or "robust"
        Divide each column by its deviation, or its interquartile range, before the PCA.
    backend : "auto", "cpu" or "cuda"
    progress : "auto" or bool

    Attributes
    ----------
    coef_ : (n_features,) or (n_targets, n_features), in the input's units
    intercept_ : float or (n_targets,)
    n_components_, components_, explained_variance_, explained_variance_ratio_, mean_, scale_
        As for `PCA`.
    n_features_in_, feature_names_in_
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
        """Fit to one target or a column for each. A weight counts as repeats of its row."""
        with self._fitting(X) as source:
            selection = check_selection(self.n_components, source.shape)
            backend = self._backend(source, fit_multiply_adds(*source.shape, selection))
            with backend.activate():
                samples = self._samples(backend.keep(source), y, sample_weight)
                found = self._decompose(backend, samples, selection)
                self._adopt(found, regress(backend, samples, found))
        return self


class PCRCV(_Regression):
    """`PCR` with the count of components that has the least cross-validated squared error.

    Parameters
    ----------
    max_components : int or None
        Counts from 1 to this are tried, but none above min(n_samples, n_features).
    cv : int, scikit-learn splitter, or iterable of (train, test) indices
        An integer means that many unshuffled folds.
    scale, backend, progress
        As for `PCR`. Means and scales come from each fold's training rows alone.

    Attributes
    ----------
    mse_path_ : (counts tried, n_folds), whose row i is for i + 1 components
    n_components_ : the smallest count with the least mean of `mse_path_`
    The others are `PCR`'s, fitted to all rows.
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
        """Weights apply to both fitting and scoring. `groups` goes to the splitter."""
        with self._fitting(X) as source:
            most = self._most(source)
            backend = self._backend(source, 2 * fit_multiply_adds(*source.shape, most))
            with backend.activate():
                samples = self._samples(backend.keep(source), y, sample_weight)
                # Splitters only count the rows of X, and cannot read every container.
                rows = np.empty((source.shape[0], 0))
                targets = samples.targets[:, 0] if self._flat else samples.targets
                splits = check_cv(self.cv).split(rows, targets, on_host(groups))
                self.mse_path_, found, path = cross_validate(
                    backend,
                    samples,
                    splits,
                    most,
                    self.scale,
                    lambda part, count: self._decompose(backend, part, count),
                )
                self._adopt(found, path)
        return self

    def _most(self, source: Source) -> int:
        most = self.max_components
        if most is None:
            return min(source.shape)
        if not isinstance(most, Integral) or isinstance(most, bool) or int(most) < 1:
            raise ValueError(
                f"The 'max_components' parameter must be a positive integer or None, not {most!r}."
            )
        return min(int(most), *source.shape)
