"""What every estimator offers whose rows are scores times components plus a mean."""

from typing import Any, ClassVar

import numpy as np

from gpupca.estimators import export
from gpupca.estimators.base import Estimator
from gpupca.pca.rows import Reconstruction, Scores
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.weights import on_host

# What a user may assign to a new estimator, to restore a model.
ASSIGNED = ("components_", "mean_", "explained_variance_", "scale_")


class Reconstructing(Estimator):
    components_: np.ndarray
    mean_: np.ndarray
    _shapes: ClassVar = {"components_": "kd", "mean_": "d"}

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

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _inverse_axes(self) -> np.ndarray:
        """Rows that take scores to centred rows."""
        return self.components_

    def _result_dtype(self, source: Source) -> np.dtype:
        return np.promote_types(working_dtype(source.dtype), self.components_.dtype)

    def _rebuild(self) -> bool:
        state = self.__dict__
        if not {"components_", "mean_"} <= state.keys():
            return False
        given = {n: np.asarray(on_host(state[n])) for n in ASSIGNED if state.get(n) is not None}
        components = given.pop("components_")
        count, d = components.shape if components.ndim == 2 else (0, 0)
        for name, array in given.items():
            if array.shape != ((count,) if name == "explained_variance_" else (d,)):
                raise ValueError(
                    f"{name} has shape {array.shape}, which does not fit components_ of shape "
                    f"{components.shape}. Assign arrays from one model."
                )
        state |= {name: array.astype(np.float64) for name, array in given.items()}
        self.components_ = components.astype(working_dtype(components.dtype), copy=False)
        self.n_components_, self.n_features_in_ = count, d
        self._complete_rebuilt()
        self._labels, self._rebuilt = None, True
        return True

    def __setattr__(self, name: str, value: Any) -> None:
        # What was derived from the arrays assigned so far may not fit this one.
        if name.endswith("_") and self.__dict__.pop("_rebuilt", False):
            del self._labels
        super().__setattr__(name, value)

    def _complete_rebuilt(self) -> None:
        """Derive what else `transform` reads from the assigned arrays."""
