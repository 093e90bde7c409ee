"""Models in files that hold no code."""

from gpupca.storage.archive import load, save

__all__ = ["load", "save"]
