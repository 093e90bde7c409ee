"""The rows, placed by their scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.plot.colours import colouring
from gpupca.plot.common import axes_or_new, checked_components, component_label, on_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_MARKERS = 20_000
PIXELS = 300


def scores(
    model: Any,
    X: Any,
    color: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    ax: "Axes | None" = None,
) -> "Axes":
    """The scores of X on two or three components, coloured by a class or a value for each row.

    Past 20,000 rows, a 2-D plot becomes a density image of all of them, and a 3-D plot shows a
    fixed random sample.
    """
    chosen = checked_components(model, components, (2, 3))
    if ax is not None and (ax.name == "3d") != (len(chosen) == 3):
        raise ValueError(
            "Three components need an ax with projection='3d', and two need a flat one."
        )
    return draw_scores(model, score_columns(model, X, chosen), color, chosen, ax)


def score_columns(model: Any, X: Any, chosen: list[int]) -> np.ndarray:
    if not hasattr(model, "transform"):
        raise TypeError(f"{type(model).__name__} gives no scores. Plot a PCA of the same data.")
    return on_host(model.transform(X))[:, chosen].astype(np.float64)


def draw_scores(model: Any, points: np.ndarray, color: Any, chosen: list[int], ax: Any) -> Any:
    colours, solid = colouring(color, len(points)), len(chosen) == 3
    ax = axes_or_new(ax, projection="3d" if solid else None)
    if len(points) > MOST_MARKERS and not solid:
        _draw_density(ax, points, colours.rgb)
    else:
        # In random order, so that no class lies wholly on top of another.
        shown = np.random.default_rng(0).permutation(len(points))[:MOST_MARKERS]
        size = float(np.clip(1e3 / np.sqrt(len(shown)) / 3, 2, 30))
        ax.scatter(*points[shown].T, c=colours.rgb[shown], s=size, alpha=0.75, linewidths=0)
        if len(shown) < len(points):
            ax.set_title(f"{len(shown):,} of {len(points):,} rows, at random", fontsize="medium")
    names = [f"{axis}label" for axis in "xyz"]
    ax.set(**{name: component_label(model, i) for name, i in zip(names, chosen, strict=False)})
    if solid:
        ax.set_box_aspect(None, zoom=0.88)
    colours.add_key(ax)
    return ax


def _draw_density(ax: Any, points: np.ndarray, rgb: np.ndarray) -> None:
    """Each pixel takes its rows' mean colour, and an opacity that grows with their log count."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.03 * (high - low), 1.0)
    low, high = low - margin, high + margin
    across, up = ((points - low) * (PIXELS / (high - low))).astype(np.intp).T
    pixels = up * PIXELS + across
    counts = np.bincount(pixels, minlength=PIXELS**2)
    channels = [np.bincount(pixels, part, PIXELS**2) / np.maximum(counts, 1) for part in rgb.T]
    # A lone outlier stays visible.
    opacity = (counts > 0) * (0.3 + 0.7 * np.log(np.maximum(counts, 1)) / np.log(counts.max() + 1))
    image = np.stack([*channels, opacity], axis=1).reshape(PIXELS, PIXELS, 4).clip(0, 1)
    extent = (low[0], high[0], low[1], high[1])
    ax.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
