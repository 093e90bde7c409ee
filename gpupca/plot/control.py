"""The control chart of a Monitor."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.plot.common import ACCENT, axes_or_new, concise_dates, literal, on_host
from gpupca.plot.entries import by_row, entries
from gpupca.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STATISTICS = {"t2": ("Hotelling's T²", "C0"), "spe": ("Squared prediction error", "C2")}
MOST_POINTS = 4000


def control_chart(
    monitor: Any, X: Any, *, statistic: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot T² and the squared prediction error of each row against their limits, and mark alarms.

    Past 4,000 rows each point is the largest of a run of rows, so no alarm is hidden.

    Parameters
    ----------
    monitor : Monitor or Pipeline
        The fitted monitor, or a pipeline that holds it.
    X : array-like of shape (n_samples, n_features)
        New rows, in time order. A frame's index of rising dates or numbers becomes the x axis.
    statistic : {"t2", "spe"} or None, default=None
        One statistic, in its own units. None draws both, as multiples of their limits.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    See Also
    --------
    gpupca.Monitor : Computes the statistics, and names the features behind an alarm.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpupca import PCA, Monitor, plot
    >>> X = load_wine().data  # the second cultivar ends at row 130
    >>> ax = plot.control_chart(Monitor(PCA(3, scale=True)).fit(X[59:110]), X[110:150])
    """
    if statistic is not None and statistic not in STATISTICS:
        raise ValueError(f"statistic must be 't2', 'spe' or None for both, not {statistic!r}.")
    subject = Subject.of(monitor, "spe_limit_", "has no control limits. Fit a Monitor.")
    monitor = subject.model

    def pairs(rows: Any) -> np.ndarray:
        return np.column_stack(list(map(on_host, monitor.statistics(subject.rows(rows)))))

    found, index = by_row(X, pairs)
    by_name = dict(zip(STATISTICS, found.T, strict=True))
    times, title = _times(index, len(found))
    starts = np.arange(0, len(times), -(-len(times) // MOST_POINTS))
    ax, times, alarms = axes_or_new(ax), times[starts], []
    for name in [statistic] if statistic else STATISTICS:
        (text, colour), limit = STATISTICS[name], getattr(monitor, f"{name}_limit_")
        label = f"{text}: {np.mean(by_name[name] > limit):.1%} over"
        peaks = np.maximum.reduceat(by_name[name], starts)
        heights, marker = peaks / (1 if statistic else limit or 1), "." if len(times) < 100 else ""
        ax.plot(times, heights, color=colour, lw=0.8, marker=marker, label=label)
        alarms.append((times[peaks > limit], heights[peaks > limit]))
    label = f"limit, α = {monitor.alpha}"
    ax.axhline(limit if statistic else 1, color=ACCENT, ls="--", lw=1, label=label)
    size = 18 if len(times) < 300 else 6
    places = map(np.concatenate, zip(*alarms, strict=True))
    ax.scatter(*places, color=ACCENT, s=size, linewidths=0, zorder=3, label="alarm")
    ax.set(xlabel=title, ylabel=text if statistic else "Multiple of the limit", yscale="log")
    ax.yaxis.set_major_formatter("{x:g}")
    if ax.get_ylim()[1] < 100 * ax.get_ylim()[0]:
        ax.locator_params(axis="y", subs=(1, 2, 5))
    ax.yaxis.set_minor_formatter("")
    if times.dtype.kind == "M":
        concise_dates(ax.xaxis)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def _times(index: Any, count: int) -> tuple[np.ndarray, str]:
    """Each row's place along the x axis, and the name of that."""
    if index is not None and index.is_monotonic_increasing:
        found = entries(index, None, count, "The index")
        if found.known.dtype.kind in "iufM" and not found.missing.any():
            unnamed = "Time" if found.known.dtype.kind == "M" else "Row"
            return found.known, literal(found.name or unnamed)
    return np.arange(count), "Row"
