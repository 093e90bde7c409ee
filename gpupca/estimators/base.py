"""What every estimator does around its solver: read the input, pick a backend, fail cleanly."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpupca import progress
from gpupca.backends import choice
from gpupca.backends.base import Backend
from gpupca.backends.work import Cost
from gpupca.estimators import columns, rows
from gpupca.estimators.parameters import check_choice
from gpupca.linalg.plan import Plan
from gpupca.linalg.row_job import RowJob
from gpupca.sources import as_source, results
from gpupca.sources.base import Source
from gpupca.sources.weights import on_host
from gpupca.storage.storable import Storable

Result = TypeVar("Result")


class Estimator(Storable, BaseEstimator):
    backend: str
    n_features_in_: int
    n_components_: int
    plan_: Plan
    _labels: np.ndarray | None  # column labels that are not text; set by every fit
    _shapes: ClassVar = {"n_features_in_": "d", "feature_names_in_": "d", "_labels": "d"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._accepts_missing
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _accepts_missing(self) -> bool:
        return False

    @property
    def _setting(self) -> str:
        return self.backend

    @contextmanager
    def _fitting(self, X: Any) -> Iterator[Source]:
        """The training data. If the block fails or is interrupted, nothing has changed."""
        before = dict(self.__dict__)
        try:
            source = as_source(X, allow_missing=self._accepts_missing)
            self._record_columns(source)
            with self._progress("fit"), choice.one_call(self._note_fallback):
                yield source
            self.__dict__.pop("_assigned", None)  # by the fit, and not by the user
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _note_fallback(self, reason: str) -> None:
        if "plan_" in self.__dict__:
            self.plan_ = replace(self.plan_, reason=f"{self.plan_.reason}; {reason}")

    def _run(self, source: Source, cost: Cost, task: Callable[[Backend], Result]) -> Result:
        return choice.run(self._setting, source, cost, task)

    def _each_row(self, source: Source, job: RowJob, out: Any = None) -> Any:
        if self._accepts_missing:
            job = job._replace(accepts_missing=True)
        return rows.compute(self._setting, source, job, out, self._progress)

    def _for_output(self, scores: Any, X: Any = None) -> Any:
        """The `scores` of X, brought to the host if `set_output` is about to make a frame."""
        if isinstance(scores, np.ndarray):
            return scores
        # scikit-learn has no public way to read the setting, so see what it does to no rows.
        empty = np.empty((0, scores.shape[1]))
        if _Identity.transform(self, empty) is empty:
            return scores
        if not results.is_lazy_frame(X):
            return on_host(scores)
        model = copy.deepcopy(self).set_output(transform="pandas")
        return results.by_partition(X, model.transform)

    def _progress(self, action: str) -> AbstractContextManager[None]:
        setting = getattr(self, "progress", "auto")
        check_choice("progress", setting, ("auto", True, False))
        return progress.shown(setting, f"{type(self).__name__}.{action}")

    def _check_flags(self, *names: str) -> None:
        for name in names:
            check_choice(name, getattr(self, name), (True, False))

    def _require_fitted(self) -> None:
        # scikit-learn's check takes longer than one row's scores, so it only words the error.
        if "_labels" not in self.__dict__:
            check_is_fitted(self, "_labels")

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self.backend == "cuda" and not choice.cuda_works(os.getpid()):
            self.backend = "auto"

    def _source(self, X: Any) -> Source:
        """Data for a fitted model, checked to have the training data's columns."""
        self._require_fitted()
        source = as_source(X, allow_missing=self._accepts_missing)
        names = self.__dict__.get("feature_names_in_")
        if names is not None or source.labels is not None:
            columns.check_names(type(self).__name__, names, source.labels)
        if source.width != self.n_features_in_:
            raise ValueError(
                f"X has {source.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if source.labels is not None and self._labels is not None:
            columns.check_order(self._labels, source.labels)
        return source

    def _scores_source(self, X: Any) -> Source:
        """Scores for a fitted model's `inverse_transform`."""
        self._require_fitted()
        scores = as_source(X)
        if scores.width != self.n_components_:
            raise ValueError(
                f"X has {scores.width} columns, but this model has {self.n_components_} "
                "components. Pass scores from its transform."
            )
        return scores

    @property
    def _column_names(self) -> np.ndarray | None:
        """The training data's labels as text, whatever they were."""
        return self.__dict__.get("feature_names_in_", self.__dict__.get("_labels"))

    def _record_columns(self, source: Source) -> None:
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_, self._labels = source.width, None
        if source.labels is None:
            return
        if (names := columns.feature_names(source.labels)) is not None:
            self.feature_names_in_ = names
        else:
            self._labels = np.array([str(label) for label in source.labels])


class _Identity(TransformerMixin):
    def transform(self: Any, X: Any) -> Any:
        """X, in the container that `set_output` has chosen for the estimator passed as `self`."""
        return X
