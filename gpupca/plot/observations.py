"""The rows, placed by their scores."""

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import fdtri

from gpupca.plot.colours import Colouring, colouring
from gpupca.plot.common import axes_or_new, draw_zero_lines
from gpupca.plot.entries import by_row
from gpupca.plot.labels import Names, Page, row_names
from gpupca.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_MARKERS = 20_000
PIXELS = 300
ROW_NAMES = {"fontsize": "x-small", "color": "0.3"}
NO_SCORES = "gives no scores. Plot a PCA of the same data."


def scores(
    model: Any,
    X: Any,
    color: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    labels: Any = None,
    ellipses: bool | float = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the rows of X by their scores on two or three components.

    Past 20,000 rows, a 2-D plot becomes a density image of all of them, and a 3-D plot shows a
    fixed random sample.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted model with `transform`, or a pipeline that holds one.
    X : array-like of shape (n_samples, n_features)
        The rows, in any container that the model takes.
    color : array-like of shape (n_samples,), default=None
        A class, a number or a date for each row. A Series is matched to a frame by its index.
    components : sequence of int, default=(0, 1)
        Two or three indices, from 0.
    labels : bool, int or array-like of shape (n_samples,), default=None
        True names the rows by the index of X, and a count names only so many, furthest out first.
        Or a name for each row, where None and "" are left out. At most 100 are drawn.
    ellipses : bool or float, default=False
        Draw the ellipse that would hold this proportion of each class, were it Gaussian. True
        is 0.95. Without classes there is one for all rows.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    See Also
    --------
    biplot : Adds an arrow for each feature.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpupca import PCA, plot
    >>> X, cultivar = load_wine(return_X_y=True)
    >>> ax = plot.scores(PCA(scale=True).fit(X), X, cultivar, labels=5, ellipses=True)
    """
    subject = Subject.of(model, "n_components_", NO_SCORES)
    chosen = subject.chosen(components, (2, 3))
    cloud = Cloud.of_scores(subject, X, chosen, color, labels)
    ax = draw_scores(subject, cloud, chosen, ellipses, ax)
    cloud.colours.add_key(ax)
    if len(chosen) == 3:
        for row, text in zip(*cloud.names, strict=True):
            ax.text(*cloud.points[row], f" {text}", **ROW_NAMES)
    else:
        cloud.name_rows(ax)
    return ax


class Cloud(NamedTuple):
    points: np.ndarray
    colours: Colouring
    names: Names

    @staticmethod
    def of_scores(subject: Subject, X: Any, chosen: list[int], color: Any, labels: Any) -> "Cloud":
        if not hasattr(subject.model, "transform"):
            raise TypeError(f"{type(subject.model).__name__} {NO_SCORES}")
        points, index = by_row(X, lambda rows: subject.model.transform(subject.rows(rows)))
        points = points[:, chosen].astype(np.float64)
        centred = points - points.mean(axis=0)
        remoteness = np.square(centred / (centred.std(axis=0) + 1e-300)).sum(axis=1)
        colours = colouring(color, index, len(points))
        return Cloud(points, colours, row_names(labels, index, remoteness))

    def draw(self, ax: Any) -> None:
        points, rgb = self.points, self.colours.rgb
        if len(points) > MOST_MARKERS and ax.name != "3d":
            return _draw_density(ax, points, rgb)
        # In random order, so that no class lies wholly on top of another.
        shown = np.random.default_rng(0).permutation(len(points))[:MOST_MARKERS]
        size = float(np.clip(1e3 / np.sqrt(len(shown)) / 3, 2, 30))
        unshaded = {"depthshade": False} if ax.name == "3d" else {}  # or no colour matches its key
        ax.scatter(*points[shown].T, c=rgb[shown], s=size, alpha=0.75, linewidths=0, **unshaded)
        if len(shown) < len(points):
            ax.set_title(f"{len(shown):,} of {len(points):,} rows, at random", fontsize="medium")

    def name_rows(self, ax: Any, page: Page | None = None) -> None:
        if self.names.texts:
            page = page or Page(ax, self.points)
            page.name(self.points[self.names.rows], self.names.texts, **ROW_NAMES)


def draw_scores(subject: Subject, cloud: Cloud, chosen: list[int], ellipses: Any, ax: Any) -> Any:
    level, solid = 0.95 if ellipses is True else ellipses, len(chosen) == 3
    if level and not (isinstance(level, Real) and 0 < float(level) < 1 and not solid):
        raise ValueError(
            f"ellipses={ellipses!r} must be True or a proportion between 0 and 1, "
            "and needs two components."
        )
    if ax is not None and (ax.name == "3d") != solid:
        raise ValueError(
            "Three components need an ax with projection='3d', and two need a flat one."
        )
    ax = axes_or_new(ax, projection="3d" if solid else None)
    cloud.draw(ax)
    for axis, index in zip("xyz", chosen, strict=False):
        ax.set(**{f"{axis}label": subject.component_label(index)})
    if solid:
        ax.set_box_aspect(None, zoom=0.9)
        return ax
    draw_zero_lines(ax)
    if level:
        _draw_ellipses(ax, cloud, float(level))
    if cloud.names.texts:
        ax.margins(0.1)
    return ax


def _draw_ellipses(ax: Any, cloud: Cloud, level: float) -> None:
    from matplotlib.patches import Ellipse

    colours = cloud.colours
    groups: list[tuple[np.ndarray, Any]] = [(cloud.points, "0.3")]
    if colours.codes is not None:
        groups = [(cloud.points[colours.codes == i], c) for i, (_, c) in enumerate(colours.classes)]
    for points, colour in groups:
        if len(points) < 3:
            continue
        variances, axes = np.linalg.eigh(np.cov(points.T))
        width, height = 2 * np.sqrt(2 * fdtri(2, len(points) - 1, level) * variances.clip(0))
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
        style = {"edgecolor": colour, "facecolor": (colour, 0.08), "zorder": 0.5}
        ax.add_patch(Ellipse(points.mean(axis=0), width, height, angle=angle, **style))
    ax.use_sticky_edges = False
    ax.autoscale()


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
