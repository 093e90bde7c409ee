"""A fitted model for places that cannot install gpupca: a matrix, torch, or scikit-learn."""

import copy
from typing import Any

import numpy as np

from gpupca.pca.model import LinearModel
from gpupca.pca.rows import Scores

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


def affine(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.array(scores.slope(), scores.dtype, order="C")
    # From the rounded matrix, so that its rounding acts on x − mean and not on x.
    return matrix, (-scores.standardise.mean @ matrix).astype(scores.dtype)


def torch_module(scores: Scores) -> Any:
    """A traced graph, whose pickle holds its code, where a class of ours would need gpupca."""
    import torch
    import torch.fx

    (mean, _, fill), result = scores.standardise, getattr(torch, scores.dtype.name)
    dtype = np.float64 if scores.needs_float64 else scores.dtype
    high = mean.astype(dtype)
    buffers = {"mean": high, "mean_remainder": mean - high, "matrix": scores.slope()}
    if fill is not None:
        buffers["missing"] = fill - mean

    class Projection(torch.nn.Module):
        mean: Any
        mean_remainder: Any
        missing: Any
        matrix: Any

        def forward(self, rows: Any) -> Any:
            centred = (rows - self.mean) - self.mean_remainder
            if fill is not None:
                centred = torch.where(torch.isnan(rows), self.missing, centred)
            product = centred @ self.matrix.type_as(centred)
            return product.to(result) if scores.needs_float64 else product

    module = Projection()
    for name, values in buffers.items():
        module.register_buffer(name, torch.from_numpy(np.array(values, dtype, order="C")))
    return torch.fx.symbolic_trace(module)


def sklearn_equivalent(model: Any, linear: LinearModel, fill: np.ndarray | None) -> Any:
    from sklearn.decomposition import PCA
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    pca = PCA(model.n_components_, whiten=model.whiten)
    for name in SHARED_ATTRIBUTES:
        if hasattr(model, name):
            setattr(pca, name, copy.copy(getattr(model, name)))
    axes, live = linear.exact(model.components_)
    # scikit-learn centres after it multiplies, which float32 cannot afford far from zero.
    pca.components_ = axes.astype(np.float64)
    if model.whiten:
        # Converters such as skl2onnx divide by the variance, whatever it is.
        pca.components_[~live], pca.explained_variance_[~live] = 0, 1
    steps = [] if fill is None else [("fill", SimpleImputer().fit(fill[None]))]
    if model.scale_ is not None:
        # A scaler that centres refuses sparse input, so the PCA step does the centring.
        scaler = StandardScaler(with_mean=False).fit(pca.mean_[None])
        scaler.scale_, scaler.var_ = model.scale_.copy(), model.scale_**2
        pca.mean_ = pca.mean_ / model.scale_
        steps.append(("scale", scaler))
    steps.append(("pca", pca))
    if hasattr(model, "feature_names_in_"):
        steps[0][1].feature_names_in_ = model.feature_names_in_.copy()
    return Pipeline(steps) if len(steps) > 1 else pca
