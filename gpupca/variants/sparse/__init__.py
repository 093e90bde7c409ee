"""Sparse loadings: by an L1 penalty, or by a fixed count."""
