"""Centring and scaling as an operator, so that a sparse block stays sparse."""

from dataclasses import dataclass
from typing import Any

from gpupca.backends.base import Array


@dataclass(frozen=True)
class SparseBlock:
    """diag(row_factor) · (values − row_shift·1ᵀ − 1·column_shiftᵀ) · diag(column_factor).

    `values` offers `@` and `.T` in float64; the vectors are float64 backend arrays or None. The
    shift comes off after the product, which loses digits on data far from zero: callers ask for
    such blocks only where the mean is small beside the spread.
    """

    values: Any
    row_shift: Array | None
    row_factor: Array | None
    column_shift: Array | None
    column_factor: Array | None

    @property
    def T(self) -> "SparseBlock":
        return SparseBlock(
            self.values.T, self.column_shift, self.column_factor, self.row_shift, self.row_factor
        )

    def __matmul__(self, vectors: Array) -> Array:
        vectors = vectors.astype("float64", copy=False)
        if self.column_factor is not None:
            vectors = vectors * self.column_factor[:, None]
        product = self.values @ vectors
        if self.column_shift is not None:
            product -= self.column_shift @ vectors
        if self.row_shift is not None:
            product -= self.row_shift[:, None] * vectors.sum(axis=0)
        if self.row_factor is not None:
            product *= self.row_factor[:, None]
        return product
