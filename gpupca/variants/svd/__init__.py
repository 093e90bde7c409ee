"""The truncated SVD of data that is not centred."""
