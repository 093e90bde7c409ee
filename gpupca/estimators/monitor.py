"""Alarms for single rows, and drift tests for windows, against a PCA of normal data."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from gpupca.backends.base import FLOAT64, Backend
from gpupca.backends.choice import choose_backend
from gpupca.estimators.base import Estimator
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import check_choice
from gpupca.estimators.probabilistic_pca import ProbabilisticPCA
from gpupca.estimators.trimmed_pca import TrimmedPCA
from gpupca.linalg.distances import t2_and_spe
from gpupca.sources.base import Source
from gpupca.variants.monitor import control
from gpupca.variants.monitor.control import RowMeasure
from gpupca.variants.monitor.drift import FOLDS, Drift, measure_drift
from gpupca.variants.monitor.fit import calibrate
from gpupca.variants.monitor.subspace import Subspace


class Statistics(NamedTuple):
    """One value a row, in float64."""

    t2: Any  # Hotelling's T²: the squared distance within the components, in deviations
    spe: Any  # the squared prediction error: the squared distance from them, in scaled units


class Monitor(Estimator):
    """Watches new rows for departures from the normal data that it was fitted to.

    Parameters
    ----------
    pca : PCA, IncrementalPCA, TrimmedPCA or ProbabilisticPCA
        Gives the settings. `fit` fits clones of it and leaves it as it is.
    alpha : float
        The false-alarm rate of each of the two limits, and of `drift`.
    backend : "auto", "cpu" or "cuda"
        "auto" follows `pca`.
    progress : "auto" or bool

    Attributes
    ----------
    pca_ : the clone that was fitted to all rows
    t2_limit_, spe_limit_ : the values that a new normal row exceeds with probability `alpha`
    n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        pca: LinearProjection,
        alpha: float = 0.01,
        *,
        backend: str = "auto",
        progress: bool | str = "auto",
    ) -> None:
        self.pca = pca
        self.alpha = alpha
        self.backend = backend
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from normal rows, in time order if they have one."""
        self._check_parameters()
        with self._fitting(X) as source:
            n = source.shape[0]
            if n < FOLDS:
                raise ValueError(
                    f"X has {n} sample(s), and limits need at least {FOLDS}. Pass more normal rows."
                )
            self.pca_ = self._clone().fit(X)
            self._subspace, self._alpha = _subspace_of(self.pca_), float(self.alpha)
            backend, total = self._pass_backend(source), self.pca_._model.total_variance
            with backend.activate():
                self.t2_limit_, self.spe_limit_, self._reference = calibrate(
                    backend, source, self._subspace, total, self._refit, self._alpha
                )
        return self

    def statistics(self, X: Any) -> Statistics:
        """Each row's `t2` and `spe`."""
        source = self._source(X)
        pairs = self._pairs(source)
        return Statistics(source.wrap(pairs[:, 0]), source.wrap(pairs[:, 1]))

    def predict(self, X: Any) -> Any:
        """−1 for a row over either limit, and 1 for any other."""
        source = self._source(X)
        pairs = self._pairs(source)
        alarms = (pairs[:, 0] > self.t2_limit_) | (pairs[:, 1] > self.spe_limit_)
        return source.wrap(1 - 2 * alarms.astype(np.int64))

    def contributions(self, X: Any, statistic: str = "spe") -> Any:
        """Each feature's part of each row's "spe" or "t2": never negative, and summing to it."""
        check_choice("statistic", statistic, ("spe", "t2"))
        source = self._source(X)
        terms = control.spe_terms if statistic == "spe" else control.t2_terms
        parts = self._measure_few(source, terms)
        if parts is None:
            with self._result(source, source.shape[1]) as (backend, parts):
                control.measure_rows(backend, source, self._subspace, terms, parts)
        return source.wrap(parts)

    def drift(self, X: Any) -> Drift:
        """Whether the mean, axes or variances of a window differ by more than sampling explains."""
        source = self._source(X)
        if source.shape[0] < 2:
            raise ValueError("X has 1 sample, but drift needs a window of rows. Use predict.")
        backend, total = self._pass_backend(source), self.pca_._model.total_variance
        with self._progress("drift"), backend.activate():
            window = backend.keep(source)
            return measure_drift(
                backend, window, self._subspace, total, self._reference, self._alpha
            )

    def _check_parameters(self) -> None:
        # The folds are refitted with one count of components, which RobustPCA cannot be given.
        if not (isinstance(self.pca, LinearProjection) and hasattr(self.pca, "n_components")):
            raise TypeError(
                "The 'pca' parameter must be gpupca's PCA, IncrementalPCA, TrimmedPCA or "
                f"ProbabilisticPCA, not {self.pca!r}. For example: Monitor(gpupca.PCA(5))."
            )
        if not (isinstance(self.alpha, Real) and 0 < float(self.alpha) < 1):
            raise ValueError(
                f"The 'alpha' parameter must be a rate between 0 and 1, not {self.alpha!r}."
            )

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if version < 2 and "pca_" in vars(self):
            self._subspace = _subspace_of(self.pca_)

    @property
    def _accepts_missing(self) -> bool:  # type: ignore[override]
        return isinstance(self.pca, ProbabilisticPCA)

    @property
    def _setting(self) -> str:
        return self.pca.backend if self.backend == "auto" else self.backend

    def _pass_backend(self, source: Source) -> Backend:
        return choose_backend(self._setting, source, 2 * source.shape[0] * self._subspace.axes.size)

    def _clone(self) -> Any:
        return clone(self.pca).set_params(backend=self._setting)

    def _refit(self, rows: Source) -> Subspace:
        """The same model from fewer rows. A rule such as "mle" keeps the count that it chose."""
        count = min(self.pca_.n_components_, rows.shape[0] - 1)
        if isinstance(self.pca, TrimmedPCA):
            count = min(count, rows.shape[0] - 2)
        return _subspace_of(self._clone().set_params(n_components=count).fit(rows))

    def _pairs(self, source: Source) -> Any:
        pairs = self._measure_few(source, t2_and_spe)
        if pairs is None:
            with self._result(source, 2) as (backend, pairs):
                total, precision = self.pca_._model.total_variance, self.pca_._result_dtype(source)
                control.measure_distances(backend, source, self._subspace, total, precision, pairs)
        return pairs

    def _measure_few(self, source: Source, measure: RowMeasure) -> np.ndarray | None:
        """None where the usual pass must take over."""
        rows = self._few_rows(source, setting=self._setting)
        return None if rows is None else control.measure_few_rows(rows, self._subspace, measure)

    @contextmanager
    def _result(self, source: Source, width: int) -> Iterator[tuple[Backend, Any]]:
        """An active backend, and an array for it to fill."""
        backend, n = self._pass_backend(source), source.shape[0]
        with self._progress("statistics"), backend.activate():
            self._check_room(backend, source, 8 * n * width, "Pass fewer rows at a time.")
            yield backend, backend.empty_result(source, (n, width), FLOAT64)


def _subspace_of(pca: LinearProjection) -> Subspace:
    components, variances, _ = pca._model.gaussian(pca.components_, pca.explained_variance_)
    noise = pca._noise if isinstance(pca, ProbabilisticPCA) else None
    return Subspace.of(pca.mean_, pca.scale_, components, variances, noise)
