"""Models in files that hold no code, and in pickles that name no internal module."""

from typing import Any

from gpupca.storage.archive import load, save
from gpupca.storage.classes import stored
from gpupca.storage.moved import offer_moved_classes
from gpupca.storage.storable import Storable

__all__ = ["load", "publish", "save"]


def publish(namespace: dict[str, Any]) -> None:
    """Store the package's estimators under their public names, which never move."""
    for name, value in namespace.items():
        if isinstance(value, type) and issubclass(value, Storable):
            stored(name)(value).__module__ = namespace["__name__"]
    offer_moved_classes()
