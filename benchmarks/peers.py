"""Other libraries' PCA, each behind the part of scikit-learn's interface that it can serve."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
import sklearn.decomposition
from threadpoolctl import threadpool_info

from benchmarks.data import host


def share_blas_kernels() -> None:
    """An older OpenBLAS that does not know this processor falls back to very slow kernels.

    This tells any that is loaded later, here or in a child process, to use those of NumPy's.
    """
    for library in threadpool_info():
        if library["internal_api"] == "openblas" and "numpy" in library["filepath"]:
            os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])


class Faiss:
    """faiss's PCAMatrix on all rows. By default it would take a sample."""

    def __init__(self, n_components: int) -> None:
        share_blas_kernels()
        import faiss

        self.faiss, self.count = faiss, n_components

    def fit(self, X: Any) -> "Faiss":
        X = np.ascontiguousarray(X, np.float32)
        self.matrix = self.faiss.PCAMatrix(X.shape[1], self.count)
        self.matrix.max_points_per_d = 1 << 30
        self.matrix.train(X)
        as_array = self.faiss.vector_to_array
        self.explained_variance_ = as_array(self.matrix.eigenvalues)[: self.count] / (len(X) - 1)
        self.components_ = as_array(self.matrix.A).reshape(self.count, -1)
        self.mean_ = as_array(self.matrix.mean)
        return self

    def transform(self, X: Any) -> np.ndarray:
        return self.matrix.apply(np.ascontiguousarray(X, np.float32))

    def fit_transform(self, X: Any) -> np.ndarray:
        return self.fit(X).transform(X)


class Scanpy:
    """Reads a backed matrix into memory, as `scanpy.pp.pca` needs, and gives the scores too."""

    def __init__(self, n_components: int) -> None:
        import scanpy

        self.scanpy, self.count = scanpy, n_components

    def fit_transform(self, X: Any) -> np.ndarray:
        cells = self.scanpy.AnnData(X.to_memory())
        self.scanpy.pp.pca(cells, self.count, svd_solver="covariance_eigh")
        self.explained_variance_ = cells.uns["pca"]["variance"]
        self.components_ = cells.varm["PCs"].T
        return cells.obsm["X_pca"]


class Concatenated:
    """scikit-learn, after the shards have been read into one array."""

    def __init__(self, n_components: int) -> None:
        self.model = sklearn.decomposition.PCA(n_components, random_state=0)

    def fit(self, shards: Any) -> "Concatenated":
        self.model.fit(np.concatenate(shards))
        self.explained_variance_ = self.model.explained_variance_
        self.components_ = self.model.components_
        return self


def intelex(n_components: Any) -> Any:
    # Importing the class leaves scikit-learn as it is; patch_sklearn() would replace that peer.
    from sklearnex.decomposition import PCA

    return PCA(n_components)


def cuda_tensor(X: Any) -> Any:
    """A CuPy array as a tensor without a copy; a host array is uploaded, in the timed call."""
    import torch

    if not torch.cuda.is_available():
        raise ModuleNotFoundError("torch built for CUDA is not installed", name="torch")
    return torch.as_tensor(X, device="cuda")


class ScikitLearnOnTorch:
    """scikit-learn's array API support on CUDA tensors."""

    def __init__(self, n_components: Any, solver: str) -> None:
        import torch  # noqa: F401  (an absent peer must show before the timing)

        # scikit-learn insists on this. Set at start-up it would also slow the CPU peers' SciPy.
        os.environ["SCIPY_ARRAY_API"] = "1"
        self.model = sklearn.decomposition.PCA(
            n_components, svd_solver=solver, power_iteration_normalizer="QR", random_state=0
        )

    def _call(self, method: str, X: Any) -> Any:
        with sklearn.config_context(array_api_dispatch=True):
            return getattr(self.model, method)(cuda_tensor(X))

    def fit(self, X: Any) -> "ScikitLearnOnTorch":
        self._call("fit", X)
        self.explained_variance_ = self.model.explained_variance_
        self.components_, self.mean_ = self.model.components_, self.model.mean_
        return self

    def transform(self, X: Any) -> Any:
        return self._call("transform", X)

    def fit_transform(self, X: Any) -> Any:
        return self._call("fit_transform", X)


class TorchLowRank:
    """torch.pca_lowrank, with enough power iterations for variances within 1e-4."""

    ITERATIONS = 8  # with twice the components, on eigenvalues 1/i

    def __init__(self, n_components: int) -> None:
        import torch

        self.torch, self.count = torch, n_components

    def fit(self, X: Any) -> "TorchLowRank":
        width = min(2 * self.count, *X.shape)
        _, values, vectors = self.torch.pca_lowrank(cuda_tensor(X), width, niter=self.ITERATIONS)
        self.explained_variance_ = values[: self.count] ** 2 / (len(X) - 1)
        self.components_ = vectors[:, : self.count].T
        return self


class CumlAlgorithm:
    """The steps of cuML's dense fit in CuPy: centre in place, GEMM, full syevd, un-centre."""

    in_place = True  # that rounds the input, so it is given a copy of its own

    def __init__(self, n_components: int) -> None:
        import cupy

        self.xp, self.count = cupy, n_components

    def fit(self, X: Any) -> "CumlAlgorithm":
        X = self.xp.asarray(X)
        mean = self.xp.ones(len(X), X.dtype) @ X / len(X)
        if not np.isfinite(host(mean)).all():
            raise ValueError("The input holds NaN or infinity.")
        X -= mean
        scatter = X.T @ X
        X += mean
        return self._solve(scatter, len(X))

    def _solve(self, scatter: Any, rows: int) -> Any:
        values, vectors = self.xp.linalg.eigh(scatter, UPLO="U")
        self.explained_variance_ = values[::-1][: self.count] / (rows - 1)
        self.components_ = vectors[:, ::-1][:, : self.count].T
        return self


class AtomicScatter(CumlAlgorithm):
    """cuML's algorithm for CSR: one atomic add for each pair of values in a row."""

    KERNEL = """
    extern "C" __global__ void add_pairs(const int* starts, const int* columns,
                                         const float* values, int width, float* scatter) {
      int stop = starts[blockIdx.x + 1];
      for (int i = starts[blockIdx.x]; i < stop; i++)
        for (int j = i + threadIdx.x; j < stop; j += blockDim.x)
          atomicAdd(scatter + (long long)columns[i] * width + columns[j], values[i] * values[j]);
    }"""

    def fit(self, X: Any) -> "AtomicScatter":
        rows, width = X.shape
        scatter = self.xp.zeros((width, width), np.float32)
        add_pairs = self.xp.RawKernel(self.KERNEL, "add_pairs")
        add_pairs((rows,), (128,), (X.indptr, X.indices, X.data, np.int32(width), scatter))
        sums = X.T @ self.xp.ones(rows, np.float32)
        return self._solve(scatter - self.xp.outer(sums, sums / rows), rows)


# Each takes n_components and returns an unfitted model.
PEERS: dict[str, Callable[[Any], Any]] = {
    "scikit-learn": lambda k: sklearn.decomposition.PCA(k, random_state=0),
    "faiss": Faiss,
    "intelex": intelex,
    "scanpy": Scanpy,
    "concatenate and scikit-learn": Concatenated,
    "scikit-learn on torch": lambda k: ScikitLearnOnTorch(k, "covariance_eigh"),
    "scikit-learn on torch, randomized": lambda k: ScikitLearnOnTorch(k, "randomized"),
    "torch.pca_lowrank": TorchLowRank,
    "cuML's algorithm": CumlAlgorithm,
    "cuML's sparse algorithm": AtomicScatter,
}
