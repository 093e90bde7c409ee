"""PCA that resists outlying rows."""
