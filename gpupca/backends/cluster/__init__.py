"""Dask: work goes to the chunks, and only its results come back."""

from gpupca.backends.cluster.backend import ClusterBackend

__all__ = ["ClusterBackend"]
