"""What a fresh process pays for the import and for its first fit."""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from typing import Any

SCRIPT = """
import json, sys, time
module, rows, columns = sys.argv[1], *map(int, sys.argv[2:])
start = time.perf_counter()
PCA = __import__(module, fromlist=["PCA"]).PCA
seconds = [time.perf_counter() - start]
import numpy
X = numpy.random.default_rng(0).standard_normal((rows, columns), numpy.float32)
for _ in range(2):
    start = time.perf_counter()
    PCA(8).fit(X)
    seconds.append(time.perf_counter() - start)
print(json.dumps(dict(zip(["import", "first fit", "second fit"], seconds))))
"""
SHAPES = ((2_000, 64), (200_000, 256))
# In this order, the first run of gpupca fills the cache that the second finds.
RUNS = (
    ("gpupca, first use ever", "gpupca"),
    ("gpupca, kernels cached", "gpupca"),
    ("scikit-learn", "sklearn.decomposition"),
)


def measure_startup() -> list[dict[str, Any]]:
    records = []
    for rows, columns in SHAPES:
        with TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache}
            for name, module in RUNS:
                command = [sys.executable, "-c", SCRIPT, module, str(rows), str(columns)]
                seconds = json.loads(subprocess.check_output(command, env=environment))
                records.append({"name": name, "shape": f"{rows:,} x {columns}", "seconds": seconds})
    return records
