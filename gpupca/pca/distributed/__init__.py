"""PCA of Dask chunks."""
