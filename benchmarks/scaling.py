"""Time and peak private memory of large jobs, over a tenfold range of rows.

The data is written to files and mapped, and each run has a process of its own. Its private memory
is the growth of its anonymous pages, compiled kernels included: mapped files, which the system
can evict, and GPU memory do not count. Needs Linux, and torch for the activations.
"""

import argparse
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ml_dtypes
import numpy as np
import psutil
import scipy.sparse

import gpupca
from benchmarks import report
from benchmarks.compare import select
from benchmarks.data import row_blocks
from benchmarks.workload import has_gpu
from gpupca import PCA, IncrementalPCA

FACTORS = 64
BATCH_ROWS = 8192
WARM_UP_ROWS = 4096


def blocks(rows: int, columns: int) -> Iterator[np.ndarray]:
    """Factors with variances 1/i beside as much noise, so that a cell's deviation is 1."""
    rng = np.random.default_rng(0)
    variances = 1 / np.arange(1, FACTORS + 1)
    deviations = np.sqrt(variances / (2 * variances.sum()))
    axes = (deviations[:, None] * rng.standard_normal((FACTORS, columns))).astype(np.float32)
    for span in row_blocks(rows, columns):
        block = rng.standard_normal((span.stop - span.start, columns), np.float32)
        block *= math.sqrt(0.5)
        block += rng.standard_normal((len(block), FACTORS), np.float32) @ axes
        yield block


def mapped(path: Path, dtype: Any, *shape: int) -> np.ndarray:
    return np.memmap(path, dtype, "r", shape=shape)


def append(path: Path, values: np.ndarray) -> None:
    with path.open("ab") as file:
        values.tofile(file)


def write_counts(folder: Path, block: np.ndarray) -> None:
    block[:, ::50] = 0  # genes that no cell expresses
    counts = scipy.sparse.csr_array((2 * block - 1).clip(0).round())
    append(folder / "X", counts.data)
    append(folder / "indices", counts.indices.astype(np.int64))
    append(folder / "lengths", np.diff(counts.indptr).astype(np.int64))


def embeddings(folder: Path, rows: int, columns: int, backend: str) -> Any:
    X = mapped(folder / "X", np.float32, rows, columns)
    model = PCA(64, backend=backend).fit(X)
    model.transform(X, out=np.memmap(folder / "scores", np.float32, "w+", shape=(rows, 64)))
    return model.plan_


def counts(folder: Path, rows: int, columns: int) -> scipy.sparse.csr_array:
    X = scipy.sparse.csr_array((rows, columns), dtype=np.float32)
    # Set directly, because the constructor copies indices that it can narrow.
    X.indptr = np.append(0, mapped(folder / "lengths", np.int64, rows).cumsum())
    X.data = mapped(folder / "X", np.float32, X.indptr[-1])
    X.indices = mapped(folder / "indices", np.int64, X.indptr[-1])
    return X


def single_cell(folder: Path, rows: int, columns: int, backend: str) -> Any:
    return PCA(50, scale=True, backend=backend).fit(counts(folder, rows, columns)).plan_


def write_h5ad(folder: Path, rows: int, columns: int) -> None:
    import anndata

    anndata.AnnData(counts(folder, rows, columns)).write_h5ad(folder / f"{rows}.h5ad")


def h5ad(folder: Path, rows: int, columns: int, backend: str) -> Any:
    import anndata
    import h5py

    # Through h5py, as read_h5ad would also load a name for each cell.
    with h5py.File(folder / f"{rows}.h5ad") as file:
        return PCA(50, backend=backend).fit(anndata.io.sparse_dataset(file["X"])).plan_


def write_bed(folder: Path, rows: int, columns: int) -> None:
    import bed_reader

    calls = np.memmap(folder / "X", np.int8, "c", shape=(rows, columns))  # it must be writable
    bed_reader.to_bed(folder / f"{rows}.bed", calls)


def bed(folder: Path, rows: int, columns: int, backend: str) -> Any:
    import bed_reader

    model = PCA(20, scale="binomial", missing="mean", backend=backend)
    return model.fit(bed_reader.open_bed(folder / f"{rows}.bed")).plan_


def shards_with_gaps(folder: Path, rows: int, columns: int, backend: str) -> Any:
    shards = np.array_split(mapped(folder / "X", np.float32, rows, columns), 10)
    return PCA(64, missing="mean", backend=backend).fit(shards).plan_


def truncated_svd(folder: Path, rows: int, columns: int, backend: str) -> Any:
    return gpupca.TruncatedSVD(50, backend=backend).fit(counts(folder, rows, columns)).plan_


