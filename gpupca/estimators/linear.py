"""The fitted attributes and methods of every estimator that ends in orthonormal components."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.estimators.export import sklearn_equivalent
from gpupca.estimators.reconstruction import Reconstructing
from gpupca.estimators.report import VariablesTable, VarianceTable
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.model import LinearModel, covariance_power
from gpupca.pca.rows import Likelihoods, Scores, Standardiser
from gpupca.sources.weights import on_host


class LinearProjection(Reconstructing):
    whiten = False
    _model: LinearModel
    _prefix = "PC"  # of the components' names
    _shapes: ClassVar = {
        "explained_variance_": "k",
        "explained_variance_ratio_": "K",
        "singular_values_": "K",
        "var_": "d",
        "scale_": "d",
        "_model.live": "K",
        "_model.remainder": "Kd",
    }

    @property
    def loadings_(self) -> np.ndarray:
        """Each component times its standard deviation, of shape (n_features_in_, n_components_)."""
        return self.components_.T * np.sqrt(self.explained_variance_)

    def score_samples(self, X: Any) -> Any:
        """Give each row's log-likelihood under probabilistic PCA, leaving out null directions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            The rows to score.

        Returns
        -------
        array of shape (n_samples,)
            Natural logarithms of the density, in the input's units.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA
        >>> X = load_iris().data
        >>> PCA(2).fit(X).score_samples(X[:2]).round(2)
        array([-1.78, -2.18])
        """
        source = self._source(X)
        job = Likelihoods(self._standardiser(), self._gaussian()).job(self._result_dtype(source))
        return self._each_row(source, job)

    def score(self, X: Any, y: Any = None) -> float:
        """Give the mean of `score_samples`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            The rows to score.
        y : None, default=None
            Ignored.

        Returns
        -------
        float
            The mean log-likelihood. Higher is better.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA
        >>> X = load_iris().data
        >>> round(PCA(2).fit(X).score(X), 2)
        -2.7
        """
        return float(on_host(self.score_samples(X).mean()))

    def get_covariance(self) -> np.ndarray:
        """Give the covariance of the probabilistic PCA model.

        Returns
        -------
        ndarray of shape (n_features_in_, n_features_in_)
            The covariance in the input's units.

        Examples
        --------
        >>> from gpupca import PCA
        >>> PCA().fit([[0, 0], [2, 1], [1, 2]]).get_covariance()
        array([[1. , 0.5],
               [0.5, 1. ]])
        """
        return self._covariance_power(1)

    def get_precision(self) -> np.ndarray:
        """Give the inverse of `get_covariance`, leaving out null directions.

        Returns
        -------
        ndarray of shape (n_features_in_, n_features_in_)
            The precision matrix in the input's units.

        Examples
        --------
        >>> from gpupca import PCA
        >>> PCA().fit([[0, 0], [2, 1], [1, 2]]).get_precision().round(2)
        array([[ 1.33, -0.67],
               [-0.67,  1.33]])
        """
        return self._covariance_power(-1)

    def summary(self) -> VarianceTable:
        """Tabulate how much of the variance each component explains.

        Returns
        -------
        VarianceTable
            It prints as text and shows as a table in notebooks. Its columns are the arrays
            ``deviation`` (the standard deviation), ``share`` and ``cumulative_share``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA
        >>> PCA(2).fit(load_iris().data).summary()
             Standard deviation  Proportion of variance  Cumulative proportion
        PC1              2.0563                  0.9246                 0.9246
        PC2             0.49262                  0.0531                 0.9777
        """
        self._require_fitted()
        ratios = self.explained_variance_ratio_
        return VarianceTable(np.sqrt(self.explained_variance_), ratios, self._prefix)

    def variables(self) -> VariablesTable:
        """Tabulate how each feature relates to each component, as R's FactoMineR does.

        Returns
        -------
        VariablesTable
            It prints as text and shows as tables in notebooks. Its arrays have shape
            (n_features_in_, n_components_): ``correlation`` with the scores, its square ``cos2``,
            and the feature's ``contribution`` to the component, whose columns sum to 1.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gpupca import PCA
        >>> PCA(2, scale=True).fit(load_iris().data).variables().correlation.round(2)
        array([[ 0.89,  0.36],
               [-0.46,  0.88],
               [ 0.99,  0.02],
               [ 0.96,  0.06]])
        """
        self._require_fitted()
        if not hasattr(self, "var_"):
            raise ValueError("Correlations need each column's variance. Assign var_ before use.")
        stds = np.sqrt(self.var_) / (1 if self.scale_ is None else self.scale_)
        correlation = self._covariances() / np.where(stds > 0, stds, np.inf)[:, None]
        squares = np.square(self.components_.T, dtype=np.float64)
        names = getattr(self, "feature_names_in_", self._labels)
        return VariablesTable(
            correlation.clip(-1, 1),
            squares / squares.sum(axis=0),
            [f"x{index}" for index in range(len(stds))] if names is None else list(map(str, names)),
            [f"{self._prefix}{index + 1}" for index in range(len(self.components_))],
        )

    def to_sklearn(self) -> Any:
        """Export the model as scikit-learn objects, for places that cannot install gpupca.

        They have the same `transform` and `inverse_transform`, in scikit-learn's arithmetic, which
        loses digits on data far from zero. Their `score` differs if the model whitens or scales.

        Returns
        -------
        sklearn.decomposition.PCA or sklearn.pipeline.Pipeline
            A fitted PCA, after a ``StandardScaler`` if this model scales.

        Examples
        --------
        >>> from gpupca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).to_sklearn().transform([[9, 12]])
        array([[10.]])
        """
        self._require_fitted()
        return sklearn_equivalent(self, self._linear(), self._standardiser().fill)

    def _adopt(self, found: Decomposition) -> None:
        model = LinearModel.of(found)
        self.__dict__.update(
            _model=model,
            components_=found.components.astype(found.dtype, copy=False),
            explained_variance_=found.variances,
            explained_variance_ratio_=found.variances / (found.total_variance or 1.0),
            singular_values_=np.sqrt(found.variances * (found.weight - 1)),
            mean_=found.mean,
            var_=found.column_variances,
            scale_=found.scale,
            noise_variance_=model.noise,
            n_components_=len(found.variances),
            n_samples_=found.rows or round(found.weight),
        )

    def _complete_rebuilt(self, assigned: set[str]) -> None:
        state, (count, d) = self._attributes(), self.components_.shape
        variances = state.get("explained_variance_")
        if variances is None or len(variances) != count:
            if self.whiten:
                raise ValueError("Whitening needs the variances. Assign explained_variance_ too.")
            variances = np.zeros(count)
        scale = self.__dict__.setdefault("scale_", state.get("scale_"))
        rest = float(state.get("noise_variance_", 0)) * (d - count)
        components = self.components_.astype(np.float64)
        columns = variances @ components**2 * (1 if scale is None else scale**2)
        moments = float(variances.sum()) + rest, self.mean_, columns, scale, d
        model = LinearModel.of(
            Decomposition(components, variances, *moments, self.components_.dtype)
        )
        earlier = state.get("_model", model)
        if "noise_variance_" in state.keys() - assigned:
            # The total stays the fit's, as far as these variances allow.
            total = min(earlier.total_variance, d * float(variances.max(initial=0)))
            model = replace(earlier, live=model.live, total_variance=total)
        self._model = replace(model, remainder=earlier.remainder_of(self.components_))

    def _linear(self) -> LinearModel:
        """`_model`, with the null directions of the arrays as they are now."""
        if (variances := getattr(self, "explained_variance_", None)) is None:
            return self._model
        columns = self.mean_, getattr(self, "var_", None), self.scale_
        return self._model.following(self.components_, variances, *columns)

    def _gaussian(self) -> tuple[np.ndarray, np.ndarray, float]:
        if not hasattr(self, "noise_variance_"):
            raise ValueError("A likelihood needs the noise. Assign noise_variance_ before use.")
        return self._linear().gaussian(self.components_, self.explained_variance_)

    def _covariance_power(self, power: int) -> np.ndarray:
        self._require_fitted()
        size = 16 * self.n_features_in_**2
        require_memory(size, CpuBackend().hardware(), "The matrix", "Use components_ instead.")
        return covariance_power(*self._gaussian(), self.scale_, power)

    def _inverse_axes(self) -> np.ndarray:
        axes = self.components_
        if self.whiten:
            axes = axes * np.sqrt(self.explained_variance_)[:, None]
        return axes if self.scale_ is None else axes * self.scale_

    def _covariances(self) -> np.ndarray:
        """Between each scaled feature and each component's scores, taken to have variance 1."""
        return self.loadings_

    def _standardiser(self) -> Standardiser:
        return Standardiser(self.mean_, self.scale_)

    def _scores(self, dtype: np.dtype) -> Scores:
        axes, model = self.components_.T, self._model
        if self.whiten:
            model = self._linear()
            axes = model.whitening_axes(self.components_, self.explained_variance_)
        steep = self.whiten and model.steep
        return Scores(self._standardiser(), axes, dtype, model.total_variance, steep)
