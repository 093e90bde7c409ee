"""PCA gives the same answer from every container and type, and copies none of them whole."""

import signal
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info

from gpupca import PCA, progress
from gpupca.sources import base
from gpupca.sources.dense import DenseSource
from tests.containers import CONTAINERS, counts, needs_torch
from tests.optional import pd, pl
from tests.reference import assert_promise, assert_scores, cloud

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|DIA|matrix subclass)")

NARROW = [bool, "i1", "u1", "i2", "u2", "f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ">f4"]
WIDE = ["i4", "u4", "i8", "u8", ">i4"]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", 8000)


@pytest.mark.parametrize("shape", [(120, 14), (18, 80)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(backend, name, shape, small_chunks, tmp_path):
    X = counts(*shape)
    given = CONTAINERS[name](X, tmp_path)
    model = PCA(3, scale=True, backend=backend)
    scores = model.fit_transform(given)
    values = X.astype("f4") if name in ("torch csc", "torch bfloat16") else X
    assert_promise(model, values, scale=True)
    for result in (scores, model.transform(given)):
        assert type(result) is (needs_torch().Tensor if "torch" in name else np.ndarray)
        assert_scores(model, values, np.asarray(result.detach() if "torch" in name else result))


@pytest.mark.parametrize("solver", ["full", "randomized"])
@pytest.mark.parametrize("shape", [(120, 40), (42, 80)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", ["csr duplicates", "coo shuffled", "h5py chunks", "pandas mixed"])
def test_other_solvers_with_weights(backend, name, shape, solver, small_chunks, tmp_path):
    X, weights = counts(*shape), np.arange(shape[0]) % 4
    model = PCA(3, svd_solver=solver, backend=backend)
    model.fit(CONTAINERS[name](X, tmp_path), sample_weight=weights)
    assert_promise(model, X.repeat(weights, axis=0))


@pytest.mark.parametrize("dtype", NARROW + WIDE)
def test_types(backend, dtype):
    X = counts(3000, 40).astype(dtype)
    values = X.astype("f4" if dtype in NARROW else "f8")
    model = PCA(4, backend=backend).fit(X)
    assert model.components_.dtype == values.dtype
    assert_promise(model, values)
    assert_scores(model, values, model.transform(X))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
def test_integers_over_their_whole_range(backend, dtype):
    limits = np.iinfo(dtype)
    X = np.random.default_rng(0).choice(np.array([limits.min, 1, limits.max], dtype), (500, 6))
    assert_promise(PCA(backend=backend).fit(X), X)


@pytest.mark.parametrize("dtype", [bool, "i1", "u2", "i8", "f4"])
def test_sparse_types(backend, dtype):
    X = sparse.csr_array(counts(3000, 40).astype(dtype))
    model = PCA(4, backend=backend).fit(X)
    assert_promise(model, X)
    assert_scores(model, X.toarray(), model.transform(X))


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_a_sparse_column_far_from_zero(backend, solver):
    X = counts(600, 80)
    X[:, 0] += 1e9
    model = PCA(4, svd_solver=solver, backend=backend)
    scores = model.fit_transform(sparse.csr_array(X))
    assert_promise(model, X)
    assert_scores(model, X, scores)


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"a": [1, 2, 4], "depth": pd.array([1, None, 0], "Int8")}),
        pl.DataFrame({"a": [1, 2, 4], "depth": [True, None, False]}),
    ],
)
def test_nulls_are_refused_by_name(backend, X):
    with pytest.raises(ValueError, match=r"NaN.*'depth'|'depth'.*NaN"):
        PCA(backend=backend).fit(X)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_stored_infinity_is_refused(backend, layout):
    X = counts(60, 12)
    X[50, 9] = np.inf
    with pytest.raises(ValueError, match="column 9"):
        PCA(2, backend=backend).fit(sparse.csr_array(X).asformat(layout))


@pytest.mark.parametrize("labels", [["a", "b", "c", "d"], [900, 902, 904, 906], [0.5, 1, 2, 4]])
def test_reordered_columns_are_refused(labels):
    frame = pd.DataFrame(counts(60, 4), columns=labels)
    model = PCA(2).fit(frame)
    assert_scores(model, frame.to_numpy(), model.transform(frame))
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[labels[::-1]])


@pytest.mark.parametrize("given", ["pandas", "polars", "csr", "torch", "zarr"])
@pytest.mark.parametrize("library", [pd, pl])
def test_set_output(backend, library, given):
    X = counts(60, 12)
    model = PCA(2, backend=backend).set_output(transform=library.__name__)
    scores = model.fit_transform(CONTAINERS[given](X, None))
    assert isinstance(scores, library.DataFrame)
    assert list(scores.columns) == ["pca0", "pca1"]
    assert_scores(model, X, scores.to_numpy())


