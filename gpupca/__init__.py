"""Fast PCA on CUDA GPUs and CPUs, accurate by default, with scikit-learn's API."""

from gpupca import plot
from gpupca.config import show_config
from gpupca.estimators.incremental import IncrementalPCA
from gpupca.estimators.kernel_pca import KernelPCA
from gpupca.estimators.monitor import Monitor
from gpupca.estimators.pca import PCA
from gpupca.estimators.pcr import PCR, PCRCV
from gpupca.estimators.probabilistic_pca import ProbabilisticPCA
from gpupca.estimators.pruner import CorrelationPruner
from gpupca.estimators.robust_pca import RobustPCA
from gpupca.estimators.sparse_pca import SparsePCA
from gpupca.estimators.trimmed_pca import TrimmedPCA
from gpupca.storage import load, publish, save

__all__ = [
    "PCA",
    "PCR",
    "PCRCV",
    "CorrelationPruner",
    "IncrementalPCA",
    "KernelPCA",
    "Monitor",
    "ProbabilisticPCA",
    "RobustPCA",
    "SparsePCA",
    "TrimmedPCA",
    "load",
    "plot",
    "save",
    "show_config",
]

publish(globals())
