"""Plots for choosing the number of components."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpupca.pca.selection import count_for_fraction
from gpupca.plot.common import ACCENT, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 60


def scree(model: Any, *, k: int | float | None = None, ax: "Axes | None" = None) -> "Axes":
    """Each component's share of the variance, the cumulative share, and the chosen k.

    `k` is a count or a fraction of the variance, by default all that the model kept. To see the
    spectrum past the choice, fit more components and pass the choice as `k`.
    """
    check_is_fitted(model)
    if not hasattr(model, "explained_variance_ratio_"):
        raise TypeError(f"{type(model).__name__} has no shares of variance for a scree plot.")
    shares = model.explained_variance_ratio_
    chosen = len(shares) if k is None else k
    if isinstance(chosen, float | np.floating):
        chosen = count_for_fraction(shares, 1.0, float(chosen))
    if not 1 <= chosen <= len(shares):
        raise ValueError(
            f"k={k} is outside the model's {len(shares)} components, which explain "
            f"{shares.sum():.1%}. Fit with a larger n_components."
        )
    ax = axes_or_new(ax)
    numbers, cumulative = np.arange(1, len(shares) + 1), np.cumsum(shares)
    few = len(shares) <= MOST_BARS
    if few:
        ax.bar(numbers, shares, label="each component")
    else:
        ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, label="each component")
    ax.plot(numbers, cumulative, color="tab:orange", marker="." if few else "", label="cumulative")
    ax.axvline(chosen, color=ACCENT, ls="--", label=f"k = {chosen} ({cumulative[chosen - 1]:.1%})")
    ax.set(xlabel="Component", ylabel="Share of variance", ylim=(0, 1.03))
    ax.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


def validation_curve(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A `PCRCV`'s held-out error for each number of components, with its standard error."""
    check_is_fitted(model)
    if not hasattr(model, "mse_path_"):
        raise TypeError(f"validation_curve takes a PCRCV, not {type(model).__name__}.")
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
