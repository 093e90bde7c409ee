"""Seeded hard inputs against a float64 SVD, to show that the error bounds let no miss through.

    python -m benchmarks.stress --count 5000

The inputs are small, and the reduced arithmetics are forced on them, since fewer rows average less
rounding out. Spectra are drawn across the range in which the bounds change their verdict.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np

import gpupca
from gpupca.backends.cpu import machine
from gpupca.linalg import conditioning, precision
from gpupca.linalg.mending import Mending

Rng = np.random.Generator


def _power(rng: Rng, low: float, high: float) -> float:
    return float(10 ** rng.uniform(low, high))


def _pick(rng: Rng, options: Any) -> Any:
    return list(options)[rng.integers(len(options))]


# Uncorrelated scores, n x d.
ROWS: dict[str, Callable[[Rng, int, int], np.ndarray]] = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "heavy tails": lambda rng, n, d: rng.normal(size=(n, d)) * rng.standard_t(2, (n, 1)),
    "signs": lambda rng, n, d: rng.choice([-1.0, 1.0], (n, d)),
    "rare events": lambda rng, n, d: (rng.random((n, d)) < 5 / n) * np.sqrt(n / 5),
    "repeated": lambda rng, n, d: np.resize(rng.normal(size=(_pick(rng, [d + 3, 256]), d)), (n, d)),
    "runs": lambda rng, n, d: rng.normal(size=(2 * d, d))[np.arange(n) * 2 * d // n],
    "growing": lambda rng, n, d: rng.normal(size=(n, d)) * np.logspace(-3, 0, n)[:, None],
    "drifting": lambda rng, n, d: rng.normal(size=(n, d)).cumsum(axis=0) / np.sqrt(n),
    "white": lambda rng, n, d: np.linalg.qr(rng.normal(size=(n, d)))[0] * np.sqrt(n),
}
# Standard deviations from 1 down to about `low`.
SPECTRA: dict[str, Callable[[Rng, int, float], np.ndarray]] = {
    "geometric": lambda rng, d, low: np.geomspace(1, low, d),
    "spikes": lambda rng, d, low: np.where(np.arange(d) < 3, 1, low * rng.uniform(1, 3, d)),
    "tied floor": lambda rng, d, low: np.where(np.arange(d) < d // 3, 1.0, low),
    "few small": lambda rng, d, low: np.r_[np.geomspace(1, 0.3, d - 2), 2 * low, low],
    "nulls": lambda rng, d, low: np.geomspace(1, low**0.5, d) * (np.arange(d, 0, -1) > 2),
    "near null": lambda rng, d, low: np.r_[np.geomspace(1, 0.05, d - 1), _power(rng, -7.5, -4)],
}


def _twin_outliers(rng: Rng, X: np.ndarray) -> np.ndarray:
    X[:2] += rng.normal(size=X.shape[1]) * X.std() * np.sqrt(len(X)) * _power(rng, -1, 1)
    return X


def _copies(rng: Rng, X: np.ndarray) -> np.ndarray:
    d = X.shape[1]
    return X[:, np.sort(rng.integers(0, _pick(rng, [3, d // 2, d]), d))]


def _huge_twins(rng: Rng, X: np.ndarray) -> np.ndarray:
    X[:, 1:3] += X[:, :1] * _power(rng, 0, 3)
    return X


def _on_grid(rng: Rng, X: np.ndarray) -> np.ndarray:
    levels = np.rint(X / np.abs(X).max() * 127)
    if rng.random() < 0.5:
        levels[rng.integers(len(X), size=3)] += _power(rng, -3, 4)  # which a sample would miss
    return (levels + 128) / _pick(rng, [1, 255])


COLUMNS: dict[str, Callable[[Rng, np.ndarray], np.ndarray]] = {
    "plain": lambda rng, X: X,
    "offset": lambda rng, X: X + _power(rng, -1, 3),
    "graded": lambda rng, X: X * 10 ** rng.uniform(-2, 2, X.shape[1]),
    "dead": lambda rng, X: X * np.where(np.arange(X.shape[1]) < 3, _power(rng, -30, -5), 1),
    "layer norm": lambda rng, X: (X - X.mean(1)[:, None]) / (X.std(1)[:, None] + 1e-9),
    "relu": lambda rng, X: np.maximum(X, 0),
    "signs": lambda rng, X: np.sign(X) * rng.uniform(1, 1.2, X.shape[1]),
    "twin outliers": _twin_outliers,
    "copies": _copies,
    "huge twins": _huge_twins,
    "grid": _on_grid,
    "bytes": lambda rng, X: np.rint(X / np.abs(X).max() * 127).astype(np.int8),
}


@dataclass(frozen=True)
class Case:
    name: str
    X: np.ndarray
    count: int | float | None
    scale: bool
    batches: int  # 0 for `PCA`

    @staticmethod
    def drawn(seed: int) -> "Case":
        rng = np.random.default_rng(seed)
        n, d = int(_power(rng, 3.3, 4.4)), int(_power(rng, 1, 1.9))
        rows, spectrum, columns = (_pick(rng, table) for table in (ROWS, SPECTRA, COLUMNS))
        axes = np.linalg.qr(rng.normal(size=(d, d)))[0]
        X = ROWS[rows](rng, n, d) * SPECTRA[spectrum](rng, d, _power(rng, -3, -0.3)) @ axes
        X = COLUMNS[columns](rng, X)
        X = X.astype(np.float32) if X.dtype == np.float64 else X
        count = _pick(rng, [None, None, 3, d // 2, d - 2, 0.9999])
        kind = _pick(rng, ["tall"] * 6 + ["wide", "stream"])
        X, batches = X.T if kind == "wide" else X, 6 * (kind == "stream")
        name = f"seed {seed}: {rows}, {spectrum}, {columns}, {kind} {X.shape}, k={count}"
        return Case(name, X, count, rng.random() < 0.15, batches)

    def fit(self, backend: str = "cpu") -> Any:
        options = {"scale": self.scale, "backend": backend}
        if self.batches:
            batches = np.array_split(self.X, self.batches)
            return gpupca.IncrementalPCA(self.count, **options).fit(batches)
        return gpupca.PCA(self.count, svd_solver="covariance_eigh", **options).fit(self.X)

    def excess(self, model: Any) -> float:
        """The largest error of a variance, a residual or an angle, over its tolerance."""
        B = self.X - self.X[0].astype(np.float64)
        B -= B.mean(axis=0)
        if self.scale:
            B /= np.where(B.any(axis=0), B.std(axis=0, ddof=1), 1)
        B /= np.sqrt(len(B) - 1)
        axes, found = model.components_.astype(np.float64), model.explained_variance_
        true = np.linalg.svdvals(B if len(B) > B.shape[1] else B.T)[: len(axes)] ** 2
        residuals = np.linalg.norm(axes @ B.T @ B - found[:, None] * axes, axis=1)
        return max(
            (np.abs(found - true) / (1e-4 * true + 1e-14 * true[0] + 1e-300)).max(),
            (residuals / (1e-3 * true + 1e-5 * true[0] + 1e-300)).max(),
            np.abs(axes @ axes.T - np.eye(len(axes))).max() / 1e-5,
        )


@contextmanager
def reduced_on_small_inputs() -> Iterator[None]:
    """Take the paths of large inputs, and mend even where a redo would be cheaper."""
    with (
        patch.object(precision, "NEGLIGIBLE_WORK", 0),
        patch.object(machine, "COMPILED_CELLS", 0),
        patch.object(conditioning, "NARROWEST", 41),
        patch.object(Mending, "seconds", 0.0),
    ):
        machine._describe.cache_clear()
        yield
    machine._describe.cache_clear()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backend", default="cpu")
    arguments = parser.parse_args()
    by_path = defaultdict(list)
    with reduced_on_small_inputs():
        for seed in range(arguments.first, arguments.first + arguments.count):
            case = Case.drawn(seed)
            model = case.fit(arguments.backend)
            excess = case.excess(model)
            by_path[re.sub(r" \d+", "", model.plan_.arithmetic)].append(excess)
            if not excess <= 1:
                print(f"MISS by {excess:.2f}x, {case.name}: {model.plan_.arithmetic}", flush=True)
    print("| what ran | inputs | worst error over its tolerance |\n|---|---|---|")
    for path, excesses in sorted(by_path.items()):
        print(f"| {path} | {len(excesses)} | {max(excesses):.2f} |")
    return int(not all(excess <= 1 for excesses in by_path.values() for excess in excesses))


if __name__ == "__main__":
    sys.exit(main())
