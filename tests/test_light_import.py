"""Heavy libraries load only when they are used."""

import subprocess
import sys

SCRIPT = """
import sys

# scikit-learn loads some optional libraries by itself; only what gpupca adds is at issue.
import sklearn.base
before = set(sys.modules)

def report():
    heavy = {"cupy", "dask", "distributed", "h5py", "llvmlite", "matplotlib", "numba", "polars",
             "ml_dtypes", "torch", "zarr"}
    print(sorted(heavy & set(sys.modules) - before))

import gpupca
report()

import numpy
X = numpy.random.default_rng(0).standard_normal((200, 10), numpy.float32)
gpupca.PCA(3).fit(X).transform(X[:1])
report()
"""


def test_neither_the_import_nor_a_small_fit_loads_a_heavy_library(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
    assert output.splitlines() == ["[]", "[]"]
