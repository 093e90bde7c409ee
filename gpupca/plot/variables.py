"""The features, placed by their loadings or their correlations with the components."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.plot.common import axes_or_new, draw_zero_lines
from gpupca.plot.labels import Page
from gpupca.plot.observations import Cloud, draw_scores
from gpupca.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 40
ZERO_LOADING = 1e-6  # over the strongest
NO_LOADINGS = "has no loadings. Use plot.scores for it."
MOST_ELONGATION = 8  # of a cloud of scores that is drawn with true angles
INK = "0.1"


def loadings(
    model: Any,
    *,
    components: Sequence[int] | None = None,
    top: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot each feature's loadings: as bars for up to 40 features, and as lines for more.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted model with ``components_``, or a pipeline that holds one.
    components : sequence of int, default=None
        Indices from 0. None is the first two.
    top : int, default=None
        Draw bars for only so many features, the strongest first.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    See Also
    --------
    correlation_circle : Shows two components at once.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpupca import RotatedPCA, plot
    >>> X = load_wine(as_frame=True).data
    >>> ax = plot.loadings(RotatedPCA(3, scale=True).fit(X), components=(0, 1, 2))
    """
    subject = Subject.of(model, "components_", NO_LOADINGS)
    chosen = subject.chosen(
        range(min(2, subject.n_components)) if components is None else components
    )
    weights, labels = _loadings(subject, chosen), list(map(subject.component_label, chosen))
    features = np.arange(len(weights)) if top is None else _strongest(weights, top)
    ax = axes_or_new(ax)
    if top is None and len(weights) > MOST_BARS:
        for column, label in zip(weights.T, labels, strict=True):
            ax.plot(column, lw=1, label=label)
        ticks = np.linspace(0, len(weights) - 1, 8).round().astype(int)
        ax.set_xticks(ticks, subject.feature_labels(ticks), rotation=30, ha="right")
        ax.axhline(0, color="black", lw=0.6)
        ax.set(xlabel="Feature", ylabel="Loading")
    else:
        places, height = np.arange(len(features)), 0.8 / len(chosen)
        for rank, label in enumerate(labels):
            tops = places - 0.4 + rank * height
            ax.barh(tops, weights[features, rank], height, align="edge", label=label)
        size = "medium" if len(features) <= 20 else "x-small"
        ax.set_yticks(places, subject.feature_labels(features), fontsize=size)
        ax.axvline(0, color="black", lw=0.6)
        ax.hlines(places[1:] - 0.5, 0, 1, "0.9", lw=0.6, transform=ax.get_yaxis_transform())
        ax.set(xlabel="Loading", ylim=(max(1, len(features)) - 0.5, -0.5))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize="small")
    return ax


