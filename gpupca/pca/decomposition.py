"""What the solvers return."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.linalg.promise import live_directions


@dataclass
class Decomposition:
    """A fitted PCA, in float64 on the host."""

    components: np.ndarray  # orthonormal rows, in scaled units
    variances: np.ndarray
    total_variance: float
    mean: np.ndarray
    column_variances: np.ndarray  # in the input's units
    scale: np.ndarray | None
    weight: float
    dtype: np.dtype  # the working type, which decides the tolerances
    rows: int | None = None  # where weights make it differ from `weight`
    tail_variance: float | None = None  # of the directions left out, where known directly

    @property
    def unexplained(self) -> float:
        if self.tail_variance is not None:
            return self.tail_variance
        return max(0.0, self.total_variance - float(self.variances.sum()))

    def live(self) -> np.ndarray:
        columns = self.mean, self.column_variances, self.scale
        return live_directions(self.variances, self.components, *columns, self.dtype)

    def leading(self, count: int) -> "Decomposition":
        if count >= len(self.variances):
            return self
        return replace(
            self,
            components=self.components[:count].copy(),
            variances=self.variances[:count],
            tail_variance=self.unexplained + float(self.variances[count:].sum()),
        )
