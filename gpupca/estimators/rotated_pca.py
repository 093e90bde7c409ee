"""Principal components, turned so that each has a few large loadings."""

from functools import partial
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import (
    check_choice,
    check_enough_rows,
    check_scale,
    check_selection,
    seed_from,
)
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.fit import Request
from gpupca.pca.rows import Scores
from gpupca.sources.weights import check_weights
from gpupca.variants.rotated.rotations import ROTATIONS, rotation_matrix


class RotatedPCA(LinearProjection):
    """PCA whose components are rotated to be easier to name, as by R's varimax and promax.

    The rotated components span the same space and rebuild the same rows as the principal ones.
    Their scores have variance 1.

    Parameters
    ----------
    n_components : int, float, "mle", "parallel" or None, default=2
        A count, a proportion of the variance or a rule, as for `PCA`. Every rotated component
        depends on it.
    rotation : {"varimax", "promax"}, default="varimax"
        Varimax, with Kaiser's normalisation, keeps the scores uncorrelated. Promax, of power 4,
        lets them correlate for a simpler pattern of loadings.
    scale : bool, str or array of shape (n_features,), default=False
        As for `PCA`. True rotates the components of the correlation matrix.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" takes a GPU where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" does after two seconds, in a terminal or notebook.
    random_state : int, RandomState or None, default=None
        As for `PCA`. The rotation is not random.

    Attributes
    ----------
    loadings_ : ndarray of shape (n_features_in_, n_components_)
        The rotated loadings: centred and scaled rows are about ``scores @ loadings_.T``.
    components_ : ndarray of shape (n_components_, n_features_in_)
        The same as rows of length 1. They are not orthogonal.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        Each component's sum of squared loadings, in decreasing order, and its proportion of the
        total. Under promax they overlap, and do not add up to the variance explained.
    rotation_matrix_ : ndarray of shape (n_components_, n_components_)
        The matrix that takes the `loadings_` of `PCA` to these.
    score_correlation_ : ndarray of shape (n_components_, n_components_)
        The correlations between the scores: the identity under varimax.
    mean_, var_, scale_ : ndarray of shape (n_features_in_,)
        Each column's mean, variance and divisor. `scale_` is None without scaling.
    noise_variance_ : float
        The mean variance of the directions left out.
    n_components_, n_samples_, n_features_in_ : int
        The numbers of components, of rows and of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.
    plan_ : Plan
        How the PCA ran.

    See Also
    --------
    PCA : The components before rotation.
    SparsePCA : Makes small loadings exactly zero.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpupca import RotatedPCA
    >>> RotatedPCA(2, scale=True).fit(load_iris().data).loadings_.round(2)
    array([[ 0.96,  0.05],
           [-0.14,  0.99],
           [ 0.94, -0.31],
           [ 0.93, -0.26]])
    """

    whiten = True
    _prefix = "RC"
    _shapes: ClassVar = {
        "_weights": "dj",
        "_principal_axes": "jd",
        "_principal_variances": "j",
        "score_correlation_": "jj",
    }

    def __init__(
        self,
        n_components: int | float | str | None = 2,
        rotation: str = "varimax",
        *,
        scale: Any = False,
        backend: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.rotation = rotation
        self.scale = scale
        self.backend = backend
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the principal components of X, and rotate them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in any container that `PCA` takes.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import RotatedPCA
        >>> RotatedPCA(2, "promax", scale=True).fit(load_iris().data).score_correlation_.round(2)
        array([[ 1.  , -0.31],
               [-0.31,  1.  ]])
        """
        check_choice("rotation", self.rotation, ROTATIONS)
        with self._fitting(X) as source:
            n, d = source.shape
            scale = check_scale(self.scale, d, self._column_names, ("robust", "binomial"))
            selection = check_selection(self.n_components, source.shape)
            weights, seed = check_weights(sample_weight, n), seed_from(self.random_state)
            check_enough_rows(n, weights)
            request = Request(selection, True, scale, weights, False, "auto", seed)
            fitted = self._run(source, request.seconds, partial(request.fit, source=source))
            self._adopt(fitted.decomposition)
            self.plan_ = fitted.plan
        return self

    def to_sklearn(self) -> NoReturn:
        """Refuse, since scikit-learn has no rotated PCA. Use `to_affine` or `to_torch`.

        Returns
        -------
        NoReturn
            It always raises TypeError.

        Examples
        --------
        >>> from gpupca import RotatedPCA
        >>> RotatedPCA().to_sklearn()
        Traceback (most recent call last):
        TypeError: scikit-learn has no rotated PCA. Use to_affine() or to_torch().
        """
        raise TypeError("scikit-learn has no rotated PCA. Use to_affine() or to_torch().")

    def _adopt(self, found: Decomposition) -> None:
        super()._adopt(found)
        del self.singular_values_
        self._principal_axes, self._principal_variances = self.components_, found.variances
        live = self._model.live
        loadings = found.components.T * np.sqrt(found.variances * live)
        self.rotation_matrix_ = turn = rotation_matrix(loadings, live, self.rotation)
        back, loadings = np.linalg.inv(turn), loadings @ turn
        self._weights = self._model.whitening_axes(self.components_, found.variances) @ back.T
        self.score_correlation_ = back @ back.T
        self.explained_variance_ = variances = np.square(loadings).sum(axis=0)
        self.explained_variance_ratio_ = variances / (found.total_variance or 1.0)
        unit = (loadings / np.sqrt(np.where(live, variances, 1))).T
        self.components_ = np.where(live[:, None], unit, found.components).astype(found.dtype)

    def _signs(self) -> np.ndarray:
        """−1 for each component that the user has flipped. The last may have been cut off."""
        weights = self._weights[:, : len(self.components_)]
        return np.where(np.einsum("kj,jk->k", self.components_, weights) < 0, -1.0, 1.0)

    def _axes(self) -> np.ndarray:
        return self._weights[:, : len(self.components_)] * self._signs()

    def _scores(self, dtype: np.dtype) -> Scores:
        model = self._model
        return Scores(self._standardiser(), self._axes(), dtype, model.total_variance, model.steep)

    def _covariances(self) -> np.ndarray:
        principal = self._principal_axes.T * self._principal_variances
        return principal @ (self._principal_axes @ self._axes())

    def _gaussian(self) -> tuple[np.ndarray, np.ndarray, float]:
        return self._model.gaussian(self._principal_axes, self._principal_variances)

    def _complete_rebuilt(self, assigned: set[str]) -> None:
        if "noise_variance_" in assigned or not self._has_own_components():
            raise ValueError(
                "A RotatedPCA cannot be rebuilt from arrays: only flip its own components, or cut "
                "off the last. Store it with gpupca.save."
            )

    def _has_own_components(self) -> bool:
        if not {"_weights", "explained_variance_"} <= vars(self).keys():
            return False
        stds = np.sqrt(self._principal_variances * self._model.live)
        own = ((self._principal_axes.T * stds) @ self.rotation_matrix_)[:, : self.n_components_]
        if own.shape != self.loadings_.shape:
            return False
        return np.allclose(self.loadings_ * self._signs(), own, rtol=0, atol=1e-5 * stds.max())