def batched(folder: Path, rows: int, columns: int, backend: str) -> Any:
    members = mapped(folder / "X", np.float32, rows // 100, 100, columns)
    return gpupca.BatchedPCA(4, backend=backend).fit(members).plan_


def genotypes(folder: Path, rows: int, columns: int, backend: str) -> Any:
    return PCA(40, backend=backend).fit(mapped(folder / "X", np.int8, rows, columns)).plan_


def activations(folder: Path, rows: int, columns: int, backend: str) -> Any:
    import torch

    # Copy-on-write, because torch wants writable memory. Nothing writes, so nothing is copied.
    bits = np.memmap(folder / "X", np.int16, "c", shape=(rows, columns))
    device = "cuda" if backend != "cpu" and has_gpu() else "cpu"
    batches = torch.from_numpy(bits).view(torch.bfloat16).split(BATCH_ROWS)
    model = IncrementalPCA(center=False, backend=backend).fit(part.to(device) for part in batches)
    return model.plan_


@dataclass(frozen=True)
class Job:
    rows: int
    columns: int
    write: Callable[[Path, np.ndarray], None]
    run: Callable[[Path, int, int, str], Any]
    # Writes the first rows in the job's own file format.
    convert: Callable[[Path, int, int], None] = lambda *_: None
    packages: tuple[str, ...] = ()  # imported first: their memory is not the job's

    def shape(self, size: float) -> tuple[int, int]:
        """With `size` times the cells. A job that is large both ways shrinks both ways."""
        across = math.sqrt(size) if self.columns > 10_000 else 1
        return max(1000, round(self.rows * size / across)), max(100, round(self.columns * across))


def dense(store: Callable[[np.ndarray], np.ndarray]) -> Callable[[Path, np.ndarray], None]:
    return lambda folder, block: append(folder / "X", store(block))


calls = dense(lambda x: (x + 1.5).clip(0, 2).astype("i1"))
halves = dense(lambda x: x.astype(ml_dtypes.bfloat16))
gaps = dense(lambda x: np.where(x * 1000 % 1 < 0.02, np.nan, x))

JOBS = {
    "embeddings": Job(21_000_000, 768, dense(np.asarray), embeddings),
    "single-cell": Job(2_000_000, 5000, write_counts, single_cell),
    "genotypes": Job(400_000, 150_000, calls, genotypes),
    "activations": Job(8_000_000, 2048, halves, activations, packages=("torch",)),
    "h5ad": Job(5_000_000, 2000, write_counts, h5ad, write_h5ad, ("anndata",)),
    "bed": Job(400_000, 110_000, calls, bed, write_bed, ("bed_reader",)),
    "shards-with-gaps": Job(40_000_000, 384, gaps, shards_with_gaps),
    "truncated-svd": Job(5_000_000, 2000, write_counts, truncated_svd),
    "batched": Job(100_000_000, 100, dense(np.asarray), batched),
}


@contextmanager
def private_memory() -> Iterator[list[int]]:
    """Readings of the process's anonymous bytes, every few milliseconds."""
    process, done = psutil.Process(), threading.Event()

    def reading() -> int:
        memory = process.memory_info()
        return memory.rss - memory.shared

    def watch() -> None:
        while not done.wait(0.005):
            readings.append(reading())

    readings, watcher = [reading()], threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


def measure(name: str, folder: Path, rows: int, columns: int, backend: str) -> list[str]:
    for package in JOBS[name].packages:
        import_module(package)
    run = JOBS[name].run
    with private_memory() as readings:
        run(folder, min(rows, WARM_UP_ROWS), columns, backend)
        start = time.perf_counter()
        plan = run(folder, rows, columns, backend)
        seconds = time.perf_counter() - start
    return [
        name,
        f"{rows:,} x {columns:,}",
        report.duration(seconds),
        report.duration(seconds / rows),
        f"{(max(readings) - readings[0]) / 1e6:,.0f} MB",
        str(plan).partition(":")[0],
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(JOBS)}")
    parser.add_argument(
        "--size",
        type=float,
        default=0.01,
        help="the proportion of each full job; 1 writes up to 65 GB",
    )
    parser.add_argument("--backend", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--folder", type=Path, help="where to write the data: a disk, not tmpfs")
    options = parser.parse_args(arguments)
    if not 0 < options.size < math.inf:
        parser.error("--size must be above 0")

    names = select(JOBS, options.names)
    header = ["job", "shape", "time", "time a row", "private memory", "plan"]
    print(report.markdown_table(header, []))
    for name in names:
        rows, columns = JOBS[name].shape(options.size)
        with TemporaryDirectory(dir=options.folder) as folder:
            for block in blocks(rows, columns):
                JOBS[name].write(Path(folder), block)
            sizes = rows // 10, round(rows / math.sqrt(10)), rows
            for count in {min(rows, WARM_UP_ROWS), *sizes}:
                JOBS[name].convert(Path(folder), count, columns)
            for count in sizes:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    run = pool.submit(measure, name, Path(folder), count, columns, options.backend)
                    print(f"| {' | '.join(run.result())} |", flush=True)


if __name__ == "__main__":
    main()
