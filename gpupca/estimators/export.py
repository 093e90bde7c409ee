"""A fitted model as scikit-learn objects, for places that cannot install gpupca."""

import copy
from typing import Any

import numpy as np

from gpupca.pca.model import LinearModel

SHARED_ATTRIBUTES = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
    "n_features_in_",
)


def sklearn_equivalent(model: Any, linear: LinearModel) -> Any:
    from sklearn.decomposition import PCA
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    pca = PCA(model.n_components_, whiten=model.whiten)
    for name in SHARED_ATTRIBUTES:
        setattr(pca, name, copy.copy(getattr(model, name)))
    axes, live = linear.exact(model.components_)
    # scikit-learn centres after it multiplies, which float32 cannot afford far from zero.
    pca.components_ = axes.astype(np.float64)
    if model.whiten:
        pca.components_[~live] = 0
    first = result = pca
    if model.scale_ is not None:
        # A scaler that centres refuses sparse input, so the PCA step does the centring.
        first = StandardScaler(with_mean=False)
        first.mean_, first.scale_, first.var_ = pca.mean_, model.scale_.copy(), model.scale_**2
        first.n_features_in_, first.n_samples_seen_ = model.n_features_in_, model.n_samples_
        pca.mean_ = pca.mean_ / model.scale_
        result = Pipeline([("scale", first), ("pca", pca)])
    if hasattr(model, "feature_names_in_"):
        first.feature_names_in_ = model.feature_names_in_.copy()
    return result
