"""The one loop that decides precision: try the cheapest arithmetic, then mend or redo.

A caller says what each arithmetic would cost and how to attempt its result in one. The attempt
judges its own rounding against the caller's tolerance, and answers with the result, with a
`Doubt` that knows how to mend it, or with None.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Hardware
from gpupca.linalg.cost import eigen_seconds
from gpupca.linalg.promise import SINGLE
from gpupca.sources.base import is_small_integer, working_dtype
from gpupca.sources.centred import Centred

Result = TypeVar("Result")

# How precise each arithmetic is, in rank. See `Hardware.rates` for what they are.
RANKS = {
    "grid": 0,  # exact where it applies, but any other may follow where it does not
    **{"conditioned int16": 1, "int16": 1, "float16": 1},
    **{"float32": 2, "split": 3, "sparse": 4, "int8": 5, "float64": 5},
}
# These resolve null directions as float64 does.
EXACT = frozenset({"split", "sparse", "int8", "float64"})
# Under this many multiply-adds, float64 takes no noticeable time and is seldom in doubt.
NEGLIGIBLE_WORK = 8e6
# Up to this order, reading the data takes as long as float64 does.
NARROW_ORDER = 8
# Plain float32 is tried for at most one variance in this many ...
FLOAT32_DEPTH = 4
DOUBT_RISK = 0.4  # ... and is charged this part of an eigendecomposition
# Dither averages out over the long side, so 16-bit products need it to be long.
SHORTEST_DITHERED = 4096


@dataclass(kw_only=True)
class Record:
    """What really ran, for `plan_`."""

    passes: int = 0
    arithmetics: list[str] = field(default_factory=list)

    def note(self, arithmetic: str, passes: int = 1) -> None:
        self.passes += passes
        if arithmetic not in self.arithmetics:
            self.arithmetics.append(arithmetic)

    @property
    def arithmetic(self) -> str:
        return ", then ".join(self.arithmetics)


@dataclass(frozen=True)
class Doubt(Generic[Result]):
    """A result of which a part may miss its tolerance. `mend` answers as an attempt does."""

    mend: Callable[[], "Result | Doubt[Result] | None"]
    cost: float = 0.0  # in the units of the arithmetics' costs


def settle(
    costs: Mapping[str, float],
    attempt: Callable[[str], Result | Doubt[Result] | None],
    record: Record | None = None,
) -> Result | None:
    """The first result that holds, or None if not even the most precise arithmetic gave one.

    Each arithmetic tried is the cheapest that is more precise than the one before. A doubt is
    mended if that is cheaper than the next. `record` gets the names; attempts count their passes.
    """
    remaining = sorted(costs, key=costs.__getitem__)
    while remaining:
        arithmetic = remaining[0]
        remaining = [name for name in remaining if _rank(name) > _rank(arithmetic)]
        if record is not None:
            record.note(arithmetic, 0)
        outcome = attempt(arithmetic)
        while isinstance(outcome, Doubt):
            worthwhile = not remaining or outcome.cost < costs[remaining[0]]
            outcome = outcome.mend() if worthwhile else None
        if outcome is not None:
            return outcome
    return None


def _rank(name: str) -> float:
    """Any other name is the caller's own last resort."""
    return RANKS.get(name, math.inf)


def with_plain_origin(data: Centred) -> Centred:
    """With its origin rounded to the kind of the values, from which it comes off exactly."""
    dtype, origin = data.source.dtype, data.origin
    if origin is None or working_dtype(dtype) == FLOAT64:
        return data
    plain = np.rint(origin) if dtype.kind in "biu" else origin.astype(FLOAT32).astype(FLOAT64)
    return replace(data, origin=plain)


def float_costs(dtype: np.dtype, reduced: bool = True) -> dict[str, float]:
    """Relative costs for work on `dtype` in plain floats. `reduced` is whether float32 may hold."""
    if reduced and working_dtype(np.dtype(dtype)) == FLOAT32:
        return {"float32": 1.0, "float64": 2.0}
    return {"float64": 2.0}


def takes_float64(shape: tuple[int, int], dtype: np.dtype, stored: int | None = None) -> bool:
    """Whether no other arithmetic is worth a try for BᵀB, on any hardware."""
    long, order = shape
    slight = long * order * order / 2 <= NEGLIGIBLE_WORK or order <= NARROW_ORDER
    return stored is None and (slight or working_dtype(dtype) == FLOAT64)


def _float32_pays(hardware: Hardware, shape: tuple[int, int], count: int) -> bool:
    """Its errors may all agree, so it leaves small variances in doubt. Mending them takes further
    eigendecompositions, a risk that only a long product repays."""
    (long, order), rates = shape, hardware.rates
    saved = long * order * order / 2 * (1 / rates["float64"] - 1 / rates["float32"])
    if count * FLOAT32_DEPTH > order:
        return False
    return saved > DOUBT_RISK * eigen_seconds(hardware, order, count or None, SINGLE)


def scatter_costs(
    hardware: Hardware,
    shape: tuple[int, int],
    dtype: np.dtype,
    stored: int | None = None,
    *,
    whole: bool = False,
    count: int = 0,
    of: float = 0,
) -> dict[str, float]:
    """The seconds of BᵀB for B of this `shape`, in each arithmetic that has a fair chance.

    `dtype` and `stored` are the source's. `whole` says that B is neither scaled nor weighted, so
    integers stay whole. `count` is how many of its variances matter, or 0 if that is unknown. `of`
    is the length of a stream in which B is one batch.
    """
    (long, order), rates = shape, hardware.rates
    products, length = long * order * order / 2, max(long, of)
    compiled = length * order >= hardware.compiled_cells
    names = ["float64"]
    if not takes_float64(shape, dtype):
        offered = [name for name in ("int16", "float16") if name in rates]
        dithered = offered if compiled and length >= SHORTEST_DITHERED else []
        if whole and compiled and is_small_integer(dtype) and "int8" in rates:
            names += ["int8"]
        else:
            names += [*(dithered or ["float32"] * _float32_pays(hardware, shape, count)), "split"]
    costs = {name: products / rates[name] for name in names if name in rates}
    if stored is not None and "sparse" in rates and long * order >= hardware.compiled_cells:
        # A dense product first has to fill in every cell.
        filling = 8 * long * order / hardware.read_rate
        costs = {name: cost + filling for name, cost in costs.items()}
        costs["sparse"] = stored**2 / long / 2 / rates["sparse"]
    return costs
