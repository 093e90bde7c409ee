"""Packages that a test may need and a machine may lack: `from tests.optional import da, pd`.

Each name is the real thing where it is installed. Otherwise it is a stand-in, and only the tests
that use it are skipped. A file that needs one package throughout calls `pytest.importorskip`.
"""

import os
from importlib import import_module
from importlib.util import find_spec

import pytest

# Names that differ from their module's. Any other name is imported as it is spelt.
MODULES = {"da": "dask.array", "dd": "dask.dataframe", "pd": "pandas", "pl": "polars"}


class Absent:
    """Gives more of itself while tests are collected, and skips the test that touches it."""

    def __init__(self, module):
        self._module = module

    def __call__(self, *arguments, **options):
        if "PYTEST_CURRENT_TEST" in os.environ:
            self.skip()
        return self

    def __getattr__(self, name):
        if name.startswith("_") or name == "pytestmark":  # pytest inspects every global
            raise AttributeError(name)
        return self()

    @property
    def __class__(self):
        """`isinstance` reads this, so a test that passes a stand-in on is skipped too."""
        return type(self())

    def skip(self):
        pytest.skip(f"needs {self._module}")


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    module = MODULES.get(name, name)
    try:
        return import_module(module)
    except ImportError:
        return Absent(module)


if find_spec("hypothesis"):
    from hypothesis import given, settings
    from hypothesis import strategies as st
else:
    st = Absent("hypothesis")

    def given(*strategies, **named):
        return pytest.mark.skip(reason="needs hypothesis")

    def settings(**options):
        return lambda test: test
