"""PyTorch tensors, dense and sparse, on the host or a CUDA device."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpupca.sources.base import Chunk, Source
from gpupca.sources.checks import check_shape, chunk_dtype, extended_type, refuse_large_integers
from gpupca.sources.dense import DenseSource
from gpupca.sources.device_sparse import DeviceSparse
from gpupca.sources.sparse import SparseSource
from gpupca.sources.weights import on_host


def tensor_source(tensor: Any) -> Source:
    torch = sys.modules["torch"]
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"Tensors on {tensor.device} cannot be read. Move X to the CPU or CUDA.")
    if tensor.is_nested or tensor.is_mkldnn or tensor.is_quantized:
        raise TypeError(
            "Nested, MKL-DNN and quantized tensors cannot be read. "
            "Convert X with torch.cat(X.unbind()), X.to_dense() or X.dequantize()."
        )
    check_shape(tensor.shape)
    chunk_dtype(_numpy_dtype(tensor))
    source = _detached_source(tensor.detach())
    if tensor.requires_grad and torch.is_grad_enabled():
        source.tracked = tensor
    return source


def _detached_source(tensor: Any) -> Source:
    if tensor.layout == sys.modules["torch"].strided:
        tensor = tensor.resolve_neg()
        return CudaTensor(tensor) if tensor.is_cuda else HostTensor(numpy_view(tensor))
    if tensor.dense_dim():
        raise TypeError("Hybrid sparse tensors cannot be read. Pass X.to_dense().")
    matrix = _sparse_view(tensor)
    if tensor.is_cuda:
        return CudaSparseTensor(matrix, tensor.device.index)
    return HostSparseTensor(matrix)


def _numpy_dtype(tensor: Any) -> np.dtype:
    name = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_complex():
        return np.dtype(complex)
    scalar = getattr(np, name, None) or extended_type(name)
    if scalar is None:
        raise TypeError(f"Tensors of {tensor.dtype} cannot be read. Convert X to a float type.")
    return np.dtype(scalar)


def numpy_view(tensor: Any) -> np.ndarray:
    """The bits go across as integers, because `numpy()` refuses bfloat16 and the 8-bit floats."""
    dtype = _numpy_dtype(tensor)
    bits = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
    return tensor.view(bits).numpy().view(dtype)


def _sparse_view(tensor: Any) -> SimpleNamespace:
    """The tensor's own arrays under SciPy's names: NumPy views, or tensors if on a device."""
    layout = str(tensor.layout).rpartition("_")[2]
    if layout == "coo":  # the public accessors refuse duplicates, which we sum chunk by chunk
        parts = {"data": tensor._values(), "row": tensor._indices()[0], "col": tensor._indices()[1]}
    elif layout in ("csr", "bsr", "csc"):
        indptr = tensor.ccol_indices() if layout == "csc" else tensor.crow_indices()
        indices = tensor.row_indices() if layout == "csc" else tensor.col_indices()
        parts = {"data": tensor.values(), "indptr": indptr, "indices": indices}
    else:
        raise TypeError(f"Tensors in the layout {tensor.layout} cannot be read. Convert X to CSR.")
    data = parts["data"]
    if not tensor.is_cuda:
        parts = {name: numpy_view(part) for name, part in parts.items()}
    elif _numpy_dtype(data).type.__module__ == "ml_dtypes":  # types that CuPy may not take
        parts["data"] = data.float()
    return SimpleNamespace(
        format=layout,
        shape=tuple(tensor.shape),
        dtype=_numpy_dtype(data),
        nnz=data.numel(),
        blocksize=tuple(data.shape[1:]),
        **parts,
    )


class _GivesTensors(Source):
    def wrap(self, result: Any) -> Any:
        tensor = sys.modules["torch"].from_dlpack(result)
        return tensor.to("cpu" if self.device is None else f"cuda:{self.device}")


class HostTensor(_GivesTensors, DenseSource):
    """Read through a NumPy view."""


class HostSparseTensor(_GivesTensors, SparseSource):
    """Read through NumPy views of its values and indices."""


class CudaSparseTensor(_GivesTensors, DeviceSparse):
    """Read through CuPy views of its values and indices."""


class CudaTensor(_GivesTensors):
    """Chunks are slices of the tensor. Taking them by DLPack orders them after torch's stream."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.shape, self.device = tensor, tuple(tensor.shape), tensor.device.index
        self.dtype = chunk_dtype(_numpy_dtype(tensor))
        self.in_memory = self.dtype == _numpy_dtype(tensor)
        if self.dtype == np.int64:
            extremes = sys.modules["torch"].stack([tensor.amin(0), tensor.amax(0)])
            refuse_large_integers(on_host(extremes), self.column_name)

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        view = self.tensor[rows, columns]
        return view if self.in_memory else view.float()

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        rows = self.tensor[:, columns][sys.modules["torch"].tensor(np.array(indices))]
        return rows if self.in_memory else rows.float()
