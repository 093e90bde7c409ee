"""The loop that picks an arithmetic, and mends or redoes."""

import numpy as np
import pytest

from gpupca.backends.base import Hardware
from gpupca.linalg.precision import Doubt, Record, scatter_costs, settle

COSTS = {"int16": 1.0, "float32": 2.0, "split": 9.0, "float64": 4.0}


def test_each_try_is_the_cheapest_that_is_more_precise():
    record = Record()
    assert settle(COSTS, lambda name: None, record) is None
    assert record.arithmetic == "int16, then float32, then float64"


@pytest.mark.parametrize(("cost", "expected"), [(1.5, "mended"), (2.5, "float32")])
def test_a_doubt_is_mended_only_if_that_is_cheaper_than_a_redo(cost, expected):
    def attempt(name):
        return Doubt(lambda: "mended", cost) if name == "int16" else name

    assert settle(COSTS, attempt) == expected


def test_a_mend_that_fails_leads_to_a_redo_and_the_last_is_always_tried():
    def attempt(name):
        return Doubt(lambda: name, np.inf) if name == "float64" else Doubt(lambda: None)

    assert settle(COSTS, attempt) == "float64"


@pytest.mark.parametrize(
    ("dtype", "whole", "expected"),
    [("f4", True, "int16"), ("u1", True, "int8"), ("u1", False, "int16"), ("f8", True, "float64")],
)
def test_only_arithmetics_that_suit_the_values_are_offered(dtype, whole, expected):
    rates = {"float64": 1, "float32": 2, "int16": 4, "int8": 3}
    hardware = Hardware("cpu", 0, 0, rates, 1, 1, 1, 1, 1)
    costs = scatter_costs(hardware, (100_000, 50), np.dtype(dtype), whole=whole)
    assert min(costs, key=costs.get) == expected
