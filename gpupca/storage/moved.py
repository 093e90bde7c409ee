"""Pickles of format 1 name the modules in which its classes then lived."""

import sys
from types import ModuleType

from gpupca.storage.classes import CLASSES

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
    """Call it once every stored class has been imported."""
    for path, classes in MOVED.items():
        module = sys.modules[path] = ModuleType(path)
        vars(module).update({old: CLASSES[name] for old, name in classes.items()})
