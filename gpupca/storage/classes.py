"""The only classes that loading builds. Their names here, and their state, are the file format."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

CLASSES: dict[str, Any] = {}
NAMES: dict[type, str] = {}


def stored(name: str) -> Callable[[Class], Class]:
    """Let files and pickles hold a dataclass or an estimator under `name`, wherever it lives."""

    def register(cls: Class) -> Class:
        CLASSES[name], NAMES[cls] = cls, name
        return cls

    return register


def stored_class(name: str) -> Any:
    """The class stored under this name, or None. Its module may not have been needed yet."""
    package = sys.modules["gpupca"]
    for public in package.__all__:
        if name in CLASSES:
            break
        getattr(package, public)
    return CLASSES.get(name)


@stored("UnsavedSplitter")
@dataclass(frozen=True)
class UnsavedSplitter:
    """Stands for a `cv` object in a loaded model, which needs it only to fit again."""

    description: str

    def split(self, *_: Any, **__: Any) -> Any:
        raise ValueError(
            f"cv={self.description} was not saved with this model. To fit it again, first "
            "call set_params(cv=...)."
        )
