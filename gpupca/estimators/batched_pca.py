"""One PCA for each of many matrices."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from gpupca.backends.base import Backend
from gpupca.estimators.base import Estimator
from gpupca.estimators.parameters import (
    check_enough_rows,
    check_number,
    check_selection,
)
from gpupca.estimators.rows import check_room
from gpupca.sources import gradients
from gpupca.sources.stack import Stack, member_weights
from gpupca.variants.batched.fit import BatchProblem
from gpupca.variants.batched.products import Product, whitening_gains


class BatchedPCA(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """Fit one PCA to each matrix of a batch, all at once.

    Use it for attention heads, point-cloud neighbourhoods, image patches or rolling windows. Each
    member is as accurate as a `PCA` of its own, and its attributes are `PCA`'s with the members as
    their first axis.

    Parameters
    ----------
    n_components : int, default=None
        The number of components of every member. None is ``min(n_samples, n_features)``.
    center : bool, default=True
        Whether to subtract each member's mean. The divisor is n − 1 either way.
    scale : bool, default=False
        Whether to divide each member's columns by their standard deviations.
    whiten : bool, default=False
        Whether to give each member's scores unit variance. Null directions score 0.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" uses a GPU for data that lies on one, or where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows one after two seconds.

    Attributes
    ----------
    components_ : ndarray of shape (n_members_, n_components_, n_features_in_)
        Each member's orthonormal axes, by descending variance.
    explained_variance_ : ndarray of shape (n_members_, n_components_)
        The variance along each axis.
    explained_variance_ratio_ : ndarray of shape (n_members_, n_components_)
        The same as proportions of the member's total variance.
    singular_values_ : ndarray of shape (n_members_, n_components_)
        Those of each centred, scaled and weighted matrix.
    mean_, var_ : ndarray of shape (n_members_, n_features_in_)
        Each column's mean and variance, in the input's units.
    scale_ : ndarray of shape (n_members_, n_features_in_) or None
        What each column is divided by, or None without scaling. A constant column has 1.
    n_members_, n_components_, n_features_in_ : int
        The numbers of matrices, of components and of columns.
    plan_ : Plan
        The backend and solver that the fit took, and how many members it had to refine.

    See Also
    --------
    PCA : One model of one matrix, with more ways to choose the components.

    Examples
    --------
    The normal of a flat patch of points is its last component:

    >>> import numpy as np
    >>> from gpupca import BatchedPCA
    >>> patches = np.random.default_rng(0).normal(size=(500, 30, 3)) * [1, 1, 0.001]
    >>> normals = BatchedPCA().fit(patches).components_[:, -1]
    >>> normals.shape, bool(normals[:, 2].min() > 0.999)
    ((500, 3), True)
    """

    _shapes: ClassVar = {
        "n_members_": "b",
        "components_": "bkd",
        "explained_variance_": "bk",
        "explained_variance_ratio_": "bK",
        "singular_values_": "bK",
        "mean_": "bd",
        "var_": "bd",
        "scale_": "bd",
        "_remainder": "bKd",
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        center: bool = True,
        scale: bool = False,
        whiten: bool = False,
        backend: str = "auto",
        progress: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.backend = backend
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = tags.input_tags.sparse = False
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit each matrix of X.

        Parameters
        ----------
        X : array-like of shape (n_members, n_samples, n_features)
            A NumPy, CuPy or torch array, or anything else that slices like one. A strided view,
            such as ``sliding_window_view`` gives, is not copied whole.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_members, n_samples) or (n_samples,), default=None
            A row's weight counts as that many repeats of it. Zeros pad members of unequal size,
            and their rows may hold anything.

        Returns
        -------
        BatchedPCA
            This estimator, fitted.

        Examples
        --------
        >>> from gpupca import BatchedPCA
        >>> X = [[[0, 0], [2, 0], [4, 0]], [[0, 0], [0, 6], [99, 99]]]
        >>> BatchedPCA(1).fit(X, sample_weight=[[1, 1, 1], [1, 1, 0]]).explained_variance_
        array([[ 4.],
               [18.]])
        """
        check_number("n_components", self.n_components, 1, whole=True, optional=True)
        self._check_flags("center", "scale", "whiten")
        stack = Stack(X)
        members, n, d = stack.shape
        check_enough_rows(n)
        check_selection(self.n_components, (n, d))
        count = int(self.n_components or min(n, d))
        weights = member_weights(sample_weight, members, n)
        settings = bool(self.center), bool(self.scale), bool(self.whiten)
        problem = BatchProblem(stack, count, weights, *settings)
        with self._fitting(stack.example):
            found, self.plan_ = self._run(stack.example, problem.cost, problem.fit)
            self.components_, self._remainder = found.components, found.remainder
            self.explained_variance_, self.explained_variance_ratio_ = found.variances, found.ratios
            self.singular_values_, self.scale_ = found.singular_values, found.scale
            self.mean_, self.var_ = found.mean, found.column_variances
            self.n_members_, self.n_components_ = members, count
        return self

    def transform(self, X: Any) -> Any:
        """Project each member's rows on its own components.

        Parameters
        ----------
        X : array-like of shape (n_members_, n_samples, n_features_in_)
            Any number of rows for each member. A row that is all NaN is padding, and scores NaN.

        Returns
        -------
        array of shape (n_members_, n_samples, n_components_)
            The scores, as a NumPy, CuPy or torch array to match X. They carry the gradient of a
            tensor that requires one.

        Examples
        --------
        >>> from gpupca import BatchedPCA
        >>> model = BatchedPCA(1).fit([[[0, 0], [6, 8]], [[0, 0], [2, 0]]])
        >>> model.transform([[[9, 12]], [[9, 12]]]).ravel()
        array([10.,  8.])
        """
        stack = self._stack(X)
        self._source(stack.example)
        axes = self.components_
        if self.whiten:
            moments = self.explained_variance_, self.mean_, self.var_, self.scale_
            gains = whitening_gains(axes, *moments)[:, :, None]
            if self._remainder is not None:
                axes = axes * (1 + self._remainder[:, : axes.shape[1]].astype(np.float64))
            axes = axes * gains
        if self.scale_ is not None:
            axes = axes / self.scale_[:, None]
        return self._multiply(X, Product(stack, self.mean_, axes.mT, None, self._dtype(stack)))

    def inverse_transform(self, X: Any) -> Any:
        """Rebuild each member's rows from their scores.

        Parameters
        ----------
        X : array-like of shape (n_members_, n_samples, n_components_)
            Scores, as `transform` gives them.

        Returns
        -------
        array of shape (n_members_, n_samples, n_features_in_)
            The rows, in the input's units, that have these scores and no residual.

        Examples
        --------
        >>> from gpupca import BatchedPCA
        >>> model = BatchedPCA(1).fit([[[0, 0], [6, 8]], [[0, 0], [2, 0]]])
        >>> model.inverse_transform([[[10]], [[8]]]).squeeze()
        array([[ 9., 12.],
               [ 9.,  0.]])
        """
        stack = self._stack(X)
        self._scores_source(stack.example)
        axes = self.components_
        if self.whiten:
            axes = axes * np.sqrt(self.explained_variance_)[:, :, None]
        if self.scale_ is not None:
            axes = axes * self.scale_[:, None]
        return self._multiply(X, Product(stack, None, axes, self.mean_, self._dtype(stack)))

    def _stack(self, X: Any) -> Stack:
        self._require_fitted()
        stack = Stack(X)
        if stack.shape[0] != len(self.components_):
            raise ValueError(
                f"X has {stack.shape[0]} members, but this model has {len(self.components_)}. "
                "Pass one matrix for each, in the order of fit."
            )
        return stack

    def _dtype(self, stack: Stack) -> np.dtype:
        return np.promote_types(stack.dtype, self.components_.dtype)

    def _multiply(self, X: Any, product: Product) -> Any:
        example = product.stack.example

        def multiply(backend: Backend) -> Any:
            check_room(backend, example, product.shape, product.dtype)
            out = backend.empty_result(example, product.shape, product.dtype)
            product.fill(backend, out)
            return example.wrap(out)

        with self._progress("transform"):
            result = self._run(example, product.cost, multiply)
        if getattr(X, "requires_grad", False):
            return gradients.attach(X, result, product.matrices, "transform", has_gaps=False)
        return result
