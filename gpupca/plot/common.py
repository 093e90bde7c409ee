"""Axes, text and host copies, shared by the plots."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.sources import weights

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ACCENT = "tab:red"


def axes_or_new(ax: "Axes | None", enlarged: float = 1.0, **subplot: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install gpupca with its extra 'plot'.") from error
    size = enlarged * np.array(pyplot.rcParams["figure.figsize"])
    return pyplot.figure(figsize=size, layout="constrained").add_subplot(**subplot)


def draw_zero_lines(ax: Any) -> None:
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.75", lw=0.7, zorder=0)


def concise_dates(axis: Any) -> None:
    from matplotlib import dates

    locator = dates.AutoDateLocator()
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def literal(text: object) -> str:
    """Users' text, which matplotlib would otherwise read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def on_host(values: Any) -> np.ndarray:
    """A vector or matrix from any container, on any device, as a NumPy array."""
    return np.asarray(weights.on_host(values))
