"""On worker processes, every estimator's rows stay where they are."""

import pickle

import numpy as np
import pytest

import gpupca
from tests.local_cluster import local_client
from tests.optional import da
from tests.reference import cloud

N, D = 24_000, 40


def block(index):
    return cloud(N // 4, np.geomspace(3, 0.3, D), seed=int(index[0])) + 5


X = np.concatenate([block([index]) for index in range(4)])
Y = X @ np.arange(D)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_client(tmp_path_factory.mktemp("workers")) as client:
        yield client


@pytest.fixture
def received(client, monkeypatch):
    """Every result that comes to the client, pickled."""
    monkeypatch.setattr("gpupca.sources.dask.BAND_BYTES", (0, 0))
    # Monitor's drift test keeps the coordinates of a sample, whose size does not grow with X.
    monkeypatch.setattr("gpupca.variants.monitor.drift.TESTED_ROWS", 100)
    results, gather = [], client.gather

    def recording(*arguments, **options):
        results.append(pickle.dumps(result := gather(*arguments, **options)))
        return result

    monkeypatch.setattr(client, "gather", recording)
    return results


def monitor(rows):
    found = gpupca.Monitor(gpupca.PCA(3)).fit(rows).statistics(rows)
    return found.t2, found.spe


# Each gives something to compare, and says how many numbers a row one result may hold.
CALLS = {
    "pca": (lambda rows: gpupca.PCA(3).fit(rows).components_, 0),
    "krylov": (lambda rows: gpupca.PCA(3, svd_solver="arpack").fit(rows).explained_variance_, 0),
    "missing": (lambda rows: gpupca.PCA(3, missing="mean").fit(rows).components_, 0),
    "robust scaling": (lambda rows: gpupca.PCA(3, scale="robust").fit(rows).scale_, 0),
    "incremental": (lambda rows: gpupca.IncrementalPCA(3).fit(rows).components_, 0),
    "forgetting": (
        lambda rows: gpupca.IncrementalPCA(3, forget=0.01).fit(rows).components_,
        0,
    ),
    "pcr": (lambda rows: gpupca.PCR(3).fit(rows, Y).coef_, 0),
    "pcrcv": (lambda rows: gpupca.PCRCV(4).fit(rows, Y).coef_, 0),
    "probabilistic": (lambda rows: gpupca.ProbabilisticPCA(2).fit(rows).explained_variance_, 0),
    "sparse": (lambda rows: gpupca.SparsePCA(2, n_nonzero=5).fit(rows).components_, 0),
    "nystroem": (
        lambda rows: gpupca.KernelPCA(2, kernel="rbf", n_landmarks=50).fit(rows).eigenvalues_,
        2,
    ),
    "pruner": (lambda rows: gpupca.CorrelationPruner(0.3).fit(rows).get_support(), 0),
    "monitor": (monitor, 5),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_rows_reach_the_client(name, received):
    call, width = CALLS[name]
    chunks = (N // 4,) * 4, (D,)
    made_on_workers = da.arange(4, chunks=1).map_blocks(
        block, new_axis=1, chunks=chunks, meta=X[:0]
    )
    got = np.asarray(call(made_on_workers))
    np.testing.assert_allclose(got, call(X), rtol=1e-6, atol=1e-8)
    assert received
    # Under a tenth of one chunk, but for the results by row that the model keeps.
    assert max(map(len, received)) < X.nbytes / 40 + 8 * N * width
    leaked = [row for row in X[:: N // 96] if any(row.tobytes() in one for one in received)]
    assert len(leaked) <= (name == "nystroem")  # its landmarks are rows, and part of the model
