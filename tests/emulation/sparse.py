"""cupyx.scipy.sparse: matrices that can be built, sliced and converted, on top of SciPy's."""

import scipy.sparse

from tests.emulation.array import asarray, ndarray


class spmatrix:
    __module__ = "cupyx.scipy.sparse"

    def __init__(self, source, shape=None):
        self._host = scipy.sparse.csr_matrix(_on_host(source), shape).asformat(self.format)
        if scipy.sparse.issparse(source) and source.format == self.format:
            self._host = source.copy()  # with its duplicates
        if self._host.dtype.char not in "?fd":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")

    shape = property(lambda self: self._host.shape)
    dtype = property(lambda self: self._host.dtype)
    nnz = property(lambda self: self._host.nnz)
    ndim = 2
    has_canonical_format = property(lambda self: self._host.has_canonical_format)
    data = property(lambda self: asarray(self._host.data))
    indices = property(lambda self: asarray(self._host.indices))
    indptr = property(lambda self: asarray(self._host.indptr))
    device = property(lambda self: self.data.device)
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
        return asarray(self._host.toarray())

    def sum_duplicates(self):
        self._host.sum_duplicates()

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
    return value.get() if isinstance(value, ndarray | spmatrix) else value


def issparse(value):
    return isinstance(value, spmatrix)
