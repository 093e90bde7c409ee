"""A few fits that take the compiled paths, against float64. Give the processor that is expected."""

import platform
import sys

import numpy as np
import scipy.sparse

import gpupca

assert platform.machine() == sys.argv[1], platform.machine()
rng = np.random.default_rng(0)
dense = rng.standard_normal((70_000, 64), np.float32) * np.geomspace(9, 1, 64, dtype="f") + 100
inputs = {
    "float32": dense,
    "uint8": dense.astype(np.uint8),
    "wide": dense[:, :4].reshape(40, -1),
    "sparse": scipy.sparse.csr_array(np.where(dense > 108, dense, 0)),
}
for name, X in inputs.items():
    model = gpupca.PCA(3)
    scores = model.fit_transform(X)
    values = (X.toarray() if name == "sparse" else X).astype(np.float64)
    values -= values.mean(axis=0)
    product = values @ values.T if name == "wide" else values.T @ values
    want = np.linalg.eigvalsh(product)[::-1][:3] / (len(values) - 1)
    np.testing.assert_allclose(model.explained_variance_, want, rtol=1e-4)
    np.testing.assert_allclose(scores, values @ model.components_.T, atol=1e-2)
    print(f"{name}: {model.plan_}", flush=True)
