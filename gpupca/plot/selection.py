"""Plots for choosing the number of components."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.pca.selection import count_for_fraction
from gpupca.plot.common import ACCENT, axes_or_new
from gpupca.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 60


def scree(model: Any, *, k: int | float | None = None, ax: "Axes | None" = None) -> "Axes":
    """Plot each component's proportion of the variance, and on a second axis their running sum.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted model with ``explained_variance_ratio_``, or a pipeline that holds one.
    k : int, float or None, default=None
        The count to mark, or a proportion of the variance to reach. None is all that the model
        kept. To see the spectrum past your choice, fit more components and pass it here.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes of the bars.

    See Also
    --------
    validation_curve : Chooses the count by the error of a regression.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpupca import PCA, plot
    >>> ax = plot.scree(PCA(scale=True).fit(load_wine().data), k=0.8)
    """
    lack = "has no proportions of variance for a scree plot."
    ratios = Subject.of(model, "explained_variance_ratio_", lack).model.explained_variance_ratio_
    chosen = len(ratios) if k is None else k
    if isinstance(chosen, float | np.floating):
        chosen = count_for_fraction(ratios, 1.0, float(chosen))
    if not 1 <= chosen <= len(ratios):
        raise ValueError(
            f"k={k} is outside the model's {len(ratios)} components, which explain "
            f"{ratios.sum():.1%}. Fit with a larger n_components."
        )
    ax = axes_or_new(ax)
    numbers, cumulative = np.arange(1, len(ratios) + 1), np.cumsum(ratios)
    few = len(ratios) <= MOST_BARS
    if few:
        bars = ax.bar(numbers, ratios)
    else:
        bars = ax.stairs(ratios, np.arange(len(ratios) + 1) + 0.5, fill=True)
    mark = ax.axvline(chosen, color=ACCENT, ls="--", lw=1)
    ax.set(xlabel="Component", ylabel="Proportion of variance", xlim=(0.4, len(ratios) + 0.6))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    # On one axis, the sum would flatten the elbow.
    twin = ax.twinx()
    (line,) = twin.plot(numbers, cumulative, color="tab:orange", marker="." if few else "")
    twin.set(ylabel="Cumulative proportion", ylim=(0, 1.03 * max(1, cumulative[-1])))
    twin.yaxis.label.set_color("tab:orange")
    for axis in (ax.yaxis, twin.yaxis):
        axis.set_major_formatter(lambda ratio, _: f"{100 * ratio:.4g}%")
    names = ["each component", "cumulative", f"k = {chosen} ({cumulative[chosen - 1]:.1%})"]
    ax.legend(
        [bars, line, mark], names, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False
    )
    return ax


def validation_curve(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the held-out error for each number of components, with its standard error.

    Parameters
    ----------
    model : PCRCV or Pipeline
        The fitted model, or a pipeline that holds it.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    See Also
    --------
    scree : Chooses the count by the variance of X alone.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpupca import PCRCV, plot
    >>> ax = plot.validation_curve(PCRCV().fit(*load_diabetes(return_X_y=True)))
    """
    model = Subject.of(model, "mse_path_", "has no held-out errors. Fit a PCRCV.").model
    errors = model.mse_path_
    numbers, mean, folds = np.arange(1, len(errors) + 1), errors.mean(axis=1), errors.shape[1]
    ax = axes_or_new(ax)
    ax.plot(numbers, mean, marker=".", label=f"mean of {folds} folds")
    if folds > 1:
        spread = errors.std(axis=1, ddof=1) / np.sqrt(folds)
        ax.fill_between(numbers, mean - spread, mean + spread, alpha=0.2, label="standard error")
    ax.axvline(model.n_components_, color=ACCENT, ls="--", label=f"k = {model.n_components_}")
    ax.set(xlabel="Components", ylabel="Held-out mean squared error")
    if mean.max() > 30 * mean.min() > 0:
        ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax
