"""PCA of rows that are seen once, through their mergeable moments."""
