"""Fast PCA on CUDA GPUs and CPUs, accurate by default, with scikit-learn's API."""

from gpupca.config import show_config
from gpupca.estimators.pca import PCA

__all__ = ["PCA", "show_config"]
