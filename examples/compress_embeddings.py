"""Compress embeddings from one .npy file into another, without loading either into memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.lib.format import open_memmap

import gpupca

ROWS, WIDTH, KEPT = 50_000, 384, 64


def write_embeddings(path: Path) -> None:
    """Stands in for a model's output: float16 vectors whose variance falls off by axis."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH)))[0] / np.arange(1, WIDTH + 1)
    file = open_memmap(path, "w+", np.float16, (ROWS, WIDTH))
    for start in range(0, ROWS, 10_000):
        file[start : start + 10_000] = rng.standard_normal((10_000, WIDTH)) @ axes.T
    file.flush()


def nearest(vectors: np.ndarray, query: np.ndarray) -> set[int]:
    return set(np.argsort(np.linalg.norm(vectors - query, axis=1))[:10])


with TemporaryDirectory(ignore_cleanup_errors=True) as name:
    folder = Path(name)
    write_embeddings(folder / "embeddings.npy")
    embeddings = np.load(folder / "embeddings.npy", mmap_mode="r")

    pca = gpupca.PCA(KEPT).fit(embeddings)
    compressed = open_memmap(folder / "compressed.npy", "w+", np.float32, (ROWS, KEPT))
    pca.transform(embeddings, out=compressed)
    compressed.flush()
    gpupca.save(pca, folder / "model.npz")
    print(pca.plan_)
    print(f"{embeddings.nbytes / 1e6:.0f} MB become {compressed.nbytes / 1e6:.0f} MB")
    print(f"Variance kept: {pca.explained_variance_ratio_.sum():.3f}")

    # At search time, the stored model brings each query into the same space.
    queries, corpus = embeddings[-20:], embeddings[:5000].astype(np.float32)
    short_queries = gpupca.load(folder / "model.npz").transform(queries)
    shared = [
        len(nearest(corpus, query) & nearest(compressed[:5000], short))
        for query, short in zip(queries, short_queries, strict=True)
    ]
    print(f"Recall of the 10 nearest neighbours: {np.mean(shared) / 10:.2f}")
