"""Parameters, fitted attributes and docstrings. The numerics are in `gpupca.solvers`."""
