"""PCA of data that arrives in batches."""

import copy
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from functools import partial
from itertools import repeat
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from gpupca.backends.choice import one_call
from gpupca.backends.work import Work
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.locks import lock_of
from gpupca.estimators.parameters import (
    check_enough_rows,
    check_scale,
    check_selection,
)
from gpupca.pca.streaming import stream
from gpupca.pca.streaming.moments import Moments
from gpupca.progress import Stage
from gpupca.sources.base import Source
from gpupca.sources.batches import is_stream
from gpupca.sources.weights import check_weights

# Reading one of these solves the moments.
RESULTS = frozenset({
    "_model", "components_", "explained_variance_", "explained_variance_ratio_", "mean_",
    "n_components_", "n_samples_", "noise_variance_", "plan_", "scale_", "singular_values_",
    "var_", "loadings_",
})  # fmt: skip


class IncrementalPCA(LinearProjection):
    """PCA of a stream, equal to PCA of all its rows whatever the batches' sizes and order.

    The components are computed when a result is first read after a batch.

    Parameters
    ----------
    n_components : int, float, {"mle", "parallel"} or None, default=None
        As for `PCA`. None is the smaller of the rows seen and the columns.
    center : bool, default=True
        Whether to subtract each column's mean.
    scale : bool or array of shape (n_features,), default=False
        Whether to divide each column by its standard deviation, or the positive divisors.
    whiten : bool, default=False
        Whether to give the scores unit variance.
    forget : float, default=0.0
        In [0, 1). Each batch multiplies the weight of all earlier rows by ``1 - forget``, so the
        model remembers about ``1 / forget`` batches.
    sketch : bool, default=False
        Whether to keep only ``n_components + 50`` directions. It is approximate, and meant for
        streams too wide for a covariance matrix.
    batch_size : int or None, default=None
        The rows of a matrix that `fit` counts as one batch when it forgets. None is
        ``5 * n_features``.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" chooses for each batch.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows one after two seconds.
    copy : bool, default=True
        Without effect: the input is never changed.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        Orthonormal axes. Every other attribute of `PCA` is here too, but `var_` divides by n, as
        in scikit-learn.
    n_samples_seen_ : int
        The count of rows, whatever their weights.
    batch_size_ : int
        The batch size that `fit` used.

    See Also
    --------
    PCA : For a matrix that can be read again, however large.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from gpupca import IncrementalPCA
    >>> model = IncrementalPCA(2)
    >>> for batch in np.split(load_iris().data, 10):
    ...     model = model.partial_fit(batch)
    >>> model.explained_variance_.round(3)
    array([4.228, 0.243])
    """

    _moments: Moments
    _gpu_failure: str | None = None
    _shapes: ClassVar = {
        **dict.fromkeys(["_moments.origin", "_moments.offset", "_moments.dropped"], "d"),
        "_moments.matrix": "dd",
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        center: bool = True,
        scale: Any = False,
        whiten: bool = False,
        forget: float = 0.0,
        sketch: bool = False,
        batch_size: int | None = None,
        backend: str = "auto",
        progress: bool | str = "auto",
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.forget = forget
        self.sketch = sketch
        self.batch_size = batch_size
        self.backend = backend
        self.progress = progress
        self.copy = copy

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Start afresh, from a matrix or from an iterable of batches.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or an iterable of them
            The rows. Batches that are empty, or all of weight 0, add nothing.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), or an iterable of them, default=None
            How many times each row counts, with one item for each batch.

        Returns
        -------
        IncrementalPCA
            This model, fitted. If a batch is refused, the model is as it was before the call.

        Examples
        --------
        >>> import numpy as np
        >>> from gpupca import IncrementalPCA
        >>> batches = (np.full((2, 3), step) for step in range(4))
        >>> IncrementalPCA(1).fit(batches).mean_
        array([1.5, 1.5, 1.5])
        """
        batches = _batches(X, sample_weight)
        # If all are empty, the usual check of a matrix words the error.
        first, weights = next(batches, (np.empty((0, 1)) if is_stream(X) else X, None))
        with lock_of(self), self._fitting(first) as source:
            for name in ("_moments", "_gpu_failure"):
                self.__dict__.pop(name, None)
            self._check_parameters(source.shape[1])
            self.batch_size_ = self.batch_size or 5 * source.shape[1]
            split = self.forget and first is X
            self._add(source, weights, self.batch_size_ if split else None)
            del first, source
            stage = Stage("rows")
            for batch, weights in batches:
                self._add(self._source(batch), weights)
                stage.reach(self.n_samples_seen_)
            self._check_solvable()
        return self

    def partial_fit(
        self, X: Any, y: Any = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        """Add a batch, or each batch of an iterable.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or an iterable of them
            The rows. Batches that are empty, or all of weight 0, add nothing.
        y : None, default=None
            Ignored.
        check_input : bool, default=True
            Without effect: the input is always checked.
        sample_weight : array-like of shape (n_samples,), or an iterable of them, default=None
            How many times each row counts, with one item for each batch.

        Returns
        -------
        IncrementalPCA
            This model. If a batch is refused, every earlier one is kept.

        Examples
        --------
        >>> from gpupca import IncrementalPCA
        >>> IncrementalPCA(1).partial_fit([[0, 0]]).partial_fit([[3, 4]]).components_
        array([[0.6, 0.8]])
        """
        for batch, weights in _batches(X, sample_weight):
            with lock_of(self):
                if "_moments" in self.__dict__:
                    with self._progress("partial_fit"), one_call(self._note_fallback):
                        self._add(self._source(batch), weights)
                else:
                    self._refuse_if_rebuilt()
                    with self._fitting(batch) as source:
                        self._add(source, weights)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, out: Any = None
    ) -> Any:
        """Fit to one matrix, or to a list of them, and give the scores of all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of them
            The rows, which are read twice.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), or a list of them, default=None
            How many times each row counts in the fit, with one item for each matrix.
        out : array of shape (n_samples, n_components_), default=None
            A float array, memmap or tensor to write the scores to.

        Returns
        -------
        array of shape (n_samples, n_components_)
            The scores, as `transform` gives them.

        Examples
        --------
        >>> from gpupca import IncrementalPCA
        >>> IncrementalPCA(1).fit_transform([[0, 0], [6, 8]])
        array([[-5.],
               [ 5.]])
        """
        if is_stream(X) and not isinstance(X, list | tuple):
            raise TypeError(
                "fit_transform takes one matrix or a list, since it reads X twice. Call fit on "
                "the batches, then transform on each."
            )
        with lock_of(self), self._fitting(X) as source:
            check = partial(self._check_scores_ahead, source=source, selection=self.n_components)
            self._run(source, Work(passes=0), partial(check, out=out))
            return self.fit(X, sample_weight=sample_weight).transform(X, out=out)

    def merge(self, other: "IncrementalPCA") -> Self:
        """Add the rows that another model has seen, at their present weights.

        Parameters
        ----------
        other : IncrementalPCA
            A model of the same columns. It is left as it is.

        Returns
        -------
        IncrementalPCA
            This model. If the two cannot be merged, neither changes.

        Examples
        --------
        >>> from gpupca import IncrementalPCA
        >>> first, second = (IncrementalPCA(1).partial_fit([row]) for row in ([0, 0], [3, 4]))
        >>> first.merge(second).components_
        array([[0.6, 0.8]])
        """
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not {type(other).__name__}.")
        # One lock at a time, or two models that merge each other would wait for ever.
        with lock_of(other):
            other = copy.copy(other)
        for model in (self, other):
            model._refuse_if_rebuilt()
        if "_moments" in other.__dict__:
            with lock_of(self):
                self._fold_in(other)
        return self

    def _fold_in(self, other: "IncrementalPCA") -> None:
        d, started = other.n_features_in_, "_moments" in self.__dict__
        if started and (self.n_features_in_ != d or not _same_names(self, other)):
            raise ValueError(
                f"The models must have seen the same columns in the same order, but this one's "
                f"{self.n_features_in_} features differ from the other's {d}."
            )
        settings = self._check_parameters(d)
        _check_continues(settings, other._settings, other._moments)
        moments = self._moments if started else Moments.empty(d)
        self._keep(settings, stream.merged(self.backend, settings, moments, other._moments))
        for name in ("n_features_in_", "feature_names_in_", "_labels"):
            if not started and name in other.__dict__:
                setattr(self, name, getattr(other, name))

    def _refuse_if_rebuilt(self) -> None:
        if "components_" in self.__dict__ and "_moments" not in self.__dict__:
            raise ValueError(
                "This model was rebuilt from its components, which are too little to go on from. "
                "Keep a stream with gpupca.save or pickle, or call fit to start afresh."
            )

    def _note_fallback(self, reason: str) -> None:
        self._gpu_failure = reason

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if "_summary" in self.__dict__:
            self._moments = self.__dict__.pop("_summary")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(RESULTS if "_moments" in self.__dict__ else ())})

    def __getattr__(self, name: str) -> Any:
        if name not in RESULTS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if "_moments" not in self.__dict__:
            raise NotFittedError("This IncrementalPCA has seen no rows. Call fit or partial_fit.")
        # No lock: a reader may hold the BLAS mode that a batch is waiting for.
        results = self._results
        if not results:
            try:
                self._check_solvable()
            except ValueError as error:
                raise NotFittedError(f"Results need more batches. {error}") from None
            results.update(self._solve())
        return results[name]

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        if "_moments" in state:
            state["_moments"] = stream.on_host(state["_moments"])
            state["_results"] = dict(state["_results"])
        return state

    def _check_loaded(self) -> None:
        super()._check_loaded()
        stack = self._moments.rows if "_moments" in self.__dict__ else ()
        if any(rows.shape[1:] != (self.n_features_in_,) for rows in stack):
            raise ValueError("a batch has a width which does not fit the other arrays")

    def _attributes(self) -> dict[str, Any]:
        return self.__dict__.get("_results", {}) | self.__dict__

    def _covariances(self) -> np.ndarray:
        """With the divisor of `var_`."""
        scaled = self.var_ if self.scale_ is None else self.var_ / self.scale_**2
        return self.loadings_ * np.sqrt(scaled.sum() / (self._model.total_variance or 1.0))

    def _solve(self) -> dict[str, Any]:
        with self._progress("solve"), one_call(self._note_fallback):
            found, plan = stream.solve_stream(self.backend, self._settings, self._moments)
        holder = LinearProjection()
        holder._adopt(found)
        # scikit-learn's IncrementalPCA divides var_ by n.
        holder.var_ = holder.var_ * (1 - 1 / found.weight)
        holder.plan_ = plan
        if self._gpu_failure is not None:
            holder._note_fallback(self._gpu_failure)
        return holder.__dict__

    def _add(self, source: Source, sample_weight: Any, batch_size: int | None = None) -> None:
        n, d = source.shape
        settings = self._check_parameters(d)
        weights = check_weights(sample_weight, n, may_be_zero=True)
        moments, keep = self.__dict__.get("_moments") or Moments.empty(d), 1 - float(self.forget)
        if batch_size is not None:
            # Forgetting is a weight on each row, so the batches of a matrix take one pass.
            later = (n - 1) // batch_size - np.arange(n) // batch_size
            weights = keep**later * (1 if weights is None else weights)
        if weights is not None and not weights.any():
            moments = replace(moments, count=moments.count + n)
        else:
            moments = stream.add_batch(self.backend, settings, moments, source, weights, keep=keep)
        self._keep(settings, moments)

    def _keep(self, settings: stream.StreamSettings, moments: Moments) -> None:
        self._settings: stream.StreamSettings
        self._results: dict[str, Any]
        # A result that the user has assigned would otherwise hide every later one.
        for name in RESULTS.intersection(self.__dict__):
            del self.__dict__[name]
        self.__dict__.pop("_assigned", None)
        # One update, so that Ctrl-C cannot leave old results beside a new moments.
        self.__dict__.update(
            _settings=settings, _moments=moments, _results={}, n_samples_seen_=moments.count
        )

    def _check_solvable(self) -> None:
        moments = self._moments
        check_enough_rows(moments.count, np.array(moments.weight))
        check_selection(self._settings.n_components, (moments.count, self.n_features_in_))

    def _check_parameters(self, d: int) -> stream.StreamSettings:
        self._check_flags("center", "whiten", "sketch")
        if not (isinstance(self.forget, float | Real) and 0 <= float(self.forget) < 1):
            raise ValueError(f"The 'forget' parameter must be in [0, 1), not {self.forget!r}.")
        size = self.batch_size
        if not (size is None or (isinstance(size, Integral) and size >= 1)):
            raise ValueError(f"The 'batch_size' parameter must be None or a count, not {size!r}.")
        if isinstance(self.n_components, int | Integral) and not 0 <= int(self.n_components) <= d:
            raise ValueError(
                f"n_components={self.n_components} must be between 0 and n_features={d}."
            )
        selection = check_selection(self.n_components, (d, d))
        if self.sketch and not isinstance(selection, int):
            raise ValueError(f"sketch=True needs n_components as a count, not {selection!r}.")
        scale = check_scale(self.scale, d, self._column_names)
        settings = stream.StreamSettings(selection, bool(self.center), scale, bool(self.sketch))
        if "_moments" in self.__dict__:
            _check_continues(settings, self._settings, self._moments)
        return settings


def _batches(X: Any, sample_weight: Any) -> Iterator[tuple[Any, Any]]:
    return (pair for pair in _paired(X, sample_weight) if not _has_no_rows(pair[0]))


def _has_no_rows(batch: Any) -> bool:
    rows = next(iter(getattr(batch, "shape", ())), len(batch) if isinstance(batch, list) else None)
    return isinstance(rows, int | Integral) and rows == 0


def _paired(X: Any, sample_weight: Any) -> Iterator[tuple[Any, Any]]:
    if not is_stream(X):
        yield X, sample_weight
        return
    listed = isinstance(X, list | tuple) and isinstance(sample_weight, Sized)
    if listed and len(sample_weight) != len(X):
        raise ValueError(
            f"sample_weight has {len(sample_weight)} items for {len(X)} batches. "
            "Give one item a batch."
        )
    each = isinstance(sample_weight, Iterable)
    weights, end, count = iter(sample_weight) if each else repeat(sample_weight), object(), 0
    for batch in X:
        share, count = next(weights, end), count + 1
        if share is end:
            raise ValueError(f"sample_weight ends before batch {count}. Give one item a batch.")
        yield batch, share
    if count == 0:
        raise ValueError("X holds no batches. A generator is empty once it has been read.")
    if each and next(weights, end) is not end:
        raise ValueError(f"sample_weight goes on after {count} batches. Give one item a batch.")


def _check_continues(
    now: stream.StreamSettings, before: stream.StreamSettings, moments: Moments
) -> None:
    if now.center != before.center:
        raise ValueError(
            f"center={now.center} cannot continue rows taken with center={before.center}. "
            "Use the same setting, or fit afresh."
        )
    if moments.dropped is not None and (
        not np.array_equal(now.scale, before.scale)
        or (now.rank or 0) > (before.rank or 0)
        or not now.sketch
    ):
        raise ValueError(
            f"These rows were sketched for n_components={before.n_components} and "
            f"scale={before.scale}, and the other directions are gone. Keep sketch=True and "
            "scale, with no more components, or fit afresh."
        )


def _same_names(first: IncrementalPCA, second: IncrementalPCA) -> bool:
    names = first._column_names, second._column_names
    return names[0] is None or names[1] is None or np.array_equal(names[0], names[1])
