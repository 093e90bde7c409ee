"""Values with one entry for each row, such as colours and labels, matched to the rows."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gpupca.plot.common import on_host
from gpupca.sources.results import by_partition, is_lazy_frame


class Entries(NamedTuple):
    known: np.ndarray  # the entries that are not missing
    missing: np.ndarray  # a mask of the rows
    name: Any = None
    categories: tuple[Any, ...] = ()  # in the order that their type declares
    ordered: bool = False


def index_of(X: Any) -> Any:
    """The index of a pandas frame, or None."""
    return X.index if nw.dependencies.is_pandas_dataframe(X) else None


def by_row(X: Any, function: Callable[[Any], Any]) -> tuple[np.ndarray, Any]:
    """The matrix that `function` gives for X, on the host, and its rows' index if X has one."""
    if not is_lazy_frame(X):
        return on_host(function(X)), index_of(X)
    frame = by_partition(X, lambda part: type(part)(on_host(function(part)), part.index))
    return frame.to_numpy(), frame.index


def entries(given: Any, index: Any, count: int, parameter: str) -> Entries:
    """`given` in the order of the rows, whose pandas index is `index` if they have one."""
    pandas: Any = sys.modules.get("pandas")
    if pandas and hasattr(given, "__dask_graph__") and hasattr(given, "index"):
        given = given.compute()
    if pandas and isinstance(given, pandas.Index | pandas.api.extensions.ExtensionArray):
        given, index = pandas.Series(given.to_flat_index() if _has_levels(given) else given), None
    if pandas and isinstance(given, pandas.Series):
        found = _of_pandas(pandas, given if index is None else _aligned(given, index, parameter))
    elif nw.dependencies.is_into_series(given):
        found = _of_series(nw.from_native(given, series_only=True))
    else:
        found = _of_array(given)
    if found.missing.shape != (count,):
        raise ValueError(
            f"{parameter} must have one entry for each of the {count} rows, "
            f"not shape {found.missing.shape}."
        )
    if found.known.dtype == object and not found.categories:
        return found._replace(known=_plain(found.known))
    return found


def _has_levels(given: Any) -> bool:
    return getattr(given, "nlevels", 1) > 1


def _aligned(series: Any, index: Any, parameter: str) -> Any:
    if series.index.equals(index):
        return series
    shared = (
        index.isin(series.index) if index.nlevels == series.index.nlevels else np.zeros(1, bool)
    )
    if shared.all() and series.index.is_unique:
        return series.reindex(index)
    # An index that merely counts the rows, or one of another kind, says nothing about them.
    if not shared.any() or any(_counts_rows(one) for one in (index, series.index)):
        return series
    raise ValueError(
        f"The index of {parameter} lacks or repeats some labels of X's. Pass a Series with one "
        f"entry for each label, or {parameter}.to_numpy() to match by position."
    )


def _counts_rows(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _of_pandas(pandas: Any, series: Any) -> Entries:
    missing, dtype = series.isna().to_numpy(), series.dtype
    known = series[~missing]
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = tuple(dtype.categories)
        return Entries(known.to_numpy(object), missing, series.name, categories, dtype.ordered)
    if isinstance(dtype, pandas.PeriodDtype):
        known = known.dt.to_timestamp()
    elif isinstance(dtype, pandas.DatetimeTZDtype):
        known = known.dt.tz_localize(None)
    return Entries(known.to_numpy(), missing, series.name)


def _of_series(series: Any) -> Entries:
    missing, known = series.is_null().to_numpy(), series.drop_nulls()
    if series.dtype in (nw.Enum, nw.Categorical) and nw.is_ordered_categorical(series):
        categories = tuple(series.cat.get_categories().to_list())
        return Entries(np.array(known.to_list(), object), missing, series.name, categories, True)
    return Entries(known.to_numpy(), missing, series.name)


def _of_array(given: Any) -> Entries:
    # Among text, NumPy would make "nan" of a NaN.
    values = np.array(given, object) if isinstance(given, list | tuple) else on_host(given)
    missing = np.ma.getmaskarray(given if np.ma.isMaskedArray(given) else values)
    missing = missing | (values != values)
    if values.dtype == object:
        missing |= np.equal(values, np.array(None))
    # A Dask array's name is not for people.
    name = None if hasattr(given, "chunks") else getattr(given, "name", None)
    return Entries(values[~missing], missing, name)


def _plain(objects: np.ndarray) -> np.ndarray:
    """Objects as numbers or dates if they all are, and else as text."""
    if len(objects) and all(hasattr(one, "timetuple") for one in objects):
        naive = [one.replace(tzinfo=None) if hasattr(one, "hour") else one for one in objects]
        return np.array(naive, "datetime64")
    if all(np.isscalar(one) for one in objects):
        plain = np.array(objects.tolist())
        if plain.dtype != object:
            return plain
    return np.array([str(one) for one in objects])
