"""One colour for each row, from classes or from values, and the key that explains it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.plot.common import concise_dates, literal
from gpupca.plot.entries import Entries, entries

MOST_CLASSES = 20
MISSING = (0.6, 0.6, 0.6)


@dataclass(frozen=True)
class Colouring:
    rgb: np.ndarray  # a row for each point
    title: str | None = None
    classes: tuple[tuple[str, Any], ...] = ()
    codes: np.ndarray | None = None  # each point's place in `classes`, or −1 if it has none
    scale: Any = None
    dated: bool = False

    def add_key(self, ax: Any, gap: float = 0.0) -> None:
        """To the right of the axes, `gap` inches further than usual."""
        from matplotlib.lines import Line2D
        from matplotlib.transforms import ScaledTranslation

        if self.scale is not None:
            pad, shrink = (0.1, 0.7) if ax.name == "3d" else (0.03, 1.0)
            bar = ax.figure.colorbar(self.scale, ax=ax, label=self.title, pad=pad, shrink=shrink)
            if self.dated:
                concise_dates(bar.ax.yaxis)
        elif self.classes:
            names, colours = zip(*self.classes, strict=True)
            dots = [Line2D([], [], marker="o", ls="", color=colour) for colour in colours]
            beside = ax.transAxes + ScaledTranslation(gap, 0, ax.figure.dpi_scale_trans)
            place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "bbox_transform": beside}
            if ax.name == "3d":
                # Layout cannot make room beside square axes, so long names grow inwards.
                ax.set_anchor("W")
                place = {"loc": "upper right", "bbox_to_anchor": (1.3, 1)}
            size = "medium" if len(names) <= MOST_CLASSES // 2 else "x-small"
            ax.legend(dots, names, title=self.title, frameon=False, fontsize=size, **place)


def colouring(color: Any, index: Any, count: int) -> Colouring:
    """Floats, dates and integers of many values get a colour bar. Anything else is classes."""
    from matplotlib import colors

    if color is None:
        return Colouring(np.broadcast_to(colors.to_rgb("C0"), (count, 3)))
    found = entries(color, index, count, "color")
    title, kind = literal(found.name) if found.name else None, found.known.dtype.kind
    if found.categories:
        places = {category: place for place, category in enumerate(found.categories)}
        used, codes = np.unique([places[one] for one in found.known], return_inverse=True)
        classes = [found.categories[place] for place in used]
    elif kind in "fVMm":
        return _by_value(found, title)
    else:
        distinct, codes = np.unique(found.known, return_inverse=True)
        classes = list(distinct)
    if len(classes) <= MOST_CLASSES:
        return _by_class(found, title, classes, codes)
    if np.array(classes).dtype.kind in "iuf":
        return _by_value(found, title)
    raise ValueError(
        f"color has {len(classes)} classes, and at most {MOST_CLASSES} can be told apart. "
        "Merge the rare ones, or pass numbers."
    )


def _by_class(found: Entries, title: str | None, classes: list[Any], codes: Any) -> Colouring:
    from matplotlib import colormaps

    if found.ordered:
        palette = colormaps["viridis"](np.linspace(0, 0.9, len(classes)))[:, :3]
    else:
        shades = colormaps["tab20"](np.arange(20))[:, :3]
        palette = np.concatenate([shades[::2], shades[1::2]])[: len(classes)]
    key = tuple(zip(map(literal, classes), palette, strict=True))
    key += (("missing", MISSING),) * int(found.missing.any())
    by_row = np.full(len(found.missing), -1)
    by_row[~found.missing] = codes
    return Colouring(np.vstack([palette, MISSING])[by_row], title, key, by_row)


def _by_value(found: Entries, title: str | None) -> Colouring:
    from matplotlib import cm, colormaps, dates

    values, kind = found.known, found.known.dtype.kind
    if kind == "M":
        values = dates.date2num(values)
    elif kind == "m":
        values, title = values / np.timedelta64(1, "s"), f"{title or 'Duration'} (s)"
    masked = np.ma.masked_invalid(values.astype(np.float64))
    scale = cm.ScalarMappable(cmap=colormaps["viridis"].with_extremes(bad=MISSING))
    scale.set_array(masked)
    scale.autoscale()
    rgb = np.tile(MISSING, (len(found.missing), 1))
    rgb[~found.missing] = scale.to_rgba(masked)[:, :3]
    return Colouring(rgb, title, scale=scale, dated=kind == "M")
