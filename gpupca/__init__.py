"""Fast PCA on CUDA GPUs and CPUs, accurate by default, with scikit-learn's API."""

from gpupca.estimators.pca import PCA

__all__ = ["PCA"]
