"""Held-out errors of principal component regression, from one decomposition a fold.

Where folds are unions of a few groups of rows, as with k folds, each group's moments are taken
once and a fold merges its groups. Any other fold is decomposed and scored from its own rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import chain, compress, islice

import numpy as np

from gpupca.backends.base import FLOAT64, Backend, Hardware
from gpupca.linalg.plan import Plan
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.direct import REFINE_BELOW
from gpupca.pca.streaming.solve import solve_moments
from gpupca.progress import Stage
from gpupca.sources.base import Source
from gpupca.variants.pcr.fit import Fit, fit_rows, fit_seconds
from gpupca.variants.pcr.moments import JointMoments
from gpupca.variants.pcr.regression import Path, Samples, path_errors, regress

MOST_GROUPS = 64

# The indices of the training rows and of the test rows.
Split = tuple[np.ndarray, np.ndarray]


def validation_seconds(most: int, source: Source, hardware: Hardware) -> float:
    return 2 * fit_seconds(most, source, hardware)


class _ByRows:
    def __init__(self, backend: Backend, samples: Samples, scale: bool | str) -> None:
        self.backend, self.samples, self.scale = backend, samples, scale
        self.passes = 0

    def errors(self, train: np.ndarray, test: np.ndarray, most: int) -> np.ndarray:
        fit = fit_rows(self.backend, self.samples.subset(train), min(most, len(train)), self.scale)
        self.passes += fit.plan.passes
        return path_errors(self.backend, self.samples.subset(test), fit.path)

    def fit_all(self, count: int) -> Fit:
        found, path, plan = fit_rows(self.backend, self.samples, count, self.scale)
        reason = f"{plan.reason}; each fold is fitted from its rows"
        return Fit(found, path, replace(plan, passes=plan.passes + self.passes, reason=reason))


class _ByGroups:
    def __init__(self, backend: Backend, samples: Samples, labels: np.ndarray, scale: bool) -> None:
        self.backend, self.samples, self.labels, self.scale = backend, samples, labels, scale
        self.groups = [
            JointMoments.of(backend, samples.subset(np.flatnonzero(labels == label)))
            for label in range(labels.max() + 1)
        ]

    def errors(self, train: np.ndarray, test: np.ndarray, most: int) -> np.ndarray:
        _, path = self._fit(self._merged(train), most)
        errors = self._merged(test).errors(self.backend, path)
        if errors is None:
            return path_errors(self.backend, self.samples.subset(test), path)
        return errors

    def fit_all(self, count: int) -> Fit:
        moments = reduce(JointMoments.merge, self.groups)
        found, path = self._fit(moments, count)
        # The moments' slopes take the scores to be uncorrelated, which rounding may not leave them.
        exact = found.dtype == FLOAT64 and found.variances[-1] > REFINE_BELOW * found.variances[0]
        size = 8 * len(self.groups) * len(found.mean) ** 2
        reason = f"the folds merge the moments of {len(self.groups)} groups of rows"
        arithmetic = moments.features.arithmetic
        plan = Plan(self.backend.name, "moments", arithmetic, 3 - bool(exact), size, reason)
        return Fit(found, path if exact else regress(self.backend, self.samples, found), plan)

    def _merged(self, rows: np.ndarray) -> JointMoments:
        present = np.zeros(len(self.groups), bool)
        present[self.labels[rows]] = True
        return reduce(JointMoments.merge, compress(self.groups, present))

    def _fit(self, moments: JointMoments, most: int) -> tuple[Decomposition, Path]:
        count = min(most, moments.features.count)
        found = solve_moments(self.backend, moments.features, count, scale=self.scale)
        return found, moments.path(self.samples.source, found)


def cross_validate(
    backend: Backend,
    samples: Samples,
    splits: Iterable[Split],
    most: int,
    scale: bool | str,
) -> tuple[np.ndarray, Fit]:
    """The errors, by count (1 to `most`) and fold, and the fit to all rows with the best count.

    A fold with too few rows for some counts repeats its last error for them.
    """
    checked = _checked(splits, samples)
    first = list(islice(checked, MOST_GROUPS + 1))
    if not first:
        raise ValueError("cv gave no splits. A generator can be read only once: pass a list.")
    labels = None if scale == "robust" else _group_labels(backend, samples, first, most)
    # Merged target means keep their digits only near zero.
    origin = samples.target_mean()
    samples = replace(samples, targets=samples.targets - origin)
    with backend.dense_work(samples.source.shape[1]):
        folds = (
            _ByRows(backend, samples, scale)
            if labels is None
            else _ByGroups(backend, samples, labels, bool(scale))
        )
        columns, stage = [], Stage("folds")
        for train, test in chain(first, checked):
            by_count = folds.errors(train, test, most)
            columns.append(by_count[np.minimum(np.arange(most), len(by_count) - 1)])
            stage.reach(len(columns))
        errors = np.column_stack(columns)
        found, path, plan = folds.fit_all(int(errors.mean(axis=1).argmin()) + 1)
    return errors, Fit(found, replace(path, target_mean=origin + path.target_mean), plan)


def _checked(splits: Iterable[Split], samples: Samples) -> Iterator[Split]:
    everyone, weights = np.arange(len(samples.targets)), samples.weights
    for fold, split in enumerate(splits):
        train, test = everyone[split[0]], everyone[split[1]]
        sizes = [len(rows) if weights is None else weights[rows].sum() for rows in (train, test)]
        if len(train) < 2 or sizes[0] <= 1 or sizes[1] == 0:
            raise ValueError(
                f"Fold {fold} has {sizes[0]:g} sample(s) to train on and {sizes[1]:g} to test on, "
                "counting weights, but needs more than 1 and more than 0. Use fewer folds, or "
                "more rows or larger weights."
            )
        yield train, test


def _group_labels(
    backend: Backend, samples: Samples, splits: list[Split], most: int
) -> np.ndarray | None:
    """One label for the rows that have the same part in every fold, or None if too costly."""
    n, d = samples.source.shape
    # With few components of many columns, Krylov steps cost less than scatters.
    if len(splits) > MOST_GROUPS or n < 2 * d or d > len(splits) * (12 * most + 400):
        return None
    limit = min(MOST_GROUPS, backend.hardware().free_bytes // (32 * d * d) - 2)
    labels = np.zeros(n, np.int64)
    for train, test in splits:
        roles = np.zeros(n, np.int8)
        roles[train] = 2
        roles[test] += 1
        if roles.sum() < 2 * len(train) + len(test):  # some row is listed twice
            return None
        labels = 4 * labels + roles
        labels = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        if labels.max() >= limit:
            return None
    return labels
