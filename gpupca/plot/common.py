"""Axes, labels and host copies, shared by the plots."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpupca.sources import weights

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ACCENT = "tab:red"


def axes_or_new(ax: "Axes | None", **subplot: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install gpupca with its extra 'plot'.") from error
    return pyplot.figure(layout="constrained").add_subplot(**subplot)


def literal(text: object) -> str:
    """Users' text, which matplotlib would otherwise read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def on_host(values: Any) -> np.ndarray:
    """A vector or matrix from any container, on any device, as a NumPy array."""
    return np.asarray(weights.on_host(values))


def checked_components(model: Any, components: Sequence[int], counts: Sequence[int]) -> list[int]:
    check_is_fitted(model)
    chosen, available = list(components), model.n_components_
    if counts and len(chosen) not in counts:
        wanted = " or ".join(map(str, counts))
        raise ValueError(f"components must list {wanted} components, not {len(chosen)}.")
    if not chosen or not all(0 <= index < available for index in chosen):
        raise ValueError(
            f"components={tuple(chosen)} must be indices from 0 to {available - 1}. "
            "To see more, fit with a larger n_components."
        )
    return chosen


def component_label(model: Any, index: int) -> str:
    shares = getattr(model, "explained_variance_ratio_", None)
    return f"PC{index + 1}" if shares is None else f"PC{index + 1} ({shares[index]:.1%})"


def feature_label(model: Any, index: int) -> str:
    names = getattr(model, "feature_names_in_", getattr(model, "_labels", None))
    return f"x{index}" if names is None else literal(names[index])
