"""Random workloads over the whole public surface. A seed and an index name one for good."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from benchmarks import real, variant_tasks
from benchmarks.containers import HOST_CONTAINERS
from benchmarks.data import SPECTRA, Data
from benchmarks.factor_tasks import Batched, Rotated, Svd
from benchmarks.field_tasks import Eofs, MeanFilled
from benchmarks.pca_tasks import Apply, Fit, Stream, Watch
from benchmarks.task import Task
from benchmarks.workload import Workload

T = TypeVar("T")

# Common choices are repeated, so that they are drawn about as often as users bring them.
CALLS = ["fit"] * 8 + ["fit_transform", "transform", "variant"] * 3
CALLS += ["inverse_transform", "partial_fit", "score", "monitor", "svd", "batched", "field"]
KINDS = ["power"] * 4 + ["flat", "steep", "deficient", "patches"] * 2 + ["digits"]
KINDS += ["relu", "relu_layernorm", *real.DOWNLOADED]
DTYPES = ["float32"] * 8 + ["float64"] * 5
DTYPES += ["float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool"]
CONTAINERS = ["numpy"] * 8 + ["fortran", *HOST_CONTAINERS]
FLOATS = ["float32", "float64"]
# Bounds n·d·min(n, d) by this many times the cell limit, so that a full SVD takes seconds.
WORK_PER_CELL = 400
# The largest order at which a contender that solves for every eigenpair is worth waiting for.
FULL_EIGH_ORDER = 2000


class _Dice:
    def __init__(self, seed: int, index: int, min_cells: int, max_cells: int) -> None:
        self.rng = np.random.default_rng([seed, index])
        self.min_cells, self.max_cells = min_cells, max_cells

    def pick(self, options: Sequence[T]) -> T:
        return options[self.rng.integers(len(options))]

    def size(self, low: int, high: int) -> int:
        """Uniform in the logarithm, so every order of magnitude counts alike."""
        return min(high, int(math.exp(self.rng.uniform(math.log(low), math.log(high + 1)))))

    def data(self, rows: tuple[int, int], columns: tuple[int, int], dtypes: Sequence[str]) -> Data:
        # Some variants are drawn only at sizes that their peers can manage.
        least = min(self.min_cells, rows[1] * columns[1] // 4)
        while True:
            n, d = self.size(*rows), self.size(*columns)
            if (
                least <= n * d <= self.max_cells
                and n * d * min(n, d) <= WORK_PER_CELL * self.max_cells
            ):
                return Data(n, d, self.pick(dtypes), seed=int(self.rng.integers(1 << 31)))


def draw(
    seed: int, index: int, max_cells: int, backend: str = "cpu", min_cells: int = 0
) -> Workload:
    dice = _Dice(seed, index, min_cells, max_cells)
    call = dice.pick(CALLS)
    container = "numpy" if backend == "cpu" else "cupy"
    if call == "variant":
        task, data = _variant(dice)
    elif call in ("svd", "batched", "field"):
        task, data = {"svd": _svd, "batched": _batched, "field": _field}[call](dice)
    elif call in ("partial_fit", "score", "monitor"):
        task, data = _model_call(dice, call, backend)
    elif backend == "cuda":
        task, data = _gpu_call(dice, call)
        container = dice.pick(["cupy", "cupy", "numpy"])
    else:
        task, data, container = _cpu_call(dice, call)
    return Workload(f"{seed}:{index}", task, data, None, container, backend)


def _any_data(dice: _Dice, dtypes: Sequence[str]) -> Data:
    data = dice.data((100, 10_000_000), (2, 200_000), dtypes)
    kinds = [kind for kind in KINDS if kind != "digits" or dice.min_cells <= 1797 * 64]
    data = replace(data, kind=dice.pick(kinds))
    if data.kind == "digits":
        return replace(data, rows=1797, columns=64)
    if data.kind not in SPECTRA and data.kind != "patches":
        # A network's features are floats, and no more than its layer has.
        dtype = data.dtype if "float" in data.dtype else "float32"
        columns = max(16, min(data.columns, real.DOWNLOADED.get(data.kind, 4096)))
        cells = max(data.rows * data.columns, 100 * columns)
        return replace(
            data, rows=min(cells, dice.max_cells) // columns, columns=columns, dtype=dtype
        )
    if data.kind != "patches" and data.dtype in FLOATS:
        return replace(data, offset=dice.pick([0, 1, 1, 1, 1000]))
    return data


def _count(dice: _Dice, data: Data) -> int | float | None:
    count = dice.size(1, min(data.rows, data.columns))
    return dice.pick([count] * 5 + [None, None, dice.pick([0.5, 0.9, 0.95, 0.99])])


def _solvers(data: Data, k: int | float | None) -> tuple[str, ...]:
    solvers = ["full"]
    if data.columns <= max(data.rows, FULL_EIGH_ORDER):
        solvers.append("covariance_eigh")
    if isinstance(k, int) and 4 * k <= min(data.rows, data.columns):
        solvers.append("randomized")
    return tuple(solvers)


def _pca_task(
    dice: _Dice, call: str, data: Data, k: int | float | None, against: list[str], sliced: bool
) -> Task:
    if call.startswith("fit"):
        return Fit(k, call, tuple(against), _solvers(data, k) if call == "fit" else ())
    return Apply(k, call, tuple(against), one_row=sliced and dice.rng.random() < 0.2)


def _cpu_call(dice: _Dice, call: str) -> tuple[Task, Data, str]:
    data, container = _any_data(dice, DTYPES), dice.pick(CONTAINERS)
    k, against = _count(dice, data), ["scikit-learn", "intelex"]
    if data.columns > max(data.rows, FULL_EIGH_ORDER):
        against.remove("intelex")  # it may form a d x d matrix of wide data, which takes hours
    if container in ("csr", "csc"):
        # SciPy has no 16-bit floats, and scikit-learn takes sparse data only for some k.
        dtype = "float32" if "float16" in data.dtype else data.dtype
        data = replace(data, dtype=dtype, offset=1, density=dice.pick([0.01, 0.05, 0.2]))
        if data.kind not in SPECTRA:  # real sparse data is counts
            kind = dice.pick(list(real.SPARSE))
            data = replace(data, kind=kind, dtype=dice.pick(FLOATS), density=None)
        k = dice.size(1, min(data.rows - 1, data.columns - 1, 100))
        against = ["scikit-learn"]
    elif data.dtype == "bfloat16" and container not in ("numpy", "fortran", "strided"):
        container = "torch"  # files and frames cannot hold it
    elif container in ("pandas", "polars") and data.columns > 5000:
        container = "fortran"
    small = min(data.rows, data.columns) <= FULL_EIGH_ORDER
    if (
        isinstance(k, int)
        and small
        and container not in ("csr", "csc")
        and call != "inverse_transform"
    ):
        against.append("faiss")
    return _pca_task(dice, call, data, k, against, container == "numpy"), data, container


def _gpu_call(dice: _Dice, call: str) -> tuple[Task, Data]:
    data = _any_data(dice, FLOATS)
    k, against = _count(dice, data), []
    counted = isinstance(k, int)
    if call != "inverse_transform":
        tall = data.columns <= 10 * FULL_EIGH_ORDER
        against += ["scikit-learn on torch"] * tall
        against += ["scikit-learn on torch, randomized"] * counted
        against += ["torch.pca_lowrank"] * (counted and call == "fit")
        against += ["cuML's algorithm"] * (counted and call == "fit" and tall)
    return _pca_task(dice, call, data, k, against, True), data


def _model_call(dice: _Dice, call: str, backend: str) -> tuple[Task, Data]:
    """Calls that need a d x d matrix, or variance left beyond the components."""
    data = dice.data((100, 10_000_000), (4, 1000), FLOATS)
    data = replace(data, kind=dice.pick(["power", "flat", "patches"]))
    k = dice.size(1, min(data.rows, data.columns) // 2)
    if call == "score":
        return Apply(k, call, ("scikit-learn",) if backend == "cpu" else ()), data
    if call == "monitor":
        return Watch(k, one_row=dice.rng.random() < 0.3), data
    return Stream(k, dice.size(max(k, data.rows // 300), data.rows)), data


def _svd(dice: _Dice) -> tuple[Task, Data]:
    data = dice.data((200, 200_000), (100, 15_000), FLOATS)
    data = replace(data, kind=dice.pick(["tfidf", "log_counts", "power", "patches"]))
    k = dice.size(1, min(150, data.rows // 2, data.columns // 2))
    return Svd(k, function=dice.rng.random() < 0.5), data


def _batched(dice: _Dice) -> tuple[Task, Data]:
    data = dice.data((1000, 10_000_000), (2, 100), FLOATS)
    data = replace(data, kind=dice.pick(["power", "patches"]), offset=1)
    rows = dice.size(8, min(5000, data.rows // 20))
    return Batched(dice.size(1, min(rows - 1, data.columns)), rows), data


def _field(dice: _Dice) -> tuple[Task, Data]:
    k = dice.size(1, 30)
    if dice.rng.random() < 0.5:
        return Eofs(k), dice.data((100, 2000), (200, 30_000), FLOATS)
    data = dice.data((100, 10_000_000), (32, 2000), FLOATS)
    return MeanFilled(k), replace(data, kind=dice.pick(["power", "patches"]))


def _variant(dice: _Dice) -> tuple[Task, Data]:
    """Sizes at which the peer finishes within seconds."""
    k = dice.size(1, 8)
    task, rows, columns = dice.pick(
        [
            (variant_tasks.Kernel(k), (100, 5000), (4, 500)),
            (variant_tasks.Landmarks(k, dice.size(50, 500)), (1000, 100_000), (4, 200)),
            (variant_tasks.Sparse(k, dice.pick([1, 2, 5])), (200, 3000), (16, 300)),
            (variant_tasks.Robust(dice.pick([0, 0.01])), (100, 1000), (100, 500)),
            (variant_tasks.Trimmed(k), (200, 5000), (16, 40)),
            (variant_tasks.Missing(k), (200, 30_000), (24, 200)),
            (variant_tasks.Regression(k), (100, 1_000_000), (16, 5000)),
            (variant_tasks.CrossValidation(k + 1), (100, 50_000), (16, 500)),
            (Rotated(k + 1), (100, 1_000_000), (16, 1000)),
            (variant_tasks.Pruning(dice.pick([0.5, 0.9])), (100, 1_000_000), (16, 2000)),
        ]
    )
    if isinstance(task, variant_tasks.Robust):
        return task, replace(dice.data(rows, columns, ["float64"]), kind="low_rank", offset=0)
    return task, dice.data(rows, columns, FLOATS)
