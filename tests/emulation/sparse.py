"""cupyx.scipy.sparse: matrices that can be built, sliced and converted, on top of SciPy's."""

import scipy.sparse

from tests.emulation.array import ndarray
from tests.emulation.device import Allocation


def _part(name):
    return property(lambda self: ndarray(getattr(self._host, name), self._allocation))


class spmatrix:
    """Like CuPy's, it shares the device arrays that it is built from."""

    __module__ = "cupyx.scipy.sparse"

    def __init__(self, arg1, shape=None, dtype=None):
        build = getattr(scipy.sparse, f"{self.format}_matrix")
        self._host = build(_on_host(arg1), shape, dtype, copy=scipy.sparse.issparse(arg1))
        if self._host.dtype.char not in "?fd":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self._allocation = Allocation(self._host.data)

    shape = property(lambda self: self._host.shape)
    dtype = property(lambda self: self._host.dtype)
    nnz = property(lambda self: self._host.nnz)
    ndim = 2
    has_canonical_format = property(lambda self: self._host.has_canonical_format)
    data, indices, indptr, row, col = map(_part, ("data", "indices", "indptr", "row", "col"))
    T = property(lambda self: _like(self._host.T))

    def get(self):
        return self._host.copy()

    def copy(self):
        return _like(self._host)

    def tocsr(self):
        return self if self.format == "csr" else _like(self._host.tocsr())

    def tocsc(self):
        return self if self.format == "csc" else _like(self._host.tocsc())

    def toarray(self):
        return ndarray(self._host.toarray())

    def sum_duplicates(self):
        self._host.sum_duplicates()

    def sort_indices(self):
        self._host.sort_indices()

    def __getitem__(self, key):
        return _like(self._host[_on_host(key)])


class csr_matrix(spmatrix):
    __module__, format = spmatrix.__module__, "csr"


class csc_matrix(spmatrix):
    __module__, format = spmatrix.__module__, "csc"


class coo_matrix(spmatrix):
    __module__, format = spmatrix.__module__, "coo"


def _like(host):
    return {"csr": csr_matrix, "csc": csc_matrix, "coo": coo_matrix}[host.format](host)


def _on_host(value):
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    if isinstance(value, spmatrix):
        return value._host
    return value._values if isinstance(value, ndarray) else value


def issparse(value):
    return isinstance(value, spmatrix)


def vstack(blocks, format=None):
    return _like(scipy.sparse.vstack([block._host for block in blocks], format))
