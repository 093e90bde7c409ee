"""The cluster backend's passes against plain NumPy, for each way of chunking and viewing data."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from scipy import sparse

from gpupca import PCA, PCR, IncrementalPCA
from gpupca.backends.base import FLOAT64
from gpupca.backends.cluster import ClusterBackend
from gpupca.sources import as_source
from gpupca.sources.centred import Centred
from gpupca.sources.views import ColumnSubset, RowSubset
from tests.containers import counts
from tests.optional import da, dask
from tests.reference import assert_promise, cloud

RNG = np.random.default_rng(0)
ROWS, COLUMNS = np.array([0, 0, 3, 17, 18, 58, 59]), np.array([1, 2, 9])
SHUFFLED = RNG.integers(0, 60, 25)
VIEWS = {
    "whole": (lambda source: source, lambda X: X),
    "rows": (lambda source: RowSubset(source, ROWS), lambda X: X[ROWS]),
    "shuffled": (lambda source: RowSubset(source, SHUFFLED), lambda X: X[SHUFFLED]),
    "both": (
        lambda source: ColumnSubset(RowSubset(source, ROWS), COLUMNS),
        lambda X: X[ROWS][:, COLUMNS],
    ),
}


@pytest.fixture(autouse=True)
def a_task_for_each_chunk(monkeypatch):
    monkeypatch.setattr("gpupca.sources.dask.BAND_BYTES", (0, 0))
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(
    ("view", "chunks", "kind"),
    [
        ("whole", ((20, 0, 1, 39), 12), np.asarray),
        ("whole", (60, 5), sparse.csr_array),
        ("whole", (30, 7), np.asarray),
        ("rows", (20, 12), sparse.csr_array),
        ("rows", (60, 5), np.asarray),
        ("shuffled", (20, 12), np.asarray),
        ("both", (20, 12), np.asarray),
        ("both", (60, 5), np.asarray),
    ],
)
def test_every_pass(view, chunks, kind, backend):
    X, cluster = counts(60, 12), ClusterBackend(backend)
    source = VIEWS[view][0](as_source(da.from_array(kind(X), chunks, asarray=False)))
    X = VIEWS[view][1](X)
    (origin, offset, factor), roots = RNG.uniform(1, 2, (3, X.shape[1])), RNG.random(len(X))
    data, B = Centred(source, origin, offset, factor, roots), (X - origin - offset) * factor
    B *= roots[:, None]

    def check(got, want):
        np.testing.assert_allclose(got, want, atol=1e-9)

    check(cluster.column_sums(data), [roots @ B, (B * B).sum(axis=0)])
    check(cluster.observed_sums(data), [np.full(len(origin), roots @ roots), roots @ B])
    for side, M in ((data, B), (data.T, B.T)):
        left, right = (RNG.normal(size=(length, 2)) for length in M.shape)
        check(cluster.scatter(side, "float64").matrix, M.T @ M)
        check(cluster.transposed_product(side, left, implicit=True), M.T @ left)
        check(cluster.normal_product(side, right, implicit=True), M.T @ M @ right)
        out = np.empty(left.shape)
        assert cluster.project(side, right, out)
        check(out, M @ right)
        check(cluster.fold(side, lambda block, at, V=left: block.T @ V[at], FLOAT64), M.T @ left)
        assert cluster.map(side, lambda block, at, V=left: block[:, :2] + V[at], FLOAT64, out)
        check(out, M[:, :2] + left)


def test_parts_know_their_rows_and_results_come_in_waves(monkeypatch):
    monkeypatch.setattr("gpupca.backends.cluster.tasks.WAVE_BYTES", 200)
    X, cluster, out = counts(60, 12), ClusterBackend("cpu"), np.empty(60)
    source = as_source(da.from_array(X, (10, 12)))
    cluster.map_parts(source, lambda _, part, rows: part.read(slice(None))[:, 0] + rows.start, out)
    np.testing.assert_array_equal(out, X[:, 0] + np.arange(60) // 10 * 10)
    starts = cluster.fold_parts(source, lambda _, __, rows: [rows.start], lambda _, a, b: a + b)
    assert starts == [0, 10, 20, 30, 40, 50]
    assert cluster.on_part(source, 35, lambda _, __, rows: rows) == slice(30, 40)


def test_a_write_that_a_worker_would_lose_is_an_error():
    seen, source = np.zeros(60), as_source(da.from_array(counts(60, 12), (20, 12)))
    with pytest.raises(ValueError, match="read-only"):
        ClusterBackend("cpu").fold(Centred(source), lambda _, rows: seen[rows].fill(1), FLOAT64)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("model", [PCA(3), IncrementalPCA(3), PCA(3, svd_solver="arpack")])
def test_a_chunk_is_computed_once_a_pass(model, merged, monkeypatch):
    if merged:
        monkeypatch.setattr("gpupca.sources.dask.BAND_BYTES", (70_000, 70_000))
    X, computed = cloud(2100, np.geomspace(3, 0.3, 12)) + 100, Counter()

    def count(chunk, block_id=None):
        computed[block_id] += 1
        return chunk

    model.fit(da.from_array(X, (300, 12)).map_blocks(count, meta=X[:0]))
    assert_promise(model, X)
    assert list(computed.values()) == [model.plan_.passes] * 7
    assert model.plan_.passes == 1 or model.plan_.solver == "krylov"


def reshuffled(X, rows):
    lazy = da.from_array(X, (rows, -1), asarray=False)
    return lazy.map_blocks(lambda chunk: chunk[RNG.permutation(chunk.shape[0])], meta=X[:0])


@pytest.mark.parametrize("solver", ["auto", "full", "arpack"])
def test_tall_fits_do_not_depend_on_the_order_of_rows(solver):
    X = cloud(900, np.logspace(0, -7, 12))
    assert_promise(PCA(10, svd_solver=solver).fit(reshuffled(X, 300)), X)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["auto", "arpack"])
def test_wide_fits_name_the_cause_where_the_order_changes(solver, kind):
    X = kind(counts(60, 300))
    with pytest.raises(ValueError, match=r"another order.*X\.persist\(\)"):
        PCA(3, svd_solver=solver).fit(reshuffled(X, 20))
    assert_promise(PCA(3, svd_solver=solver).fit(reshuffled(X, 20).persist()), X)


def test_rows_that_cannot_be_matched_with_their_targets_are_refused():
    X = cloud(900, np.geomspace(3, 0.3, 12))
    with pytest.raises(ValueError, match="another order"):
        PCR(3).fit(reshuffled(X, 300), X[:, 0])


def test_chunks_of_another_size_than_declared_are_refused():
    X = da.from_array(counts(60, 12), (20, 12)).map_blocks(lambda chunk: chunk[1:], dtype=float)
    with pytest.raises(ValueError, match="should have 20 rows have 19"):
        PCA(3).fit(X)


def test_without_a_cluster_only_some_columns_are_gathered_at_once(monkeypatch):
    monkeypatch.setattr("gpupca.sources.dask.GATHERED_BYTES", 1 << 20)
    X = cloud(128, np.geomspace(3, 0.3, 12), 16_000)
    lazy = da.from_array(X, (4, -1), name=False).map_blocks(np.copy)
    data = Centred(as_source(lazy)).T
    with dask.config.set({"array.chunk-size": "512KiB"}):
        ClusterBackend("cpu").scatter(data, "float64")  # builds the graph, and loads kernels
    tracemalloc.start()
    gram = ClusterBackend("cpu").scatter(data, "float64").matrix
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(gram, X @ X.T, atol=1e-9)
    assert peak < X.nbytes / 2
