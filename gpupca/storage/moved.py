"""Pickles of format 1 name the modules in which its classes then lived."""

import sys
from functools import partial
from types import ModuleType
from typing import Any

from gpupca.storage.classes import stored_class

# The module and the class as pickled, and the class's name in the file format.
MOVED = {
    "gpupca.fitting.streaming": {"StreamSettings": "StreamSettings"},
    "gpupca.planning.plan": {"Plan": "Plan"},
    "gpupca.solvers.control": {"Subspace": "Subspace"},
    "gpupca.solvers.drift": {"Reference": "DriftReference"},
    "gpupca.solvers.kernel_pca.expansion": {"Expansion": "KernelExpansion"},
    "gpupca.solvers.kernel_pca.functions": {
        "Anchor": "KernelAnchor",
        "KernelSettings": "KernelSettings",
    },
    "gpupca.solvers.model": {"LinearModel": "LinearModel"},
    "gpupca.solvers.summary": {"Summary": "Summary"},
}


def offer_moved_classes() -> None:
    for path, classes in MOVED.items():
        module = sys.modules[path] = ModuleType(path)
        vars(module)["__getattr__"] = partial(_moved_class, classes)


def _moved_class(classes: dict[str, str], old: str) -> Any:
    if old not in classes:
        raise AttributeError(old)
    return stored_class(classes[old])
