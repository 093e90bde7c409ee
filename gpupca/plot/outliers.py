"""The outlier map of a TrimmedPCA."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.plot.colours import Colouring, colouring
from gpupca.plot.common import ACCENT, axes_or_new
from gpupca.plot.entries import index_of
from gpupca.plot.labels import row_names
from gpupca.plot.observations import Cloud
from gpupca.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def outlier_map(
    model: Any, X: Any = None, color: Any = None, *, labels: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot each training row's distance along the components against its distance from them.

    Rows to the right of the vertical limit are extreme, but follow the pattern of the rest. Rows
    above the horizontal limit break it.

    Parameters
    ----------
    model : TrimmedPCA or Pipeline
        The fitted model, or a pipeline that holds it.
    X : array-like of shape (n_samples, n_features), default=None
        The training rows. Only a frame's index is read, for `labels` and `color`.
    color : array-like of shape (n_samples,), default=None
        As for `scores`. None marks the rows of ``outlier_mask_``.
    labels : bool, int or array-like of shape (n_samples,), default=None
        As for `scores`, except that True names only the outliers.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    See Also
    --------
    control_chart : Judges new rows against limits.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpupca import TrimmedPCA, plot
    >>> ax = plot.outlier_map(TrimmedPCA(3, scale=True).fit(load_wine().data), labels=True)
    """
    from matplotlib.colors import to_rgb

    model = Subject.of(model, "outlier_mask_", "has no outlier map. Fit a TrimmedPCA.").model
    outlying, limits = model.outlier_mask_, (model.score_limit_, model.orthogonal_limit_)
    points = np.column_stack([model.score_distances_, model.orthogonal_distances_])
    if X is not None and (n := np.shape(X)[0]) != len(points):
        raise ValueError(
            f"The map shows the {len(points)} training rows, but X has {n}. To judge new rows, "
            "use Monitor and plot.control_chart."
        )
    index = index_of(X)
    if color is None:
        palette, count = np.array([to_rgb("C0"), to_rgb(ACCENT)]), int(outlying.sum())
        key = (f"kept ({len(points) - count:,})", palette[0]), (f"outliers ({count:,})", palette[1])
        colours = Colouring(palette[outlying * 1], classes=key)
    else:
        colours = colouring(color, index, len(points))
    excess = (points / np.where(limits, limits, np.inf)).max(axis=1)
    remoteness = excess + outlying * excess.max()
    names = row_names(int(outlying.sum()) if labels is True else labels, index, remoteness)
    ax, cloud = axes_or_new(ax), Cloud(points, colours, names)
    cloud.draw(ax)
    for line, limit in zip((ax.axvline, ax.axhline), limits, strict=True):
        line(limit, color="0.3", ls="--", lw=1)
    right, top = 1.1 * np.maximum(points.max(axis=0), limits)
    ax.set(xlim=(0, right or 1), xlabel="Score distance")
    ax.set(ylim=(0, top or 1), ylabel="Orthogonal distance")
    colours.add_key(ax)
    cloud.name_rows(ax)
    return ax
