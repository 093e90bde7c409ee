"""PCA of data in which scattered cells are corrupt."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.estimators.linear import LinearProjection
from gpupca.estimators.parameters import check_enough_rows, check_number, seed_from
from gpupca.linalg.row_job import RowJob
from gpupca.pca.rows import Scores
from gpupca.sources.base import Source
from gpupca.variants.robust.fit import Pursuit, lost_lines
from gpupca.variants.robust.plan import pursuit_seconds
from gpupca.variants.robust.scores import RobustScores
from gpupca.variants.robust.sound_cells import CUT_STDS


class RobustPCA(LinearProjection):
    """Split X into a low-rank part, sparse corruption of any size, and small dense noise.

    The rank is found, not given. `transform` ignores the corrupt cells of new rows. `score` and
    `to_sklearn` take every cell at face value.

    Parameters
    ----------
    alpha : float, default=None
        The weight of the corruption's L1 norm against the nuclear norm. Larger values call fewer
        cells corrupt. None means ``1 / sqrt(max(X.shape))``, and lets the fit try other starts.
    noise : float, default=None
        The standard deviation of the dense noise, in scaled units, or None to estimate it. More
        noise means a lower rank. 0 gives plain principal component pursuit.
    center : bool, default=True
        Whether the low-rank part has a mean of its own, which does not count towards the rank.
    scale : bool, default=False
        Whether to divide each column by its interquartile range, or by its standard deviation
        where that is zero. A quartile 10 times further from the median than the other counts as
        corrupt, and mirrors the other.
    tol : float, default=1e-7
        The precision wanted on data without noise, relative to the low-rank part.
    max_iter : int, default=500
        The limit on steps. Reaching it gives a ``ConvergenceWarning``.
    backend : {"auto", "cpu", "cuda"}, default="auto"
        Where to compute. "auto" uses a GPU for data that lies on one, or where that is quicker.
    progress : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows one after two seconds.
    random_state : int, RandomState or Generator, default=None
        Seeds the starting subspace and the cells that measure the noise. None is a fixed seed.

    Attributes
    ----------
    low_rank_ : ndarray of shape (n_samples, n_features_in_)
        The clean matrix, mean included, in X's units.
    sparse_ : ndarray of shape (n_samples, n_features_in_)
        The corruption, exactly 0 in sound cells. ``X - low_rank_ - sparse_`` is the noise.
    n_components_ : int
        The rank found, which may be 0.
    components_ : ndarray of shape (n_components_, n_features_in_)
        The principal axes of `low_rank_`. The other attributes of `PCA` describe it too.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance of `low_rank_` along each axis.
    noise_variance_ : float
        The variance of the dense noise, in scaled units.
    n_iter_ : int
        The steps taken.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those features, if X had column names that are all strings.
    plan_ : Plan
        The backend, solver and passes that the fit took, and why.

    See Also
    --------
    TrimmedPCA : For data in which whole rows are wrong.
    ProbabilisticPCA : For data in which the wrong cells are known, and set to NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from gpupca import RobustPCA
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 50))
    >>> X[3, 7] += 100
    >>> model = RobustPCA().fit(X)
    >>> model.n_components_, np.argwhere(model.sparse_).tolist()
    (2, [[3, 7]])
    """

    _shapes: ClassVar = {"low_rank_": "nd", "sparse_": "nd"}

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
        """Split the rows of X into `low_rank_`, `sparse_` and noise.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, in any container that `PCA` takes.
        y : None, default=None
            Ignored.

        Returns
        -------
        RobustPCA
            This estimator, fitted.

        Examples
        --------
        >>> import numpy as np
        >>> from gpupca import RobustPCA
        >>> X = np.full((20, 10), 5.0)
        >>> X[2, 3] = -999
        >>> RobustPCA().fit(X).low_rank_[2, 2:5].round(3)
        array([5., 5., 5.])
        """
        check_number("alpha", self.alpha, 1e-12, optional=True)
        check_number("noise", self.noise, 0, optional=True)
        check_number("tol", self.tol, 1e-14)
        check_number("max_iter", self.max_iter, 1, whole=True)
        self._check_flags("center", "scale")
        pursuit = Pursuit(
            penalty=None if self.alpha is None else float(self.alpha),
            noise=None if self.noise is None else float(self.noise),
            center=bool(self.center),
            scale=bool(self.scale),
            tol=float(self.tol),
            max_steps=self.max_iter,
            seed=seed_from(self.random_state),
        )
        with self._fitting(X) as source:
            check_enough_rows(source.shape[0])
            found = self._run(source, pursuit_seconds, partial(pursuit.fit, source))
            self._adopt(found.decomposition)
            self.low_rank_, self.sparse_, self.plan_ = found.low_rank, found.sparse, found.plan
            self.noise_variance_, self._cut, self.n_iter_ = found.noise**2, found.cut, found.steps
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
        rows, columns = lost_lines(self.sparse_, self.n_components_, bool(self.center))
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

    def _complete_rebuilt(self, assigned: set[str]) -> None:
        if not {"explained_variance_", "noise_variance_"} <= vars(self).keys():
            raise ValueError(
                "RobustPCA tells corrupt cells from noise by explained_variance_ and "
                "noise_variance_. Assign both, or keep the model with gpupca.save."
            )
        super()._complete_rebuilt(assigned)
        if assigned & {"explained_variance_", "noise_variance_"}:
            least = self.tol * np.sqrt(self.explained_variance_.sum() * self.n_features_in_)
            self._cut = float(max(CUT_STDS * np.sqrt(self.noise_variance_), least))

    def _scores(self, dtype: np.dtype) -> Scores:
        raise TypeError(
            "RobustPCA's transform is not linear, as it ignores corrupt cells. For a linear map "
            "with the same components, export PCA(model.n_components_).fit(model.low_rank_)."
        )

    def _scores_job(self, source: Source) -> RowJob:
        model = self._standardiser(), self.components_, self.explained_variance_, self._cut
        return RobustScores(*model).job(self._result_dtype(source))
