import os
import shutil
import sys
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from random import Random

import pytest

from gpupca.backends.choice import cuda_works
from tests.optional import Absent

if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        max_examples=30,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
# Child processes then find the checkout from any folder, installed or not.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

COMPILER = shutil.which(os.environ.get("CXX", "c++"))
HAS_GPU = cuda_works(os.getpid())


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """Each backend's name. Without a GPU, the CUDA backend runs on an emulated one."""
    if request.param == "cpu" or HAS_GPU:
        yield request.param
    else:
        from tests import emulation

        cuda_works.cache_clear()
        with emulation.install():
            yield request.param
        cuda_works.cache_clear()


@pytest.fixture(autouse=True)
def _emulator_needs_linux(monkeypatch):
    if sys.platform != "linux" or not COMPILER:
        reason = "the CUDA emulator needs Linux and a C++ compiler"
        monkeypatch.setattr("tests.emulation.install", lambda *_: pytest.skip(reason))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run at most this many cases of each test")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A seeded sample of each test's cases. scikit-learn's checks and the docs all stay."""
    if most := config.getoption("cases"):
        chosen = []
        for name, group in groupby(items, lambda item: item.nodeid.partition("[")[0]):
            cases = list(group)
            whole = len(cases) <= most or "estimator_checks" in name or "test_doc" in name
            chosen += cases if whole else Random(name).sample(cases, most)
        items[:] = chosen


def pytest_runtest_setup(item):
    for value in item.callspec.params.values() if hasattr(item, "callspec") else ():
        if type(value) is Absent:
            value.skip()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test, page or example that imports a package which is not installed is skipped.

    If gpupca itself asked for the package, other than to plot or export, that is a fault.
    """
    try:
        return (yield)
    except ImportError as error:
        missing = error if error.name else error.__cause__
        package = (getattr(missing, "name", None) or "gpupca").partition(".")[0]
        asker = Path(pytest.ExceptionInfo.from_exception(error).traceback[-1].path)
        ours = asker.is_relative_to(ROOT / "gpupca") and not {"plot", "export.py"} & {*asker.parts}
        if ours or find_spec(package):
            raise
        pytest.skip(f"needs {package}")
