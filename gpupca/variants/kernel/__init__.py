"""PCA in the feature space of a kernel."""
