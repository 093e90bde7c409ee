"""What the GPU workloads cost, counted on the emulator: `python -m benchmarks.traffic [WORD]`.

It exits with 1 if a count is over its budget. Counts are not timings. The workloads are small, so
the emulated devices have few threads, whose scratch space would otherwise outweigh the data.
"""

import re
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import ThreadpoolController

import gpupca
from benchmarks.data import Data, generate
from gpupca.backends.base import FLOAT32
from gpupca.backends.cuda import CudaBackend, passes
from gpupca.backends.cuda.launch import Program
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.krylov import EXTRA, block_krylov
from gpupca.linalg.promise import SINGLE
from gpupca.sources import as_source
from tests import emulation
from tests.emulation import Counts, counting
from tests.emulation.nvrtc import compiled

H100, RTX_4090 = (replace(model, threads=32) for model in (emulation.H100, emulation.RTX_4090))
REAL_SETS = [
    Data(8192, 192, "uint8", "patches"),
    *(Data(8192, 192, kind=kind) for kind in ("patches", "relu", "relu_layernorm", "log_counts")),
    Data(256, 3072, kind="patches"),
]


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    most: float

    @property
    def holds(self) -> bool:
        return self.value <= self.most

    def __str__(self) -> str:
        verdict = "budget" if self.holds else "OVER ITS BUDGET OF"
        return f"{self.name}: {self.value:,.4g} ({verdict} {self.most:g})"


@dataclass(frozen=True)
class Outcome:
    figures: list[Figure]
    counts: Counts | None = None
    input_bytes: int = 0


@contextmanager
def on_device(model: emulation.Model = H100) -> Iterator[CudaBackend]:
    with emulation.install(model):
        backend = CudaBackend()
        # The self-checks have work of their own.
        gpupca.PCA(2, backend="cuda").fit_transform(spiked(8192, 64))
        yield backend


def spiked(rows: int, columns: int, rank: int = 40) -> np.ndarray:
    """A decaying spectrum over noise, with means as large as the cells' standard deviations."""
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    X = normal((rows, rank)) / np.arange(1, rank + 1, dtype=np.float32) @ normal((rank, columns))
    X += 0.1 * normal(X.shape)
    X += normal(columns)
    return X


def counted(call: Callable[[Any], Any], X: np.ndarray) -> Counts:
    with on_device() as backend:
        there = backend.asarray(X)
        with counting() as counts:
            call(there)
    return counts


def bytes_moved(call: Callable[[Any], Any], X: np.ndarray, most: float) -> Outcome:
    counts = counted(call, X)
    return Outcome([Figure("bytes a byte", counts.bytes_moved / X.nbytes, most)], counts, X.nbytes)


def transform() -> Outcome:
    X = spiked(16_384, 768)
    return bytes_moved(
        gpupca.PCA(64, backend="cpu").fit(X[:500]).set_params(backend="auto").transform, X, 1.2
    )


def krylov_step(shape: tuple[int, int], half: bool, most: float, count: int = 16) -> Outcome:
    """The bytes are the product's, as the basis does not grow with the long side. The waits are
    the whole step's."""
    X, products, waits = spiked(*shape), [], []
    with on_device() as backend, backend.activate():
        source = as_source(backend.asarray(X))
        columns = measure_columns(backend, source, center=True, scale=False, weights=None)
        data = columns.data.T if shape[0] < shape[1] else columns.data
        rounded = backend.rounded_normal_product(data, len(X) * columns.variance) if half else None

        def apply(vectors: Any) -> Any:
            waits.append(search.synchronisations)
            with counting() as counts:
                products.append(counts)
                if rounded:
                    return rounded(vectors)
                return backend.normal_product(data, vectors.astype(FLOAT32))

        with counting() as search:
            block_krylov(backend, apply, min(shape), count, SINGLE, block=count + EXTRA, noise=2e-6)
    figures = [
        Figure("bytes a byte", products[-1].bytes_moved / X.nbytes, most),
        Figure("synchronisations a step", statistics.median_high(np.diff(waits)), 2),
    ]
    return Outcome(figures, products[-1], X.nbytes)


def krylov_host_threads() -> Outcome:
    blas, threads, cholesky = ThreadpoolController().select(user_api="blas"), [], np.linalg.cholesky

    def watched(matrix: np.ndarray) -> np.ndarray:
        threads.extend(library.num_threads for library in blas.lib_controllers)
        return cholesky(matrix)

    X = spiked(1000, 400)
    with blas.limit(limits=2), patch("numpy.linalg.cholesky", watched):
        counts = counted(gpupca.PCA(8, svd_solver="randomized").fit, X)
    return Outcome([Figure("BLAS threads", max(threads, default=1), 1)], counts, X.nbytes)


def quantiles() -> Outcome:
    X = spiked(300_000, 8, 8)
    with patch("gpupca.backends.cuda.device.BUFFER_BYTES", 1 << 18):  # over 100 blocks a pass
        counts = counted(gpupca.PCA(1, scale="robust").fit, X)
    return Outcome(
        [Figure("synchronisations a fit", counts.synchronisations, 50)], counts, X.nbytes
    )


def poorly_parallel(model: Any, X: np.ndarray) -> Outcome:
    sorted_values, sort = [0], np.sort

    def watched(values: Any, axis: int = -1, **options: Any) -> np.ndarray:
        sorted_values.append(np.shape(values)[axis])
        return sort(values, axis, **options)

    with patch("numpy.sort", watched):
        counts = counted(model.fit, X)
    figures = [
        Figure("products of one row", counts.tiny_products, 0),
        Figure("narrow reductions", counts.narrow_reductions, 0),
        Figure("host sorts of every row", sorted_values.count(len(X)), 0),
    ]
    return Outcome(figures, counts, X.nbytes)


