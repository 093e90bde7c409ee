"""Models in files that hold no code, and in pickles that name no internal module."""

from gpupca.storage.archive import load, save
from gpupca.storage.moved import offer_moved_classes

__all__ = ["load", "save"]

offer_moved_classes()
