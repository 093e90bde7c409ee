"""PCA of data in which scattered cells are corrupt."""

import warnings
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from gpupca.backends.base import Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import check_choice, check_enough_rows, check_number, seed_from
from gpupca.linalg.plan import Plan
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.robust import pursuit
from gpupca.variants.robust.scores import project_robustly


class RobustPCA(LinearProjection):
    """Split X into a low-rank part, sparse corruption of any size, and small dense noise.

    The rank is found, not given. `transform` ignores the corrupt cells of new rows.

    Parameters
    ----------
    alpha : float or None
        The weight of the corruption's L1 norm against the nuclear norm. None means
        1 / sqrt(max(X.shape)).
    noise : float or None
        The deviation of the dense noise, or None to estimate it. More noise means a lower rank.
        0 gives plain principal component pursuit.
    center : bool
        Whether the low-rank part has a mean of its own, which does not count towards the rank.
    scale : bool
        Whether to divide each column by its interquartile range first.
    tol : float
        The precision wanted on data without noise, relative to the low-rank part.
    max_iter, backend, progress, random_state
        The limit on steps, and the rest as for `PCA`.

    Attributes
    ----------
    low_rank_, sparse_ : arrays of X's shape
        The two parts, in X's units. What is left of X is noise.
    n_components_ : int
        The rank found. The other attributes of `PCA` describe `low_rank_`.
    noise_variance_ : float
    n_iter_ : int
    """

    _row_state = (*LinearProjection._row_state, "_cut")

    def __init__(
        self,
        *,
        alpha: float | None = None,
        noise: float | None = None,
        center: bool = True,
        scale: bool = False,
        tol: float = 1e-7,
        max_iter: int = 500,
        backend: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.noise = noise
        self.center = center
        self.scale = scale
        self.tol = tol
        self.max_iter = max_iter
        self.backend = backend
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        check_number("alpha", self.alpha, 1e-12, optional=True)
        check_number("noise", self.noise, 0, optional=True)
        check_number("tol", self.tol, 1e-14)
        check_number("max_iter", self.max_iter, 1, whole=True)
        for name in ("center", "scale"):
            check_choice(name, getattr(self, name), (True, False))
        with self._fitting(X) as source:
            n, d = source.shape
            check_enough_rows(n)
            backend = self._backend(source, 100 * n * d * min(n, d, 50))
            with backend.activate():
                size = self._require_room(backend, source)
                found = pursuit.separate(
                    backend,
                    backend.keep(source),
                    penalty=None if self.alpha is None else float(self.alpha),
                    noise=None if self.noise is None else float(self.noise),
                    center=bool(self.center),
                    scale=bool(self.scale),
                    tol=float(self.tol),
                    max_steps=self.max_iter,
                    seed=seed_from(self.random_state),
                )
            self._adopt(found.decomposition)
            self.low_rank_, self.sparse_ = found.low_rank, found.sparse
            self.noise_variance_, self._cut, self.n_iter_ = found.noise**2, found.cut, found.steps
            reason = "principal component pursuit"
            self.plan_ = Plan(backend.name, "pursuit", "float64", found.steps + 5, size, reason)
            if not found.converged:
                warnings.warn(
                    f"RobustPCA stopped after max_iter={self.max_iter} steps without converging. "
                    "Raise max_iter, or set scale=True if the columns differ in units.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
            elif self.noise != 0:
                self._report_lost_lines()
        return self

    def _report_lost_lines(self) -> None:
        rows, columns = pursuit.lost_lines(self.sparse_, self.n_components_, bool(self.center))
        for kind, lines, remedy in (
            ("row", rows, "TrimmedPCA suits data in which whole rows are wrong."),
            ("column", columns, "If the columns differ in units or noise, set scale=True."),
        ):
            if len(lines):
                warnings.warn(
                    f"RobustPCA calls too many cells corrupt in {len(lines)} {kind}(s), first in "
                    f"{kind} {lines[0]}, so low_rank_ may be wrong there. {remedy}",
                    UserWarning,
                    stacklevel=3,
                )

    def _require_room(self, backend: Backend, source: Source) -> int:
        state, parts = pursuit.memory_needed(source)
        remedy = "Fit a sample of the rows, and transform the rest."
        on_host = parts + (state if isinstance(backend, CpuBackend) else 0)
        require_memory(on_host, CpuBackend().hardware(), "RobustPCA", remedy)
        require_memory(state, backend.hardware(), "RobustPCA", remedy)
        return state + parts

    def _few_scores(self, source: Source) -> None:
        return None

    def _project(self, backend: Backend, data: Centred, scores: Any) -> None:
        variances = self.explained_variance_
        project_robustly(backend, data, self.components_, variances, self._cut, scores)
