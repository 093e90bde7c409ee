"""Checks of constructor parameters, which scikit-learn leaves until `fit`."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpupca.pca.selection import Selection
from gpupca.sources.weights import on_host

# Within this, scaled float32 values stay in range whenever their results do.
LARGEST_SCALE = 1e30
_CHOOSABLE = (str, bool, np.bool_, type(None))


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not (isinstance(value, _CHOOSABLE) and value in choices):
        options = ", ".join(map(repr, choices))
        raise ValueError(f"The {name!r} parameter must be one of {options}, not {value!r}.")


def check_number(
    name: str, value: Any, least: float, *, whole: bool = False, optional: bool = False
) -> None:
    if value is None and optional:
        return
    typed = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (typed and least <= float(value) and np.isfinite(float(value))):
        kind = "an integer" if whole else "a finite number"
        bound = f" of at least {least:g}" if np.isfinite(least) else ""
        raise ValueError(
            f"The {name!r} parameter must be {'None or ' * optional}{kind}{bound}, not {value!r}."
        )


def check_selection(n_components: Any, shape: tuple[int, int]) -> Selection:
    """`n_components` as a plain int, float, string or None."""
    if n_components is None or (
        isinstance(n_components, str) and n_components in ("mle", "parallel")
    ):
        return n_components
    if isinstance(n_components, int | Integral) and not isinstance(n_components, bool):
        if 0 <= int(n_components) <= min(shape):
            return int(n_components)
        raise ValueError(
            f"n_components={n_components} must be between 0 and min(n_samples, n_features)="
            f"{min(shape)}, with n_samples={shape[0]} and n_features={shape[1]}."
        )
    if isinstance(n_components, Real) and 0 < float(n_components) < 1:
        return float(n_components)
    raise ValueError(
        "The 'n_components' parameter must be an integer count, a fraction of the variance "
        f"strictly between 0 and 1, 'mle', 'parallel' or None, not {n_components!r}."
    )


def check_scale(
    scale: Any, columns: int, labels: np.ndarray | None, names: tuple[str, ...] = ()
) -> Any:
    """`scale` as a bool, one of `names`, or a new float64 divisor for each column."""
    if isinstance(scale, bool | np.bool_):
        return bool(scale)
    if isinstance(scale, str) and scale in names:
        return scale
    values = np.asarray(on_host(scale))
    if values.ndim == 0 or values.dtype.kind not in "iuf":
        options = ", ".join(map(repr, (True, False, *names)))
        raise ValueError(
            f"The 'scale' parameter must be one of {options}, or a divisor for each column, "
            f"not {scale!r}."
        )
    if values.shape != (columns,):
        raise ValueError(f"scale has shape {values.shape}, but X has {columns} columns.")
    if labels is not None and hasattr(scale, "keys"):  # a pandas Series
        given, own = list(map(str, scale.keys())), labels.tolist()
        if given != own and sorted(given) == sorted(own):
            raise ValueError(
                "scale names the columns of X in another order. Pass scale[X.columns]."
            )
    values = np.ma.filled(np.ma.asarray(on_host(scale), np.float64), np.nan).copy()
    usable = (values > 1 / LARGEST_SCALE) & (values < LARGEST_SCALE)
    if not usable.all():
        column = int(usable.argmin())
        raise ValueError(
            f"scale must lie between {1 / LARGEST_SCALE:g} and {LARGEST_SCALE:g}, but is "
            f"{values[column]} for column {column}. Use 1 to leave a column as it is."
        )
    return values


def check_enough_rows(rows: int, weights: np.ndarray | None = None) -> None:
    if rows < 2:
        raise ValueError("X has 1 sample, and a variance needs at least 2. Pass more rows.")
    if weights is not None and not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    if weights is not None and weights.sum() <= 1:
        raise ValueError(
            f"sample_weight sums to {weights.sum():g}. Weights count as repeats of a row, so a "
            "variance needs a sum above 1: rescale them, for example to a mean of 1."
        )


def seed_from(random_state: Any) -> int:
    """None means a fixed seed, so that a fit repeats by default."""
    if random_state is None:
        return 0
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))
