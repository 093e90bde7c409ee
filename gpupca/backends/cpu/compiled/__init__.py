"""Passes that run on the compiled kernels. Importing this loads LLVM."""

from gpupca.backends.cpu.compiled import narrow, panel, pieces, product, sparse

__all__ = ["narrow", "panel", "pieces", "product", "sparse"]
