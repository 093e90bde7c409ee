"""What every estimator does around its solver: read the input, pick a backend, fail cleanly."""

import copy
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpupca import progress
from gpupca.backends.base import Backend
from gpupca.backends.choice import choose_backend, cuda_works, resolve
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import UNCHECKED_BYTES, require_memory
from gpupca.estimators.parameters import check_choice
from gpupca.sources import as_source
from gpupca.sources.base import Source
from gpupca.sources.dask import DaskSource
from gpupca.sources.weights import on_host
from gpupca.storage.storable import Storable

FEW_ROWS, FEW_CELLS = 1 << 12, 1 << 15


class Estimator(Storable, BaseEstimator):
    backend: str
    n_features_in_: int
    _accepts_missing = False
    _shapes: ClassVar = {"n_features_in_": "d", "feature_names_in_": "d", "_labels": "d"}
    _row_state: tuple[str, ...] = ()  # what `transform` and `inverse_transform` read

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._accepts_missing
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self.backend == "cuda" and not cuda_works(os.getpid()):
            self.backend = "auto"

    @contextmanager
    def _fitting(self, X: Any) -> Iterator[Source]:
        """The training data. If the block fails or is interrupted, nothing has changed."""
        before = dict(self.__dict__)
        try:
            source = as_source(X, allow_missing=self._accepts_missing)
            self._record_columns(X, source)
            with self._progress("fit"):
                yield source
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _require_fitted(self) -> None:
        # scikit-learn's check takes longer than one row's scores, so it only words the error.
        if "n_features_in_" not in self.__dict__:
            check_is_fitted(self, "n_features_in_")

    def _source(self, X: Any) -> Source:
        """Data for a fitted model, checked to have the training data's columns."""
        self._require_fitted()
        source = as_source(X, allow_missing=self._accepts_missing)
        if (
            source.labels is not None
            or source.shape[1] != self.n_features_in_
            or "feature_names_in_" in self.__dict__
        ):
            self._check_columns(X, source)
        return source

    def _scores_source(self, X: Any) -> Source:
        """Scores for a fitted model's `inverse_transform`."""
        self._require_fitted()
        scores = as_source(X)
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but this model has {self.n_components_} "
                "components. Pass scores from its transform."
            )
        return scores

    def _dask_source(self, X: Any) -> DaskSource:
        source = DaskSource(X)
        self._source(source.example)
        return source

    def _for_workers(self) -> Self:
        """A copy for bare chunks, so that no later fit or edit changes a lazy result."""
        model = clone(self).set_output(transform="default")
        for name in self._row_state:
            setattr(model, name, copy.copy(getattr(self, name)))
        model.n_features_in_, model.n_components_ = self.n_features_in_, self.n_components_
        vars(model).update(_labels=None, progress=False)
        return model

    def _for_output(self, scores: Any) -> Any:
        """`scores`, brought to the host if `set_output` is about to make a frame of them."""
        if isinstance(scores, np.ndarray):
            return scores
        # scikit-learn has no public way to read the setting, so see what it does to no rows.
        empty = np.empty((0, scores.shape[1]))
        return scores if _Identity.transform(self, empty) is empty else on_host(scores)

    def _backend(self, source: Source, multiply_adds: float) -> Backend:
        return choose_backend(self.backend, source, multiply_adds)

    def _few_rows(self, source: Source, width: int = 0, setting: str = "") -> np.ndarray | None:
        """The values, if setting up a pass would take longer than the arithmetic on them."""
        n, d = source.shape
        few = n <= FEW_ROWS and n * max(d, width) <= FEW_CELLS
        if few and source.in_memory and source.device is None:
            return None if resolve(setting or self.backend) == "cuda" else source.read(slice(None))
        return None

    def _check_room(self, backend: Backend, source: Source, size: int, remedy: str) -> None:
        if size > UNCHECKED_BYTES:
            holder = CpuBackend() if source.device is None else backend
            require_memory(size, holder.hardware(), "The result", remedy)

    def _progress(self, action: str) -> AbstractContextManager[None]:
        setting = getattr(self, "progress", "auto")
        check_choice("progress", setting, ("auto", True, False))
        return progress.shown(setting, f"{type(self).__name__}.{action}")

    def _record_columns(self, X: Any, source: Source) -> None:
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = source.shape[1]
        self._labels = None
        if source.labels is not None:
            validate_data(self, _labelled(X, source), skip_check_array=True)
            # scikit-learn tracks only labels that are text, but numbers can be reordered too.
            if "feature_names_in_" not in self.__dict__:
                self._labels = np.array([str(label) for label in source.labels])

    def _check_columns(self, X: Any, source: Source) -> None:
        validate_data(self, _labelled(X, source), skip_check_array=True, reset=False)
        if source.labels is None or self._labels is None:
            return
        fitted = {label: place for place, label in enumerate(self._labels)}
        for place, label in enumerate(map(str, source.labels)):
            if label != self._labels[place] and label in fitted:
                raise ValueError(
                    f"Column {label} is at position {place}, but was at {fitted[label]} in fit. "
                    "Put the columns in the same order as in fit."
                )


class _Identity(TransformerMixin):
    def transform(self: Any, X: Any) -> Any:
        """X, in the container that `set_output` has chosen for the estimator passed as `self`."""
        return X


def _labelled(X: Any, source: Source) -> Any:
    """What scikit-learn can read the count and the names of the columns from."""
    if source.labels is None:
        return source
    return source.example if isinstance(source, DaskSource) else X
