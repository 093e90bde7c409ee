"""PCA on handwritten digits, with plots, and on a matrix large enough for the tuned path."""

import time
from pathlib import Path

import numpy as np
import sklearn.decomposition
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from gpupca import PCA, plot

X, digit = load_digits(return_X_y=True)
pca = PCA(n_components=0.8).fit(X)
print(f"Digits, {len(X):,} x {X.shape[1]}: {pca.n_components_} components hold 80% of the variance")
print(pca.plan_, pca.summary(), sep="\n\n")

folder = Path("demo-output")
folder.mkdir(exist_ok=True)
scree, scores = Figure(layout="constrained"), Figure(layout="constrained")
plot.scree(pca, ax=scree.subplots())
plot.scores(pca, X, color=digit, ax=scores.subplots())
scree.savefig(folder / "scree.png", dpi=150)
scores.savefig(folder / "scores.png", dpi=150)
print(f"\nWrote {folder / 'scree.png'} and {folder / 'scores.png'}")

rows, columns, k = 500_000, 128, 16
rng = np.random.default_rng(0)
axes = np.linalg.qr(rng.standard_normal((columns, columns)))[0] / np.arange(1, columns + 1) ** 0.5
X = rng.standard_normal((rows, columns), np.float32) @ axes.T.astype(np.float32) + 1
exact = np.linalg.eigvalsh(np.cov(X.T))[::-1][:k]

print(f"\nRandom float32, {rows:,} x {columns}, {k} components; the first fit may compile kernels")
pca = PCA(k)
for name, model in [("gpupca", pca), ("scikit-learn", sklearn.decomposition.PCA(k))]:
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        model.fit(X)
        seconds.append(time.perf_counter() - start)
    error = np.abs(model.explained_variance_ / exact - 1).max()
    print(f"{name:>12}: {1e3 * min(seconds):4.0f} ms, variances within {error:.0e} of float64")
print(pca.plan_)
