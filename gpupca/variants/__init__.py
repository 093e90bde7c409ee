"""The relatives of PCA. Each folder has its own plan and fit."""
