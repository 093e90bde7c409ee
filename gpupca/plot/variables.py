"""The features, placed by their loadings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.plot.common import axes_or_new, checked_components, component_label, feature_label
from gpupca.plot.observations import draw_scores, score_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 40


def _loadings(model: Any, chosen: list[int]) -> np.ndarray:
    if not hasattr(model, "components_"):
        raise TypeError(f"{type(model).__name__} has no loadings. Use plot.scores for it.")
    return getattr(model, "loadings_", model.components_.T)[:, chosen]


def _strongest(weights: np.ndarray, top: int) -> np.ndarray:
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    return np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")[:top]


def loadings(
    model: Any,
    *,
    components: Sequence[int] | None = None,
    top: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each feature's loading on the given components, by default the first two.

    Up to 40 features, or the `top` strongest, get bars. More get a line over the features.
    """
    chosen = checked_components(model, (0,) if components is None else components, ())
    if components is None and model.n_components_ > 1:
        chosen = [0, 1]
    weights = _loadings(model, chosen)
    labels = [component_label(model, index) for index in chosen]
    features = np.arange(len(weights)) if top is None else _strongest(weights, top)
    ax = axes_or_new(ax)
    if top is None and len(weights) > MOST_BARS:
        for column, label in zip(weights.T, labels, strict=True):
            ax.plot(column, lw=1, label=label)
        ticks = np.linspace(0, len(weights) - 1, 8).round().astype(int)
        names = [feature_label(model, feature) for feature in ticks]
        ax.set_xticks(ticks, names, rotation=30, ha="right")
        ax.axhline(0, color="black", lw=0.6)
        ax.set(xlabel="Feature", ylabel="Loading")
    else:
        places, height = np.arange(len(features)), 0.8 / len(chosen)
        for rank, label in enumerate(labels):
            tops = places - 0.4 + rank * height
            ax.barh(tops, weights[features, rank], height, align="edge", label=label)
        names = [feature_label(model, int(feature)) for feature in features.tolist()]
        ax.set_yticks(places, names, fontsize="medium" if len(names) <= 20 else "x-small")
        ax.axvline(0, color="black", lw=0.6)
        ax.set(xlabel="Loading", ylim=(len(features) - 0.5, -0.5))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax


def biplot(
    model: Any,
    X: Any,
    color: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    top: int = 10,
    ax: "Axes | None" = None,
) -> "Axes":
    """The scores of X, with arrows for the `top` strongest features, on one common scale."""
    chosen = checked_components(model, components, (2,))
    weights = _loadings(model, chosen)
    features, points = _strongest(weights, top), score_columns(model, X, chosen)
    ax = draw_scores(model, points, color, chosen, ax)
    reach = np.quantile(np.linalg.norm(points, axis=1), 0.98) or 1.0
    tips = weights[features] * (reach / (np.linalg.norm(weights[features[0]]) or 1.0))
    arrow = {"arrowstyle": "<|-", "color": "0.15", "lw": 0.9, "shrinkA": 0, "shrinkB": 0}
    backing = {"facecolor": "white", "alpha": 0.7, "edgecolor": "none", "pad": 0.5}
    heights = _spread_out(tips, 0.09 * reach)
    for feature, (x, y), height in zip(features, tips, heights, strict=True):
        ax.annotate("", (0, 0), (x, y), arrowprops=arrow)
        side = "left" if x >= 0 else "right"
        name = feature_label(model, feature)
        ax.text(1.03 * x, height, name, ha=side, va="center", fontsize="small", bbox=backing)
    # Leave room for the names beyond the tips.
    ax.use_sticky_edges = False
    ax.update_datalim(tips * (1.7, 1.1))
    ax.autoscale()
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def _spread_out(tips: np.ndarray, gap: float) -> np.ndarray:
    """A height for each tip's label, at least `gap` from the others on its side."""
    heights = tips[:, 1].copy()
    for side in (tips[:, 0] >= 0, tips[:, 0] < 0):
        order = np.flatnonzero(side)[np.argsort(heights[side])]
        ladder = gap * np.arange(len(order))
        slack = heights[order] - ladder
        pushed = np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]
        heights[order] = pushed / 2 + ladder
    return heights
