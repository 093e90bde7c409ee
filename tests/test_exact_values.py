"""Values that would not survive becoming floats are refused, from every container."""

from decimal import Decimal

import numpy as np
import pytest
from scipy import sparse

from gpupca import PCA
from tests.containers import Reader, hdf5, needs_torch
from tests.optional import da, dd, pd, pl, pyarrow

STAMP = 1_700_000_000_000_000_000
OFFSETS = np.random.default_rng(0).integers(0, 100, (40, 3))


def mixed(X):
    return pd.DataFrame(X).astype({0: float})


HOLDERS = {
    "int64": lambda X, _: X,
    "uint64": lambda X, _: X.astype("u8"),
    "negative, by columns": lambda X, _: np.asfortranarray(-X),
    "byte-swapped": lambda X, _: X.astype(">i8"),
    "objects": lambda X, _: X.astype(object),
    "list among floats": lambda X, _: [[float(a), b, c] for a, b, c in X.tolist()],
    "csr": lambda X, _: sparse.csr_array(X),
    "dok": lambda X, _: sparse.dok_array(X),
    "torch": lambda X, _: needs_torch().tensor(X),
    "h5py": hdf5,
    "reader": lambda X, _: Reader(X),
    "shards": lambda X, _: [OFFSETS / 1, X],
    "pandas": lambda X, _: pd.DataFrame(X),
    "pandas mixed": lambda X, _: mixed(X),
    "pandas nullable": lambda X, _: pd.DataFrame(X).astype("Int64"),
    "pandas objects": lambda X, _: pd.DataFrame(X).astype(object),
    "pandas category": lambda X, _: pd.DataFrame(X).astype("category"),
    "pandas vectors": lambda X, _: pd.Series(X.tolist()),
    "polars mixed": lambda X, _: pl.DataFrame(X, orient="row").cast({"column_0": pl.Float32}),
    "polars int128": lambda X, _: pl.DataFrame(X, orient="row").cast(pl.Int128),
    "arrow mixed": lambda X, _: pyarrow.table({"a": X[:, 0] / 1, "b": X[:, 1], "c": X[:, 2]}),
    "arrow vectors": lambda X, _: pyarrow.array(list(X)),
    "dask": lambda X, _: da.from_array(X, chunks=(20, -1)),
    "dask frame": lambda X, _: dd.from_pandas(mixed(X), 2),
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", HOLDERS)
def test_nanosecond_stamps_are_refused_with_advice(name, tmp_path):
    X = HOLDERS[name](OFFSETS + np.array([0, STAMP, 0]), tmp_path)
    with pytest.raises(ValueError, match="Subtract an origin"):
        PCA().fit(X)
    with pytest.raises(ValueError, match="Subtract an origin"):
        np.asarray(PCA().fit(OFFSETS).transform(X))


@pytest.mark.parametrize("order", "CF")
def test_the_column_is_named(order):
    X = np.zeros((50_000, 4), np.int64, order)
    X[-1, 2] = 2**53 + 1
    with pytest.raises(ValueError, match="in column 2"):
        PCA().fit(X)
    with pytest.raises(ValueError, match="in column 'c'"):
        PCA().fit(pd.DataFrame(X, columns=list("abcd")).astype({"a": "f4"}))


def test_what_float64_holds_is_exact():
    want = np.linalg.eigvalsh(np.cov(OFFSETS.T))[::-1]
    got = PCA().fit(OFFSETS + (2**53 - 100)).explained_variance_
    np.testing.assert_allclose(got, want, rtol=1e-9)
    for X in ((OFFSETS * 1e20).tolist(), pd.DataFrame(OFFSETS * 1e20).astype(object)):
        np.testing.assert_allclose(PCA().fit(X).explained_variance_, want * 1e40, rtol=1e-9)


@pytest.mark.parametrize(
    "cell", [np.datetime64("2020"), np.datetime64("NaT"), np.timedelta64(3), np.complex128(1j)]
)
def test_objects_that_are_not_real_numbers(cell):
    rows = np.array([[1.0, Decimal(2)], [2.0, cell], [4.0, 1]], object)
    with pytest.raises(TypeError, match="in column 1"):
        PCA().fit(rows)
    with pytest.raises(ValueError, match="must hold numbers"):
        PCA().fit(pd.DataFrame(rows))
