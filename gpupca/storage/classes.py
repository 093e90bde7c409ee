"""The only classes that loading builds. Their names here, and their state, are the file format."""

from dataclasses import dataclass
from typing import Any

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
from gpupca.linalg.plan import Plan
from gpupca.pca.model import LinearModel
from gpupca.pca.streaming.moments import Moments
from gpupca.pca.streaming.stream import StreamSettings
from gpupca.variants.kernel.expansion import Expansion
from gpupca.variants.kernel.functions import Anchor, KernelSettings
from gpupca.variants.monitor.control import Subspace
from gpupca.variants.monitor.drift import Reference


@dataclass(frozen=True)
class UnsavedSplitter:
    """Stands for a `cv` object in a loaded model, which needs it only to fit again."""

    description: str

    def split(self, *_: Any, **__: Any) -> Any:
        raise ValueError(
            f"cv={self.description} was not saved with this model. To fit it again, first "
            "call set_params(cv=...)."
        )


STORED_CLASSES: dict[str, Any] = {
    "CorrelationPruner": CorrelationPruner,
    "IncrementalPCA": IncrementalPCA,
    "KernelPCA": KernelPCA,
    "Monitor": Monitor,
    "PCA": PCA,
    "PCR": PCR,
    "PCRCV": PCRCV,
    "ProbabilisticPCA": ProbabilisticPCA,
    "RobustPCA": RobustPCA,
    "SparsePCA": SparsePCA,
    "TrimmedPCA": TrimmedPCA,
    "DriftReference": Reference,
    "KernelAnchor": Anchor,
    "KernelExpansion": Expansion,
    "KernelSettings": KernelSettings,
    "LinearModel": LinearModel,
    "Plan": Plan,
    "StreamSettings": StreamSettings,
    "Subspace": Subspace,
    "Summary": Moments,
    "UnsavedSplitter": UnsavedSplitter,
}
