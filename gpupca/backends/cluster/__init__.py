"""Dask: work goes to the chunks, and only small results come back."""
