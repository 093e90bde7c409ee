"""Holding new data to the columns of the training data, in the words of scikit-learn's errors."""

import warnings
from collections.abc import Hashable, Sequence

import numpy as np

NAMES_SHOWN = 5


def feature_names(labels: Sequence[Hashable] | None) -> np.ndarray | None:
    """The labels if all are text, as scikit-learn's `feature_names_in_` holds them."""
    kinds = {isinstance(label, str) for label in labels or ()}
    if len(kinds) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X "
            "mixes text with other labels. Convert them with X.columns = X.columns.astype(str)."
        )
    return np.array(labels, dtype=object) if kinds == {True} else None


def check_names(model: str, fitted: np.ndarray | None, labels: Sequence[Hashable] | None) -> None:
    if fitted is not None and labels is not None and fitted.tolist() == list(labels):
        return
    given = feature_names(labels)
    if fitted is None and given is None:
        return
    if fitted is None or given is None:
        has, way = ("has", "without") if fitted is None else ("does not have valid", "with")
        message = f"X {has} feature names, but {model} was fitted {way} feature names"
        warnings.warn(message, UserWarning, stacklevel=4)
        return
    differences = _listed("unseen at fit time", set(given) - set(fitted))
    differences += _listed("seen at fit time, yet now missing", set(fitted) - set(given))
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (differences or "Feature names must be in the same order as they were in fit.\n")
    )


def _listed(title: str, names: set[str]) -> str:
    shown = sorted(names)[:NAMES_SHOWN] + ["..."] * (len(names) > NAMES_SHOWN)
    return "".join([f"Feature names {title}:\n", *(f"- {name}\n" for name in shown)]) * bool(names)


def check_order(fitted: np.ndarray, labels: Sequence[Hashable]) -> None:
    """scikit-learn tracks only labels that are text, but numbers can be reordered too."""
    places = {label: place for place, label in enumerate(fitted)}
    for place, label in enumerate(map(str, labels)):
        if label != fitted[place] and label in places:
            raise ValueError(
                f"Column {label} is at position {place}, but was at {places[label]} in fit. "
                "Put the columns in the same order as in fit."
            )
