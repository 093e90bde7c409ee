"""PCA of data in which whole rows are outliers."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.backends.memory import require_memory
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_number, seed_from
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.fit import decompose
from gpupca.pca.plan import fit_multiply_adds
from gpupca.sources.dask import DaskSource
from gpupca.sources.views import RowSubset
from gpupca.variants.trimmed import trimming


class TrimmedPCA(LinearProjection):
    """Find the outlying rows, and give the PCA of the others.

    Parameters
    ----------
    n_components : int
        A row is an outlier if it lies far along these components, or far from their span.
    alpha : float
        The share of Gaussian rows that are flagged in error.
    max_outliers : float
        The largest share of rows to leave out, at most 0.5. Keep it above the share expected.
    max_iter : int
        The limit on refits.
    scale, whiten, backend, progress, random_state
        As for `PCA`. The scales come from the rows kept.

    Attributes
    ----------
    outlier_mask_ : bool array of shape (n_samples,)
        The rows left out. The attributes of `PCA` describe the others.
    score_distances_, orthogonal_distances_ : arrays of shape (n_samples,)
        Each row's Mahalanobis distance along the components, and its distance from their span.
    n_iter_ : int
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        alpha: float = 0.01,
        max_outliers: float = 0.3,
        scale: bool | str = False,
        whiten: bool = False,
        max_iter: int = 50,
        backend: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_outliers = max_outliers
        self.scale = scale
        self.whiten = whiten
        self.max_iter = max_iter
        self.backend = backend
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        with self._fitting(X) as source:
            (n, d), count = source.shape, self._checked_count(*source.shape)
            seed = seed_from(self.random_state)
            backend = self._backend(source, 4 * fit_multiply_adds(n, d, count))
            with backend.activate():
                size = trimming.state_bytes(n, d, count)
                require_memory(size, backend.hardware(), "TrimmedPCA", "Fit fewer rows.")
                if isinstance(source, DaskSource):
                    # The other passes bring the rows here, so the fits do not go to the workers.
                    source = RowSubset(source, np.arange(n))
                source = backend.keep(source)

                def fit_rows(kept: np.ndarray) -> Decomposition:
                    found, plan = decompose(
                        backend, source, count, scale=self.scale, weights=kept * 1.0, seed=seed
                    )
                    self.plan_ = replace(plan, state_bytes=plan.state_bytes + size)
                    return replace(found, rows=None)

                found = trimming.trim(
                    backend,
                    source,
                    fit_rows,
                    count,
                    scale=bool(self.scale),
                    alpha=float(self.alpha),
                    least_kept=max(n - math.floor(self.max_outliers * n), count + 2),
                    max_steps=self.max_iter,
                    seed=seed,
                )
            self._adopt(found.decomposition)
            self.outlier_mask_, self.n_iter_ = ~found.kept, found.steps
            self.score_distances_ = found.score_distances
            self.orthogonal_distances_ = found.orthogonal_distances
            if not found.converged:
                warnings.warn(
                    f"TrimmedPCA's outliers still changed after max_iter={self.max_iter} refits. "
                    "Raise max_iter.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
        return self

    def _checked_count(self, n: int, d: int) -> int:
        check_number("n_components", self.n_components, 1, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        for name, least in (("alpha", 1e-12), ("max_outliers", 0)):
            check_number(name, value := getattr(self, name), least)
            if value > 0.5:
                raise ValueError(f"The {name!r} parameter must be at most 0.5, not {value!r}.")
        check_choice("scale", self.scale, (True, False, "robust"))
        check_choice("whiten", self.whiten, (True, False))
        check_enough_rows(n)
        if self.n_components > min(n - 2, d):
            raise ValueError(
                f"n_components={self.n_components} must be at most min(n_samples - 2, n_features), "
                f"with n_samples={n} and n_features={d}."
            )
        return int(self.n_components)
