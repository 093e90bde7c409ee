"""One colour for each row, from classes or from values, and the key that explains it."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpupca.plot.common import literal, on_host

MOST_CLASSES = 20
MISSING = (0.6, 0.6, 0.6)


@dataclass(frozen=True)
class Colouring:
    rgb: np.ndarray  # a row for each point
    title: str | None = None
    classes: tuple[tuple[str, Any], ...] = ()
    scale: Any = None

    def add_key(self, ax: Any) -> None:
        from matplotlib.lines import Line2D

        if self.scale is not None:
            pad = 0.12 if ax.name == "3d" else 0.03
            ax.figure.colorbar(self.scale, ax=ax, label=self.title, pad=pad)
        elif self.classes:
            names, colours = zip(*self.classes, strict=True)
            dots = [Line2D([], [], marker="o", ls="", color=colour) for colour in colours]
            edge = 1.15 if ax.name == "3d" else 1.0
            ax.legend(dots, names, title=self.title, loc="upper left", bbox_to_anchor=(edge, 1))


def colouring(color: Any, count: int) -> Colouring:
    """Floats, and integers of many values, get a colour bar. Anything else is classes."""
    from matplotlib import cm, colormaps, colors

    if color is None:
        return Colouring(np.broadcast_to(colors.to_rgb("C0"), (count, 3)))
    # An array's name, such as Dask's, is not for people.
    name = None if hasattr(color, "chunks") else getattr(color, "name", None)
    title, (values, missing) = literal(name) if name else None, _entries(color)
    if values.shape != (count,):
        raise ValueError(
            f"color must have one class or value for each of the {count} rows, "
            f"not shape {values.shape}."
        )
    known, rgb = values[~missing], np.tile(MISSING, (count, 1))
    if known.dtype == object:
        known = np.array(known.tolist())
    if known.dtype.kind not in "fV":
        labels = known.astype(str) if known.dtype == object else known
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) <= MOST_CLASSES:
            shades = colormaps["tab20"](np.arange(20))[:, :3]
            palette = np.concatenate([shades[::2], shades[1::2]])
            key = tuple(zip(map(literal, classes), palette, strict=False))
            rgb[~missing] = palette[codes]
            return Colouring(rgb, title, classes=key + (("missing", MISSING),) * int(missing.any()))
        if known.dtype.kind not in "iu":
            raise ValueError(
                f"color has {len(classes)} classes, and at most {MOST_CLASSES} can be told "
                "apart. Merge the rare ones, or pass numbers."
            )
    masked = np.ma.masked_invalid(known.astype(np.float64))
    scale = cm.ScalarMappable(cmap=colormaps["viridis"].with_extremes(bad=MISSING))
    scale.set_array(masked)
    scale.autoscale()
    rgb[~missing] = scale.to_rgba(masked)[:, :3]
    return Colouring(rgb, title, scale=scale)


def _entries(color: Any) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which are null or masked. NumPy would make floats of integers with nulls."""
    if nw.dependencies.is_into_series(color):
        series = nw.from_native(color, series_only=True)
        missing = series.is_null().to_numpy()
        if missing.any():
            return np.array(series.to_list(), object), missing
    values = on_host(color)
    if values.dtype == object:
        return values, np.equal(values, np.array(None))
    return values, np.ma.getmaskarray(color if np.ma.isMaskedArray(color) else values)
