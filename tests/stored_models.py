"""One small fitted model of each kind. Run as a module, it writes the current format's fixtures."""

import pickle
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.model_selection import KFold

import gpupca
from gpupca.storage.archive import FORMAT_VERSION
from tests.optional import pd
from tests.reference import cloud

FOLDER = Path(__file__).parent / "models"
ROWS = cloud(60, [5, 3, 2, 0.5, 0.3]) + 10
TARGET = ROWS[:, 0] - 2 * ROWS[:, 3]
FRAME = pd.DataFrame(ROWS, columns=list("abcdé"))
STEEP = cloud(60, [1, 1e-2, 1e-4, 1e-5, 1e-6]).astype(np.float32)

# name: (an unfitted model, its data, the method whose result shows that it is whole)
CASES = {
    "pca": (gpupca.PCA(3, scale=True), FRAME, "score_samples"),
    "pca_whitened": (gpupca.PCA(4, whiten=True), STEEP, "transform"),
    "incremental": (gpupca.IncrementalPCA(2), ROWS, "transform"),
    "kernel": (gpupca.KernelPCA(3, kernel="rbf", fit_inverse_transform=True), ROWS, "transform"),
    "kernel_sparse": (
        gpupca.KernelPCA(2, kernel="poly"),
        scipy.sparse.csr_array(ROWS),
        "transform",
    ),
    "nystroem": (gpupca.KernelPCA(2, kernel="rbf", n_landmarks=20), ROWS, "transform"),
    "sparse": (gpupca.SparsePCA(2, n_nonzero=2), ROWS, "transform"),
    "robust": (gpupca.RobustPCA(), ROWS, "transform"),
    "trimmed": (gpupca.TrimmedPCA(2), ROWS, "transform"),
    "probabilistic": (gpupca.ProbabilisticPCA(2), np.where(ROWS > 14, np.nan, ROWS), "impute"),
    "batched": (
        gpupca.BatchedPCA(2, scale=True, whiten=True),
        STEEP.reshape(4, 15, 5),
        "transform",
    ),
    "rotated": (gpupca.RotatedPCA(3, "promax", scale=True), FRAME, "transform"),
    "pcr": (gpupca.PCR(3), ROWS, "predict"),
    "pcrcv": (gpupca.PCRCV(4, cv=KFold(3)), ROWS, "predict"),
    "pruner": (gpupca.CorrelationPruner(0.6), ROWS, "transform"),
    "truncated_svd": (gpupca.TruncatedSVD(2), ROWS, "transform"),
    "monitor": (gpupca.Monitor(gpupca.PCA(2)), ROWS, "contributions"),
}

if __name__ == "__main__":
    folder = FOLDER / f"version{FORMAT_VERSION}"
    folder.mkdir()  # a released version's files are never rewritten
    record = {}
    for name, (model, data, method) in CASES.items():
        gpupca.save(model.fit(data, TARGET), folder / f"{name}.npz")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        record[f"{name} input"] = data.toarray() if scipy.sparse.issparse(data) else data
        record[f"{name} output"] = getattr(model, method)(data)
    np.savez_compressed(folder / "expected.npz", **record)
