"""What a fresh process pays for the import and for its first fit_transform, beside scikit-learn.

A time is the median over several processes. A ratio is scikit-learn's time over ours.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import report
from benchmarks.data import Data, generate
from benchmarks.reference import Reference

SCRIPT = """
import json, sys, time
module, path, k = sys.argv[1:]
start = time.perf_counter()
PCA = __import__(module, fromlist=["PCA"]).PCA
times = {"import": time.perf_counter() - start}
import numpy
X = numpy.load(path)
for call in "first", "second":
    time.sleep(0.2)  # until BLAS's threads, which spin after the import, have stopped
    start = time.perf_counter()
    (model := PCA(int(k))).fit_transform(X)
    times[call] = time.perf_counter() - start
print(json.dumps(times | {"variances": model.explained_variance_.tolist()}))
"""
# Each input with its count of components, and the ratio aimed at with the kernels cached.
WORK = [
    (Data(2_000, 64), 8, 1.0),
    (Data(20_000, 128), 16, 1.0),
    (Data(200_000, 256), 32, 1.5),
    (Data(200_000, 768), 64, 2.0),
]
HEADER = [
    "first `fit_transform` in a process",
    "scikit-learn (error)",
    "gpupca, kernels cached (error)",
    "ratio",
    "target",
    "with nothing cached",
    "ratio of second calls",
]


def fresh_process(module: str, path: Path, k: int, cache: Path) -> dict:
    command = [sys.executable, "-c", SCRIPT, module, str(path), str(k)]
    caches = {"GPUPCA_CACHE_DIR": str(cache), "CUPY_CACHE_DIR": str(cache)}
    return json.loads(subprocess.check_output(command, env=os.environ | caches))


def median(runs: list[dict], name: str) -> float:
    return statistics.median(run[name] for run in runs)


def measure(data: Data, k: int, target: float, repeats: int) -> tuple[list[str], list, list]:
    """A row of the table, and the runs of gpupca and of scikit-learn."""
    ours, theirs, want = [], [], Reference(generate(data), k).variances[:k]
    with TemporaryDirectory() as folder:
        path, cache = Path(folder, "X.npy"), Path(folder, "cache")
        np.save(path, generate(data))
        cold = fresh_process("gpupca", path, k, cache)  # this fills the cache
        for _ in range(repeats):
            ours.append(fresh_process("gpupca", path, k, cache))
            theirs.append(fresh_process("sklearn.decomposition", path, k, cache))

    def cell(runs: list[dict]) -> str:
        error = np.abs(runs[0]["variances"] / want - 1).max()
        return f"{report.duration(median(runs, 'first'))} ({error:.1e})"

    first, second = (median(theirs, call) / median(ours, call) for call in ("first", "second"))
    extra = max(0.0, cold["first"] - median(ours, "first"))
    row = [f"{data}, k={k}", cell(theirs), cell(ours), report.times(first)]
    row.append(f"{target:g}x, {'met' if first >= target else 'missed'}")
    return [*row, f"{extra:.2f} s more", report.times(second)], ours, theirs


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="processes for each time")
    parser.add_argument("--quick", action="store_true", help="only the smallest input")
    options = parser.parse_args(arguments)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    print(report.markdown_table(HEADER, []))
    our_runs, their_runs = [], []
    for work in WORK[:1] if options.quick else WORK:
        row, ours, theirs = measure(*work, options.repeats)
        print(f"| {' | '.join(row)} |", flush=True)
        our_runs += ours
        their_runs += theirs
    ours, theirs = median(our_runs, "import"), median(their_runs, "import")
    print(
        f"\n`import gpupca` takes {report.duration(ours)}, and `import sklearn.decomposition` "
        f"{report.duration(theirs)}: {report.times(theirs / ours)}."
    )


if __name__ == "__main__":
    main()
