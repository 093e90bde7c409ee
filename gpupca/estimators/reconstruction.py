"""What every estimator offers whose rows are scores times components plus a mean."""

from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpupca.backends.base import Backend
from gpupca.estimators import export, rows
from gpupca.estimators.base import Estimator
from gpupca.estimators.parameters import check_selection
from gpupca.linalg.row_job import RowJob
from gpupca.pca.rows import Reconstruction, Scores
from gpupca.sources import results
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.weights import on_host

# What a user may assign, to restore a model or to change a fitted one.
ARRAYS = ("components_", "mean_", "explained_variance_", "scale_")
ASSIGNABLE = frozenset({*ARRAYS, "noise_variance_"})
# What else a fit leaves, with an item for each component or for each column.
BY_COMPONENT = ("explained_variance_", "explained_variance_ratio_", "singular_values_")
BY_COLUMN = ("var_", "feature_names_in_", "_labels", "_fill")


class Reconstructing(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    components_: np.ndarray
    mean_: np.ndarray
    _shapes: ClassVar = {"components_": "kd", "mean_": "d"}

    def transform(self, X: Any, out: Any = None) -> Any:
        """Project rows on the components.

        `SparsePCA`, whose components are not orthogonal, gives the scores that rebuild each row
        best under the penalty `ridge_alpha`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            Rows in any container that `fit` takes.
        out : array of shape (n_samples, n_components_), default=None
            A float array, memmap or tensor to write the scores to.

        Returns
        -------
        array of shape (n_samples, n_components_)
            The scores: `out`, or else a NumPy, CuPy, torch or lazy Dask array to match X. They
            carry the gradient of a tensor that requires one.

        Examples
        --------
        >>> from gpupca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]])
        array([[10.]])
        """
        source = self._source(X)
        return self._for_output(self._each_row(source, self._scores_job(source), out), X)

    def inverse_transform(self, X: Any) -> Any:
        """Rebuild rows from their scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Scores, as `transform` gives them.

        Returns
        -------
        array of shape (n_samples, n_features_in_)
            The rows, in the input's units, that have these scores and no residual.

        Examples
        --------
        >>> from gpupca import PCA
        >>> model = PCA(1).fit([[0, 0], [1, 2], [2, 4]])
        >>> model.inverse_transform(model.transform([[3, 6]]))
        array([[3., 6.]])
        """
        self._require_fitted()
        if not len(self.components_) and np.shape(X)[1:] == (0,):
            return np.tile(self.mean_.astype(self.components_.dtype), (np.shape(X)[0], 1))
        scores = self._scores_source(X)
        axes = self._inverse_axes().astype(self._result_dtype(scores), copy=False)
        return self._each_row(scores, Reconstruction(axes, self.mean_).job())

    def to_affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Export `transform` as one matrix and one bias, with scaling and whitening folded in.

        The form has no room for missing cells, and loses digits on data far from zero: as many as
        the mean has beyond the spread. `to_torch` has neither limit.

        Returns
        -------
        matrix : ndarray of shape (n_features_in_, n_components_)
            In the type of `components_`.
        bias : ndarray of shape (n_components_,)
            The scores of X are ``X @ matrix + bias``.

        Examples
        --------
        >>> from gpupca import PCA
        >>> matrix, bias = PCA(1).fit([[0, 0], [3, 4], [6, 8]]).to_affine()
        >>> [[9, 12]] @ matrix + bias
        array([[10.]])
        """
        self._require_fitted()
        return export.affine(self._scores(self.components_.dtype))

    def to_torch(self) -> Any:
        """Export `transform` as a module that needs only torch, and passes gradients.

        It subtracts the mean before it multiplies, so it keeps its digits far from zero.

        Returns
        -------
        torch.nn.Module
            It takes a tensor whose last axis holds the features. Its arrays are buffers, so
            ``.to(device)`` moves them and training leaves them alone.

        Examples
        --------
        >>> import torch
        >>> from gpupca import PCA
        >>> module = PCA(1).fit([[0, 0], [3, 4], [6, 8]]).to_torch()
        >>> module(torch.tensor([[9.0, 12.0]]))
        tensor([[10.]], dtype=torch.float64)
        """
        self._require_fitted()
        return export.torch_module(self._scores(self.components_.dtype))

    def _scores(self, dtype: np.dtype) -> Scores:
        """The linear map of `transform`, for results of `dtype`."""
        raise NotImplementedError

    def _scores_job(self, source: Source) -> RowJob:
        return self._scores(self._result_dtype(source)).job()

    def _check_scores_ahead(
        self, backend: Backend, source: Source, selection: Any, out: Any
    ) -> None:
        """Refuse before a long fit what `transform` would refuse after it."""
        selection, n = check_selection(selection, source.shape), source.shape[0]
        count = min(source.shape) if selection is None else selection
        if out is not None:
            # A rule may yet choose any count, so out's own is taken on trust.
            width = count if isinstance(count, int) else (1, *getattr(out, "shape", ()))[-1]
            results.writable(out, (n, width), source)
        elif isinstance(count, int) and not source.lazy:
            rows.check_room(backend, source, (n, count), working_dtype(source.dtype))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _inverse_axes(self) -> np.ndarray:
        """Rows that take scores to centred rows."""
        return self.components_

    def _result_dtype(self, source: Source) -> np.dtype:
        return np.promote_types(working_dtype(source.dtype), self.components_.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if name in ASSIGNABLE:
            self._assigned: set[str] = {name, *self.__dict__.get("_assigned", ())}

    def _require_fitted(self) -> None:
        if "_assigned" in self.__dict__ or "_labels" not in self.__dict__:
            self._rebuild()
            super()._require_fitted()

    def _state(self) -> dict[str, Any]:
        if "_assigned" in self.__dict__:
            with suppress(ValueError):  # it is raised again when the model is used
                self._rebuild()
        state = super()._state()
        if state.pop("_assigned", None):
            state.pop("_labels", None)  # which has all of it checked again
        return state

    def _rebuild(self) -> None:
        """Check what the user has assigned, and derive the rest of the model from it."""
        state = self.__dict__
        if not (hasattr(self, "components_") and hasattr(self, "mean_")):
            return
        fitted = "_labels" in state
        assigned = state.get("_assigned", set()) if fitted else set(ASSIGNABLE & state.keys())
        components = np.asarray(on_host(self.components_))
        count, d = components.shape if components.ndim == 2 else (0, 0)
        rebuilt = {"components_": components.astype(working_dtype(components.dtype), copy=False)}
        for name in ARRAYS[1:]:
            if (value := getattr(self, name, None)) is None:
                continue
            array, size = np.asarray(on_host(value), np.float64), d
            if name in BY_COMPONENT:
                if name not in assigned and len(array) < count:
                    continue
                array, size = array if name in assigned else array[:count], count
            if array.shape != (size,):
                raise ValueError(
                    f"{name} has shape {array.shape}, which does not fit components_ of shape "
                    f"{components.shape}. Assign arrays from one model."
                )
            rebuilt[name] = array
        state |= rebuilt
        for name in (*BY_COMPONENT, *BY_COLUMN):
            if (value := state.get(name)) is not None:
                fits = len(value) >= count if name in BY_COMPONENT else len(value) == d
                if not fits:
                    state.pop(name, None)
        self.n_components_, self.n_features_in_ = count, d
        self._complete_rebuilt(assigned)
        state.setdefault("_labels", None)
        state.pop("_assigned", None)

    def _complete_rebuilt(self, assigned: set[str]) -> None:
        """Derive what else `transform` reads. What a fit derived from the others still holds."""