def biplot(
    model: Any,
    X: Any,
    color: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    top: int = 10,
    labels: Any = None,
    ellipses: bool | float = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the rows by their scores, with an arrow for each of the strongest features.

    The bottom and left axes measure the scores, and the top and right ones the arrows' loadings.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted model with ``components_`` and `transform`, or a pipeline that holds one.
    X : array-like of shape (n_samples, n_features)
        The rows, in any container that the model takes.
    color : array-like of shape (n_samples,), default=None
        As for `scores`.
    components : sequence of int, default=(0, 1)
        Two indices, from 0.
    top : int, default=10
        The most arrows to draw. Features with no loading on either component get none.
    labels : bool, int or array-like of shape (n_samples,), default=None
        Names for the rows, as for `scores`.
    ellipses : bool or float, default=False
        An ellipse around each class, as for `scores`.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes of the scores.

    See Also
    --------
    scores : The rows alone.
    correlation_circle : The features alone.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpupca import PCA, plot
    >>> iris = load_iris(as_frame=True)
    >>> model = PCA(scale=True).fit(iris.data)
    >>> ax = plot.biplot(model, iris.data, iris.target_names[iris.target], ellipses=True)
    """
    subject = Subject.of(model, "components_", NO_LOADINGS)
    chosen = subject.chosen(components, (2,))
    weights = _loadings(subject, chosen)
    features, cloud = _strongest(weights, top), Cloud.of_scores(subject, X, chosen, color, labels)
    ax = draw_scores(subject, cloud, chosen, ellipses, axes_or_new(ax, enlarged=1.25))
    stretch = _stretch(cloud.points, weights)
    tips, names = weights[features] * stretch, subject.feature_labels(features)
    for index, factor, side in zip(chosen, stretch, ("top", "right"), strict=True):
        secondary = ax.secondary_xaxis if side == "top" else ax.secondary_yaxis
        scale = secondary(side, (partial(np.multiply, 1 / factor), partial(np.multiply, factor)))
        axis = scale.xaxis if side == "top" else scale.yaxis
        axis.set_label_text(f"Loading on {subject.component_name(index)}")
    ax.use_sticky_edges = False
    longest = min(max(map(len, names), default=0), 30)
    ax.update_datalim(tips * (1.1 + 0.035 * longest, 1.2))  # room for the names beyond the tips
    ax.autoscale()
    if stretch[0] == stretch[1]:
        ax.set_aspect("equal", adjustable="datalim")
    cloud.colours.add_key(ax, gap=0.7)
    cloud.name_rows(ax, _draw_arrows(ax, cloud.points, tips, names))
    return ax


def correlation_circle(
    model: Any, *, components: Sequence[int] = (0, 1), top: int = 20, ax: "Axes | None" = None
) -> "Axes":
    """Plot each feature's correlations with two components as an arrow in the unit circle.

    The components explain a feature well if its arrow nears the circle. Two such features are
    correlated if their arrows point the same way, and unrelated if they are at right angles.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted model with `variables`, or a pipeline that holds one.
    components : sequence of int, default=(0, 1)
        Two indices, from 0.
    top : int, default=20
        The most arrows to draw, the longest first. The other features are dots.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    See Also
    --------
    biplot : Shows the rows too.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpupca import PCA, plot
    >>> ax = plot.correlation_circle(PCA(scale=True).fit(load_wine(as_frame=True).data))
    """
    from matplotlib.patches import Circle

    subject = Subject.of(model, "variables", "has no correlations. Use plot.loadings for it.")
    correlations = subject.model.variables().correlation
    chosen = subject.chosen(components, (2,))
    correlations = correlations[:, chosen]
    features = _strongest(correlations, top)
    ax, rest = axes_or_new(ax), np.delete(correlations, features, axis=0)
    ax.add_patch(Circle((0, 0), 1, fill=False, color="0.5", lw=0.8))
    ax.scatter(*rest.T, s=6, color="0.7", linewidths=0)
    draw_zero_lines(ax)
    ticks, (across, up) = np.linspace(-1, 1, 5), map(subject.component_label, chosen)
    ax.set(xticks=ticks, yticks=ticks, xlim=(-1.55, 1.55), ylim=(-1.15, 1.15), aspect="equal")
    ax.set(xlabel=f"Correlation with {across}", ylabel=f"Correlation with {up}")
    _draw_arrows(ax, rest[:0], correlations[features], subject.feature_labels(features))
    return ax


def _loadings(subject: Subject, chosen: list[int]) -> np.ndarray:
    return getattr(subject.model, "loadings_", subject.model.components_.T)[:, chosen]


def _strongest(weights: np.ndarray, top: int) -> np.ndarray:
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    lengths = np.linalg.norm(weights, axis=1)
    order = np.argsort(-lengths, kind="stable")[:top]
    return order[lengths[order] > ZERO_LOADING * lengths.max()]


def _stretch(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scores for each unit of loading, along both axes: alike unless that squashes the rows."""
    reaches, longest = np.quantile(abs(points), 0.98, axis=0), abs(weights).max(axis=0)
    if 0 < MOST_ELONGATION * reaches.min() < reaches.max() and longest.all():
        return reaches / longest
    reach = np.quantile(np.linalg.norm(points, axis=1), 0.98) or 1.0
    return np.full(2, reach / (np.linalg.norm(weights, axis=1).max() or 1.0))


def _draw_arrows(ax: Any, points: np.ndarray, tips: np.ndarray, names: list[str]) -> Page:
    arrow = {"arrowstyle": "-|>", "color": INK, "lw": 0.9, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
    page = Page(ax, points, tips)
    page.name(tips, names, fontsize="small", color=INK)
    return page
