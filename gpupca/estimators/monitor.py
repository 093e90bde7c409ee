"""Alarms for single rows, and drift tests for windows, against a PCA of normal data."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

from sklearn.base import clone

from gpupca.backends.base import Backend
from gpupca.estimators.base import Estimator
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import check_choice
from gpupca.estimators.trimmed_pca import TrimmedPCA
from gpupca.sources.base import Source
from gpupca.variants.monitor import control
from gpupca.variants.monitor.drift import FOLDS, Drift, drift_work, measure_drift
from gpupca.variants.monitor.fit import calibrate
from gpupca.variants.monitor.subspace import Subspace
from gpupca.variants.probabilistic.likelihood import NOISE_FLOOR


class Statistics(NamedTuple):
    """What `Monitor.statistics` returns: one float64 value for each row.

    Attributes
    ----------
    t2 : array of shape (n_samples,)
        Hotelling's T²: the sum of the squared scores over their variances.
    spe : array of shape (n_samples,)
        The squared prediction error: the squared distance from the components, in scaled units.
    """

    t2: Any
    spe: Any


class Monitor(Estimator):
    """Watch new rows for departures from the normal data that it was fitted to.

    Parameters
    ----------
    pca : PCA, IncrementalPCA, TrimmedPCA or ProbabilisticPCA
        Gives the settings. `fit` fits clones of it and leaves it as it is. If it accepts missing
        cells, so does the monitor.
    alpha : float, default=0.01
        The false-alarm rate of each of the two limits, and of `drift`.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" follows `pca`.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" does after two seconds, in a terminal or notebook.

    Attributes
    ----------
    pca_ : estimator
        The clone of `pca` that was fitted to all rows.
    t2_limit_, spe_limit_ : float
        The values that a new normal row exceeds with probability `alpha`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.
    plan_ : Plan
        How the fit to all rows ran.

    See Also
    --------
    TrimmedPCA : Finds the outliers within one data set.
    gpupca.plot.control_chart : Draws the statistics against their limits.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpupca import PCA, Monitor
    >>> monitor = Monitor(PCA(2)).fit(load_iris().data[:50])
    >>> monitor.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 4.5, 0.2]])
    array([ 1, -1])
    """

    _shapes: ClassVar = {
        "_subspace.mean": "d",
        "_subspace.factor": "d",
        "_subspace.axes": "dk",
        "_subspace.deviations": "k",
        "_reference.subspace.mean": "d",
        "_reference.subspace.factor": "d",
        "_reference.subspace.axes": "dj",
        "_reference.subspace.deviations": "j",
        "_reference.directions": "dr",
        "_reference.rows": "nc",
        "_reference.seen_rows": "nc",
    }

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
        """Learn what is normal, and set the limits. It takes about 11 fits of `pca`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            At least 10 normal rows, in time order if they have one.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted monitor.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA, Monitor
        >>> Monitor(PCA(0.9)).fit(load_iris().data[:50]).pca_.n_components_
        3
        """
        self._check_parameters()
        with self._fitting(X) as source:
            if (n := source.shape[0]) < FOLDS:
                raise ValueError(
                    f"X has {n} sample(s), and limits need at least {FOLDS}. Pass more normal rows."
                )
            self.pca_ = clone(self.pca).set_params(backend=self._setting).fit(X)
            refit = partial(self._refit, self.pca.get_params() | {"backend": self._setting})
            self._subspace, self._alpha = _subspace_of(self.pca_), float(self.alpha)
            pairs, plan = self._pairs(source), self.pca_.plan_
            self.t2_limit_, self.spe_limit_, self._reference = self._run(
                source,
                control.row_work(self._subspace),
                lambda backend: calibrate(backend, source, pairs, refit, self._alpha),
            )
            self.plan_ = replace(plan, reason=f"{plan.reason}; {FOLDS + 1} refits set the limits")
        return self

    def statistics(self, X: Any) -> Statistics:
        """Measure how far each row lies along the components, and how far from them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            New rows.

        Returns
        -------
        Statistics
            The arrays ``t2`` and ``spe``, each of shape (n_samples,) and of the same kind as X.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA, Monitor
        >>> monitor = Monitor(PCA(2)).fit(load_iris().data[:50])
        >>> monitor.statistics([[5.0, 3.4, 4.5, 0.2]]).spe > monitor.spe_limit_
        array([ True])
        """
        source = self._source(X)
        pairs = self._each_row(source, self._pairs(source).job())
        return Statistics(pairs[:, 0], pairs[:, 1])

    def predict(self, X: Any) -> Any:
        """Raise an alarm for each row that is over either limit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            New rows.

        Returns
        -------
        array of shape (n_samples,)
            −1 for an alarm, and else 1. With two limits, normal rows alarm at up to 2·`alpha`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA, Monitor
        >>> X = load_iris().data
        >>> Monitor(PCA(2)).fit(X[:50]).predict(X[48:52])
        array([ 1,  1, -1, -1])
        """
        t2, spe = self.statistics(X)
        return 1 - 2 * ((t2 > self.t2_limit_) | (spe > self.spe_limit_))

    def contributions(self, X: Any, statistic: str = "spe") -> Any:
        """Split each row's statistic among the features, to find the cause of an alarm.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            New rows.
        statistic : {"spe", "t2"}, default="spe"
            The statistic to split.

        Returns
        -------
        array of shape (n_samples, n_features_in_)
            Parts that are never negative, and add up to the row's statistic.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA, Monitor
        >>> monitor = Monitor(PCA(2)).fit(load_iris().data[:50])
        >>> monitor.contributions([[5.0, 3.4, 1.5, 2.0]]).argmax(axis=1)
        array([3])
        """
        check_choice("statistic", statistic, ("spe", "t2"))
        return self._each_row(self._source(X), control.contributions(self._subspace, statistic))

    def drift(self, X: Any) -> Drift:
        """Test whether a window differs by more than training windows differ from each other.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            A window of two rows or more, in time order.

        Returns
        -------
        Drift
            The verdicts ``drifted`` and ``inconclusive``, the ``p_values`` of the mean, the axes
            and the variances, and the size of each change.

        Examples
        --------
        >>> import numpy as np
        >>> from gpupca import PCA, Monitor
        >>> X = np.random.default_rng(0).normal(size=(1200, 4)) * [4, 2, 1, 1]
        >>> monitor = Monitor(PCA(2)).fit(X[:1000])
        >>> monitor.drift(X[1000:]).drifted, monitor.drift(X[1000:] + 1).drifted
        (False, True)
        """
        source = self._source(X)
        if source.shape[0] < 2:
            raise ValueError("X has 1 sample, but drift needs a window of rows. Use predict.")
        model = self._subspace, self.pca_._model.total_variance, self._reference, self._alpha

        def measure(backend: Backend) -> Drift:
            return measure_drift(backend, backend.keep(source), *model)

        with self._progress("drift"):
            return self._run(source, drift_work(self._subspace), measure)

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
            self._subspace, self.plan_ = _subspace_of(self.pca_), self.pca_.plan_

    @property
    def _accepts_missing(self) -> bool:
        return getattr(self.pca, "_accepts_missing", False)

    @property
    def _setting(self) -> str:
        return self.pca.backend if self.backend == "auto" else self.backend

    def _refit(self, settings: dict[str, Any], rows: Source) -> Subspace:
        """The same model from fewer rows. A rule such as "mle" keeps the count that it chose."""
        spare = 2 if isinstance(self.pca, TrimmedPCA) else 1
        count = min(self.pca_.n_components_, rows.shape[0] - spare)
        # scikit-learn's clone takes a third as long as a small fit.
        twin: Any = type(self.pca)(**deepcopy(settings) | {"n_components": count})
        try:
            return _subspace_of(twin.fit(rows))
        except ValueError as error:
            raise ValueError(
                f"The limits come from fits to parts of X, and one of those failed. Use a training "
                f"period that is alike throughout. In that part: {error}"
            ) from error

    def _pairs(self, source: Source) -> control.Pairs:
        total, precision = self.pca_._model.total_variance, self.pca_._result_dtype(source)
        return control.Pairs(self._subspace, total, precision)


def _subspace_of(pca: LinearProjection) -> Subspace:
    model, noise = pca._model, None
    components, variances, _ = pca._gaussian()
    if pca._accepts_missing:
        noise = max(getattr(pca, "_noise", model.noise), NOISE_FLOOR * model.total_variance)
    return Subspace.of(pca.mean_, pca.scale_, components, variances, noise)
