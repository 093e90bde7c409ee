"""A batch of matrices of one shape, read a few members at a time."""

from typing import Any

import numpy as np

from gpupca.sources import as_source
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.checks import LARGEST_EXACT, large_integer_error
from gpupca.sources.tensors import numpy_view
from gpupca.sources.weights import LARGEST_WEIGHT, on_host


class Stack:
    """Anything with three axes and slicing. Only nested lists are copied whole.

    `example` is a corner of the first member, as a source: it has the batch's columns, type and
    device, and wraps results in its kind of container.
    """

    def __init__(self, X: Any) -> None:
        if np.ma.is_masked(X):
            raise ValueError("X has masked cells. Fill them, or give their rows sample_weight 0.")
        if not hasattr(X, "shape"):
            X = _from_lists(X)
        self.shape = _checked_shape(tuple(X.shape))
        self.example = _source(X[0, :1])
        self.dtype = working_dtype(self.example.dtype)
        self._tensor = hasattr(X, "detach")
        self._values = X.detach().resolve_neg() if self._tensor else X
        if self._tensor and self.example.device is None:
            self._values, self._tensor = numpy_view(self._values), False

    def read(self, members: slice, rows: slice = slice(None)) -> Any:
        """A NumPy, CuPy or CUDA torch array of the working type, never to be written to."""
        values = self._values[members, rows]
        if self.example.device is None:
            values = np.asarray(values)
        if self._tensor:
            converted = values.float() if self.dtype == np.float32 else values.double()
        else:
            converted = values.astype(self.dtype, copy=False)
        wide = self.example.dtype.kind in "iu" and self.example.dtype.itemsize == 8
        if wide and float(abs(converted).max()) >= LARGEST_EXACT:
            member = members.start + int(abs(converted).argmax()) // (
                values.shape[1] * self.shape[2]
            )
            raise large_integer_error(f"member {member}")
        return converted

    def member(self, index: int) -> Source:
        return _source(self._values[index])


def member_weights(weights: Any, members: int, rows: int) -> np.ndarray | None:
    """Float64 of shape (members, rows) on the host. One set of weights may serve every member."""
    if weights is None:
        return None
    given = np.asarray(on_host(weights))
    if np.ma.is_masked(weights) or given.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold real numbers and no mask, not {given.dtype}.")
    if given.shape not in ((members, rows), (rows,), ()):
        raise ValueError(
            f"sample_weight has shape {given.shape}, but X has {members} members of {rows} rows: "
            f"expected shape ({members}, {rows})."
        )
    values = np.broadcast_to(given.astype(np.float64, copy=False), (members, rows))
    if not (given.min() >= 0 and float(given.max()) <= LARGEST_WEIGHT):
        member, row = divmod(int(np.argmin((values >= 0) & (values <= LARGEST_WEIGHT))), rows)
        raise ValueError(
            f"sample_weight must be between 0 and {LARGEST_WEIGHT:g}, but row {row} of member "
            f"{member} has {values[member, row]}."
        )
    return values


def _source(matrix: Any) -> Source:
    """A lazy matrix is computed."""
    eager = hasattr(matrix, "__dlpack_device__")
    return as_source(matrix if eager else np.asarray(matrix))


def _from_lists(X: Any) -> np.ndarray:
    try:
        return np.asarray(X)
    except ValueError as error:
        raise ValueError(
            "The matrices in X differ in shape. Pad them to one count of rows, and give the "
            "padding sample_weight 0."
        ) from error


def _checked_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    if len(shape) != 3:
        remedy = (
            "Use PCA for one matrix." if len(shape) < 3 else "Pass X.reshape(-1, *X.shape[-2:])."
        )
        raise ValueError(
            f"Expected a 3D array of shape (members, rows, columns), got shape {shape}. {remedy}"
        )
    if not all(size > 0 for size in shape):
        raise ValueError(f"X must have at least one member, row and column, not shape {shape}.")
    return shape