def test_pandas_output_keeps_the_index_and_the_names():
    frame = pd.DataFrame(counts(60, 4), np.arange(60)[::-1], list("abcd"))
    model = PCA(2).set_output(transform="pandas").fit(frame)
    assert model.transform(frame).index.equals(frame.index)
    assert model.feature_names_in_.tolist() == list("abcd")


def test_tensors_give_tensors(backend):
    torch = needs_torch()
    X = torch.tensor(counts(60, 12), requires_grad=True)
    model = PCA(backend=backend).fit(X, sample_weight=torch.ones(60, requires_grad=True))
    torch.testing.assert_close(model.inverse_transform(model.transform(X)), X.detach())
    assert model.score(X) == pytest.approx(model.score(X.detach().numpy()))


@pytest.mark.parametrize("name", ["memmap", "csc", "zarr"])
def test_scores_go_to_a_memmap(backend, name, small_chunks, tmp_path):
    X = counts(300, 14)
    given = CONTAINERS[name](X, tmp_path)
    model = PCA(3, backend=backend).fit(given)
    out = np.lib.format.open_memmap(tmp_path / "scores.npy", "w+", float, (300, 3))
    assert model.transform(given, out=out) is out
    out.flush()
    assert_scores(model, X, np.load(tmp_path / "scores.npy"))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda X: np.empty((60, 3)), r"shape \(60, 2\)"),
        (lambda X: np.empty((60, 2), int), "float"),
        (lambda X: np.broadcast_to(0.0, (60, 2)), "read-only"),
        (lambda X: X[:, :2], "overlaps"),
    ],
)
def test_a_bad_out_is_refused(make, words):
    X = counts(60, 12)
    with pytest.raises(ValueError, match=words):
        PCA(2).fit(X).transform(X, out=make(X))
    np.testing.assert_array_equal(X, counts(60, 12))


def test_weights_count_as_repeats(backend):
    X, weights = cloud(400, [5, 3, 2, 1]) + 1e6, np.random.default_rng(0).integers(0, 4, 400)
    model = PCA(3, scale=True, backend=backend).fit(X, sample_weight=pd.Series(weights))
    assert_promise(model, X.repeat(weights, axis=0), scale=True)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf, 0])
def test_bad_weights_are_refused(weight):
    with pytest.raises(ValueError, match="sample_weight"):
        PCA().fit(counts(60, 12), sample_weight=np.full(60, weight))


@pytest.mark.parametrize(
    ("setting", "terminal", "delay", "shown"),
    [
        (True, False, 100, True),
        (False, True, 0, False),
        ("auto", True, 0, True),
        ("auto", True, 100, False),
        ("auto", False, 0, False),
    ],
)
def test_progress(backend, setting, terminal, delay, shown, small_chunks, capsys, monkeypatch):
    monkeypatch.setattr(progress, "AUTO_DELAY_SECONDS", delay)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    PCA(2, backend=backend, progress=setting).fit(counts(300, 14).astype(">f8"))
    printed = capsys.readouterr()
    assert ("PCA.fit" in printed.err) == shown
    assert not printed.out


class Interrupting(DenseSource):
    """Presses Ctrl-C during the fifth read."""

    reads = 0

    def read(self, *where):
        self.reads += 1
        if self.reads == 5:
            signal.raise_signal(signal.SIGINT)
        return super().read(*where)


def test_ctrl_c_stops_the_pass_and_the_last_fit_stands(backend, small_chunks):
    X = counts(60, 12)
    model = PCA(2, backend=backend).fit(X)
    source, threads = Interrupting(counts(5000, 20).astype(">f8")), threadpool_info()
    # A test run started in the background inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(source)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert source.reads == 5
    assert threadpool_info()[: len(threads)] == threads
    assert_promise(model, X)
    assert_scores(model, X, model.transform(X))


def peak_bytes(X):
    model, out = PCA(3, scale=True, backend="cpu"), np.empty((X.shape[0], 3))
    tracemalloc.start()
    try:
        model.fit(X).transform(X, out=out)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "name",
    ["memmap", "byte-swapped", "torch bfloat16", "h5py", "pandas mixed", "csr", "csc", "coo"],
)
def test_memory_does_not_grow_with_the_rows(name, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", 2 << 20)
    monkeypatch.setattr("gpupca.backends.cpu.choices.HELD_BYTES", 8 << 20)
    X = np.tile(counts(1000, 32), (500, 1))
    few, many = (CONTAINERS[name](rows, tmp_path_factory.mktemp("X")) for rows in (X[:70_000], X))
    peak_bytes(few)  # loads the compiled kernels
    # A copy in even the narrowest type would add one byte for each extra cell.
    assert peak_bytes(many) - peak_bytes(few) < X[70_000:].size / 2