def with_gaps(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.float32(np.nan), X)


def robust_iteration() -> Outcome:
    X = spiked(200, 120, 3) + 30 * np.isnan(with_gaps(np.zeros((200, 120), np.float32)))
    short, long = (gpupca.RobustPCA(noise=0, tol=tol) for tol in (1e-2, 1e-5))
    few, counts = counted(short.fit, X), counted(long.fit, X)
    each = (counts.synchronisations - few.synchronisations) / (long.n_iter_ - short.n_iter_)
    return Outcome([Figure("synchronisations an iteration", each, 3)], counts, X.nbytes)


def sparse_fit() -> Outcome:
    X = spiked(2000, 100)
    counts = counted(gpupca.SparsePCA(5).fit, X)
    return Outcome(
        [Figure("synchronisations a fit", counts.synchronisations, 20)], counts, X.nbytes
    )


def pack_half() -> Outcome:
    """From the program that row-major data really launches, as NVRTC compiles it."""
    programs, launch = [], Program.launch

    def watched(program: Program, *arguments: Any) -> None:
        programs.append(program)
        launch(program, *arguments)

    with on_device() as backend, patch.object(Program, "launch", watched):
        gpupca.PCA(4).fit(backend.asarray(spiked(8192, 192)))
    (program,) = {program for program in programs if program.file == "pack_half.cu"}
    try:
        code = compiled(program.code(), "sm_90")
    except ImportError:
        print("  skipped: NVRTC is not installed")
        return Outcome([])

    def for_16_bytes(instruction: str) -> float:
        widths = re.findall(rf"{instruction}(?:\.v(\d))?\.[a-z](\d\d)", code)
        return 128 / max(int(count or 1) * int(bits) for count, bits in widths)

    return Outcome(
        [
            Figure("loads for 16 bytes", for_16_bytes(r"ld\.global\.nc"), 1),
            Figure("stores for 16 bytes", for_16_bytes(r"st\.global(?=\S*16\b)"), 2),
        ]
    )


def float64_work(data: Data, selection: float | None) -> Outcome:
    """Only the passes are budgeted. The rest does not grow with the rows."""
    X, in_passes, chunks = generate(data), [], passes._device_chunks

    def watched(*arguments: Any) -> Iterator[Any]:
        with counting() as counts:
            in_passes.append(counts)
            yield from chunks(*arguments)

    model = gpupca.PCA(selection, whiten=selection is None, backend="cuda")
    with on_device(RTX_4090), patch.object(passes, "_device_chunks", watched), counting() as counts:
        model.fit_transform(X)
    wide = sum(one.multiply_adds["float64"] for one in in_passes)
    percent = 100 * wide / (data.rows * data.columns * min(X.shape) / 2)
    figure = Figure(f"{model.plan_.arithmetic}; float64 in % of the scatter", percent, 2)
    return Outcome([figure], counts, data.rows * data.columns * X.dtype.itemsize)


def works() -> dict[str, Callable[[], Outcome]]:
    tall, wide = (9216, 4608), (4608, 9216)
    return {
        "fit, 128 columns": lambda: bytes_moved(
            gpupca.PCA(16).fit, generate(Data(100_000, 128)), 1.4
        ),
        "transform": transform,
        "Krylov step, float32": partial(krylov_step, tall, False, 2.1),
        "Krylov step, float32, wide": partial(krylov_step, wide, False, 2.1),
        "Krylov step, 16 bits": partial(krylov_step, tall, True, 1.1),
        "Krylov's host factorisations": krylov_host_threads,
        "pack_half": pack_half,
        "quantiles": quantiles,
        "ProbabilisticPCA": lambda: poorly_parallel(
            gpupca.ProbabilisticPCA(4), with_gaps(spiked(5000, 20, 4))
        ),
        "KernelPCA": lambda: poorly_parallel(
            gpupca.KernelPCA(4, kernel="rbf", n_landmarks=100), spiked(5000, 10, 4)
        ),
        "TrimmedPCA": lambda: poorly_parallel(gpupca.TrimmedPCA(2), spiked(100_000, 6, 3)),
        "RobustPCA": robust_iteration,
        "SparsePCA": sparse_fit,
        **{
            f"RTX 4090, {data}, k={selection}": partial(float64_work, data, selection)
            for data in REAL_SETS
            for selection in (16, 2 * min(data.rows, data.columns) // 3, 0.99, None)
        },
    }


def main(words: list[str]) -> int:
    over = 0
    print(f"{'work':<60}{'bytes a byte':>13}{'launches':>10}{'waits':>7}{'float64 products':>18}")
    for name, work in works().items():
        if all(word in name for word in words):
            outcome, line = work(), name
            if counts := outcome.counts:
                line = f"{name:<60}{counts.bytes_moved / outcome.input_bytes:>13,.2f}"
                line += f"{counts.launches:>10,}{counts.synchronisations:>7,}"
                line += f"{counts.multiply_adds['float64']:>18,}"
            print(line, *outcome.figures, sep="\n  ", flush=True)
            over += sum(not figure.holds for figure in outcome.figures)
    print(f"{over} over budget. These are counts on an emulator, not timings.")
    return int(over > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
