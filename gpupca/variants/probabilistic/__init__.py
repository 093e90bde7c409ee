"""PCA of data with missing cells."""
