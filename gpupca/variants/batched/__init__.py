"""One PCA for each matrix of a batch."""
