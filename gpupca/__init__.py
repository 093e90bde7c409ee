"""Fast PCA on CUDA GPUs and CPUs, accurate by default, with scikit-learn's API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# These load on first use: together they would import more than `sklearn.decomposition` does.
_MODULES = {
    "precompile": "config",
    "show_config": "config",
    "BatchedPCA": "estimators.batched_pca",
    "IncrementalPCA": "estimators.incremental",
    "KernelPCA": "estimators.kernel_pca",
    "Monitor": "estimators.monitor",
    "PCR": "estimators.pcr",
    "PCRCV": "estimators.pcr",
    "ProbabilisticPCA": "estimators.probabilistic_pca",
    "CorrelationPruner": "estimators.pruner",
    "RobustPCA": "estimators.robust_pca",
    "RotatedPCA": "estimators.rotated_pca",
    "SparsePCA": "estimators.sparse_pca",
    "TrimmedPCA": "estimators.trimmed_pca",
    "TruncatedSVD": "estimators.truncated_svd",
    "svd": "estimators.truncated_svd",
}
__all__ = ["PCA", "load", "plot", "save"]
__all__ += sorted(_MODULES)

from gpupca.estimators.pca import PCA  # noqa: E402  (it looks for its own name in `__all__`)
from gpupca.storage import load, save  # noqa: E402

if TYPE_CHECKING:
    from gpupca import plot as plot
    from gpupca.config import precompile as precompile
    from gpupca.config import show_config as show_config
    from gpupca.estimators.batched_pca import BatchedPCA as BatchedPCA
    from gpupca.estimators.incremental import IncrementalPCA as IncrementalPCA
    from gpupca.estimators.kernel_pca import KernelPCA as KernelPCA
    from gpupca.estimators.monitor import Monitor as Monitor
    from gpupca.estimators.pcr import PCR as PCR
    from gpupca.estimators.pcr import PCRCV as PCRCV
    from gpupca.estimators.probabilistic_pca import ProbabilisticPCA as ProbabilisticPCA
    from gpupca.estimators.pruner import CorrelationPruner as CorrelationPruner
    from gpupca.estimators.robust_pca import RobustPCA as RobustPCA
    from gpupca.estimators.rotated_pca import RotatedPCA as RotatedPCA
    from gpupca.estimators.sparse_pca import SparsePCA as SparsePCA
    from gpupca.estimators.trimmed_pca import TrimmedPCA as TrimmedPCA
    from gpupca.estimators.truncated_svd import TruncatedSVD as TruncatedSVD
    from gpupca.estimators.truncated_svd import svd as svd
else:

    def __getattr__(name: str) -> Any:
        if name == "plot":
            return import_module("gpupca.plot")
        if name not in _MODULES:
            raise AttributeError(f"module 'gpupca' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"gpupca.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
