"""PCA of data that arrives in batches."""

import copy
from collections.abc import Iterable, Iterator, Sized
from functools import partial
from itertools import repeat
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from gpupca.backends.work import Work
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.locks import lock_of
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_selection
from gpupca.pca.streaming import stream
from gpupca.pca.streaming.moments import Moments
from gpupca.pca.streaming.solve import warn_of_blurred_whitening
from gpupca.progress import Stage
from gpupca.sources.base import Source
from gpupca.sources.batches import is_stream
from gpupca.sources.weights import check_weights

# Reading one of these solves the summary.
RESULTS = frozenset({
    "_model", "components_", "explained_variance_", "explained_variance_ratio_", "mean_",
    "n_components_", "n_samples_", "noise_variance_", "plan_", "scale_", "singular_values_",
    "var_", "loadings_",
})  # fmt: skip


class IncrementalPCA(LinearProjection):
    """PCA of a stream, equal to PCA of all its rows whatever the batches' sizes and order.

    Parameters
    ----------
    n_components : int, float, "mle", "parallel" or None
        As for `PCA`. None means min(rows seen, n_features).
    center, scale, whiten : bool
        As for `PCA`.
    forget : float in [0, 1)
        Each batch multiplies the weight of all earlier rows by 1 − forget.
    sketch : bool
        Keep only n_components + 50 directions. Approximate, for very wide streams.
    batch_size : int or None
        The rows of a matrix that `fit` counts as one batch when it forgets. None is 5 * n_features.
    backend : "auto", "cpu" or "cuda"
    progress : "auto" or bool
    copy : bool
        Accepted for scikit-learn scripts. The input is never changed.

    Attributes
    ----------
    n_samples_seen_ : the count of rows, whatever their weights
    batch_size_ : set by `fit`
    The others are `PCA`'s, computed when one is first read after a batch.
    """

    _shapes: ClassVar = {
        **dict.fromkeys(["_summary.origin", "_summary.offset", "_summary.dropped"], "d"),
        "_summary.matrix": "dd",
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        center: bool = True,
        scale: bool = False,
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
        """Start afresh, from a matrix or from an iterable of batches and one of their weights."""
        batches = _batches(X, sample_weight)
        first, weights = next(batches)
        with lock_of(self), self._fitting(first) as source:
            self.__dict__.pop("_summary", None)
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
        """Add a batch, or each batch of an iterable. One that is refused changes nothing."""
        for batch, weights in _batches(X, sample_weight):
            with lock_of(self):
                if "_summary" in self.__dict__:
                    with self._progress("partial_fit"):
                        self._add(self._source(batch), weights)
                else:
                    with self._fitting(batch) as source:
                        self._add(source, weights)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, out: Any = None
    ) -> Any:
        """`fit`, then `transform`, of one matrix."""
        if is_stream(X):
            raise TypeError(
                "fit_transform takes one matrix, since it reads X twice. Call fit on the "
                "batches, then transform on each."
            )
        with lock_of(self), self._fitting(X) as source:
            check = partial(self._check_scores_ahead, source=source, selection=self.n_components)
            self._run(source, Work(passes=0), partial(check, out=out))
            return self.fit(X, sample_weight=sample_weight).transform(X, out=out)

    def merge(self, other: "IncrementalPCA") -> Self:
        """Fold in the rows that `other` has seen, at their present weights. `other` is kept."""
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not {type(other).__name__}.")
        # One lock at a time, or two models that merge each other would wait for ever.
        with lock_of(other):
            other = copy.copy(other)
        if "_summary" in other.__dict__:
            with lock_of(self):
                self._fold_in(other)
        return self

    def _fold_in(self, other: "IncrementalPCA") -> None:
        d, started = other.n_features_in_, "_summary" in self.__dict__
        if started and (self.n_features_in_ != d or not _same_names(self, other)):
            raise ValueError(
                f"The models must have seen the same columns in the same order, but this one's "
                f"{self.n_features_in_} features differ from the other's {d}."
            )
        settings = self._check_parameters(d)
        _check_continues(settings, other._settings, other._summary)
        summary = self._summary if started else Moments.empty(d)
        self._keep(settings, stream.merged(self.backend, settings, summary, other._summary))
        for name in ("n_features_in_", "feature_names_in_", "_labels"):
            if not started and name in other.__dict__:
                setattr(self, name, getattr(other, name))

    def __getattr__(self, name: str) -> Any:
        if name not in RESULTS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if "_summary" not in self.__dict__:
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
        if "_summary" in state:
            state["_summary"] = stream.on_host(state["_summary"])
            state["_results"] = dict(state["_results"])
        return state

    def _check_loaded(self) -> None:
        super()._check_loaded()
        stack = self._summary.rows if "_summary" in self.__dict__ else ()
        if any(rows.shape[1:] != (self.n_features_in_,) for rows in stack):
            raise ValueError("a batch has a width which does not fit the other arrays")

    def _attributes(self) -> dict[str, Any]:
        return self.__dict__.get("_results", {}) | self.__dict__

    def _solve(self) -> dict[str, Any]:
        with self._progress("solve"):
            found, plan = stream.solve_stream(self.backend, self._settings, self._summary)
        if self.whiten and self._summary.matrix is not None:
            warn_of_blurred_whitening(found)
        holder = LinearProjection()
        holder._adopt(found)
        # scikit-learn's IncrementalPCA divides var_ by n.
        holder.var_ = holder.var_ * (1 - 1 / found.weight)
        return vars(holder) | {"plan_": plan}

    def _add(self, source: Source, sample_weight: Any, batch_size: int | None = None) -> None:
        n, d = source.shape
        settings, weights = self._check_parameters(d), check_weights(sample_weight, n)
        summary = self.__dict__.get("_summary") or Moments.empty(d)
        for rows, batch in stream.row_windows(source, batch_size or n):
            share = None if weights is None else weights[rows]
            summary = stream.add_batch(
                self.backend, settings, summary, batch, share, keep=1 - float(self.forget)
            )
        self._keep(settings, summary)

    def _keep(self, settings: stream.StreamSettings, summary: Moments) -> None:
        self._settings: stream.StreamSettings
        self._summary: Moments
        self._results: dict[str, Any]
        # A result that the user has assigned would otherwise hide every later one.
        for name in RESULTS & self.__dict__.keys():
            del self.__dict__[name]
        # One update, so that Ctrl-C cannot leave old results beside a new summary.
        self.__dict__.update(
            _settings=settings, _summary=summary, _results={}, n_samples_seen_=summary.count
        )

    def _check_solvable(self) -> None:
        summary = self._summary
        check_enough_rows(summary.count, np.array(summary.weight))
        check_selection(self._settings.n_components, (summary.count, self.n_features_in_))

    def _check_parameters(self, d: int) -> stream.StreamSettings:
        for name in ("center", "scale", "whiten", "sketch"):
            check_choice(name, getattr(self, name), (True, False))
        if not (isinstance(self.forget, Real) and 0 <= float(self.forget) < 1):
            raise ValueError(f"The 'forget' parameter must be in [0, 1), not {self.forget!r}.")
        size = self.batch_size
        if not (size is None or (isinstance(size, Integral) and size >= 1)):
            raise ValueError(f"The 'batch_size' parameter must be None or a count, not {size!r}.")
        if isinstance(self.n_components, Integral) and not 0 <= int(self.n_components) <= d:
            raise ValueError(
                f"n_components={self.n_components} must be between 0 and n_features={d}."
            )
        selection = check_selection(self.n_components, (d, d))
        if self.sketch and not isinstance(selection, int):
            raise ValueError(f"sketch=True needs n_components as a count, not {selection!r}.")
        flags = map(bool, (self.center, self.scale, self.sketch))
        settings = stream.StreamSettings(selection, *flags)
        if "_summary" in self.__dict__:
            _check_continues(settings, self._settings, self._summary)
        return settings


def _batches(X: Any, sample_weight: Any) -> Iterator[tuple[Any, Any]]:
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
    now: stream.StreamSettings, before: stream.StreamSettings, summary: Moments
) -> None:
    if now.center != before.center:
        raise ValueError(
            f"center={now.center} cannot continue rows taken with center={before.center}. "
            "Use the same setting, or fit afresh."
        )
    if summary.dropped is not None and (
        now.scale != before.scale or (now.rank or 0) > (before.rank or 0) or not now.sketch
    ):
        raise ValueError(
            f"These rows were sketched for n_components={before.n_components} and "
            f"scale={before.scale}, and the other directions are gone. Keep sketch=True and "
            "scale, with no more components, or fit afresh."
        )


def _same_names(first: IncrementalPCA, second: IncrementalPCA) -> bool:
    names = [getattr(model, "feature_names_in_", model._labels) for model in (first, second)]
    return names[0] is None or names[1] is None or np.array_equal(names[0], names[1])
