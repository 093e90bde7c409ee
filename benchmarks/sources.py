"""Data where it lies: a fit from each field's own files, beside that field's tool or our own fit
in memory. With `--scaling`, the time and memory of the same fits at ten times the rows.

Needs Linux, anndata, bed-reader, Dask and pyarrow, and `plink2` on the path for its row.
"""

import argparse
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks import report
from benchmarks.compare import select
from benchmarks.measure import BRISK, best_time
from benchmarks.scaling import blocks, private_memory
from gpupca import PCA

POPULATIONS = 24
CHUNK_ROWS = 1000
SHARDS = 16


def write_genotypes(folder: Path, rows: int, columns: int) -> None:
    """Populations that have drifted apart a little, with 1% of the calls missing."""
    import bed_reader

    rng, calls = np.random.default_rng(0), np.empty((rows, columns), np.int8, "F")
    drift = 0.03 * rng.standard_normal((POPULATIONS, columns))
    for population, frequency in enumerate(rng.uniform(0.1, 0.9, columns) + drift):
        members = calls[population::POPULATIONS]
        draws = rng.random((3, *members.shape), np.float32)
        members[:] = np.where(draws[2] < 0.01, -127, (draws[:2] < frequency).sum(0, np.int8))
    variants = {"chromosome": ["1"] * columns, "bp_position": range(1, columns + 1)}
    bed_reader.to_bed(folder / "cohort.bed", calls, variants)


def write_cells(folder: Path, rows: int, columns: int) -> None:
    import anndata

    parts = [scipy.sparse.csr_matrix(np.log1p((3 * x - 3).clip(0))) for x in blocks(rows, columns)]
    anndata.AnnData(scipy.sparse.vstack(parts, "csr")).write_h5ad(folder / "cells.h5ad")


def write_shards(folder: Path, rows: int, columns: int) -> None:
    for index, shard in enumerate(np.array_split(np.vstack(list(blocks(rows, columns))), SHARDS)):
        np.save(folder / f"{index:02}.npy", shard)


def bed(folder: Path) -> Any:
    import bed_reader

    return bed_reader.open_bed(folder / "cohort.bed")


def cells(folder: Path, backed: str | None = None) -> Any:
    import anndata

    return anndata.read_h5ad(folder / "cells.h5ad", backed=backed).X


def dask_cells(folder: Path) -> Any:
    import dask.array

    chunks = dask.array.from_array(cells(folder), (CHUNK_ROWS, -1), asarray=False, name=False)
    return chunks.persist()


def shards(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npy"))


def joined(folder: Path) -> np.ndarray:
    return np.vstack([np.load(path) for path in shards(folder)])


def vectors(folder: Path) -> Any:
    import pyarrow

    X = joined(folder)
    return pyarrow.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])


def with_gaps(folder: Path) -> np.ndarray:
    X = joined(folder)
    X[np.random.default_rng(0).random(X.shape, np.float32) < 0.02] = np.nan
    return X


def mean_filled(folder: Path) -> np.ndarray:
    X = with_gaps(folder)
    np.copyto(X, np.nanmean(X, axis=0, dtype=np.float64), "same_kind", np.isnan(X))
    return X


def dask_shards(folder: Path) -> Any:
    import dask.array

    X = joined(folder)
    return dask.array.from_array(X, (-(-len(X) // SHARDS), -1), name=False)


def plink(folder: Path, model: PCA) -> tuple[float, np.ndarray]:
    """The whole process is timed. Its eigenvalues are the variances times (n − 1) / variants."""
    command = ["plink2", "--bfile", "cohort", "--pca", str(model.n_components_), "meanimpute"]
    start = time.perf_counter()
    threads = ["--threads", str(len(os.sched_getaffinity(0)))]
    subprocess.run([*command, *threads], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds, values = time.perf_counter() - start, np.loadtxt(folder / "plink2.eigenval")
    return seconds, values * model.n_features_in_ / (model.n_samples_ - 1)


def in_memory(load: Callable[[Path], Any], folder: Path, model: PCA) -> tuple[float, np.ndarray]:
    seconds, other = best_time(
        partial(PCA(model.n_components_, backend=model.backend).fit, load(folder)),
        BRISK,
        compiles=True,
    )
    return seconds, other.explained_variance_


@dataclass(frozen=True)
class Job:
    shape: tuple[int, int]
    write: Callable[[Path, int, int], None]
    load: Callable[[Path], Any]
    model: PCA
    other: Callable[[Path, PCA], tuple[float, np.ndarray]]
    target: float | None = 0.5  # for the other's time over ours


GENOTYPES = PCA(20, scale="binomial", missing="mean")
CELLS, EMBEDDINGS = ((50_000, 2000), write_cells), ((200_000, 384), write_shards)
ALL_CELLS, ALL_SHARDS = partial(in_memory, cells), partial(in_memory, joined)
JOBS = {
    "bed": Job((3000, 60_000), write_genotypes, bed, GENOTYPES, plink, 2.5),
    "h5ad": Job(*CELLS, partial(cells, backed="r"), PCA(50), ALL_CELLS),
    "dask-sparse": Job(*CELLS, dask_cells, PCA(50), ALL_CELLS),
    "missing": Job(
        *EMBEDDINGS, with_gaps, PCA(64, missing="mean"), partial(in_memory, mean_filled)
    ),
    "npy-shards": Job(*EMBEDDINGS, shards, PCA(64), ALL_SHARDS, None),
    "arrow-vectors": Job(*EMBEDDINGS, vectors, PCA(64), ALL_SHARDS, None),
    "dask-dense": Job(*EMBEDDINGS, dask_shards, PCA(64), ALL_SHARDS, None),
}


def fit(name: str, folder: Path, backend: str) -> tuple[float, PCA, int, int]:
    """The best time, the model, the growth of private memory, and the process's peak."""
    model, X = JOBS[name].model.set_params(backend=backend), JOBS[name].load(folder)
    with private_memory() as readings:
        model.fit(X)
    # Not getrusage, whose peak is inherited from the parent process.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10
    seconds, _ = best_time(partial(model.fit, X), BRISK, compiles=False)
    return seconds, model, max(readings) - readings[0], peak


def row(name: str, folder: Path, shape: tuple[int, int], backend: str, alone: bool) -> list[str]:
    job = JOBS[name]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, model, growth, peak = pool.submit(fit, name, folder, backend).result()
    beside = ["", "", ""]
    if not alone and (job.other is not plink or shutil.which("plink2")):
        other, variances = job.other(folder, model)
        beside = [
            f"{'plink2' if job.other is plink else 'in memory'}, {report.duration(other)}",
            f"{other / seconds:.2f}x" + (f" (target {job.target}x)" if job.target else ""),
            f"{np.abs(model.explained_variance_ / variances - 1).max():.0e}",
        ]
    sizes = [f"{size / 1e6:,.0f} MB" for size in (growth, peak)]
    plan = str(model.plan_).partition(":")[0]
    return [name, f"{shape[0]:,} x {shape[1]:,}", report.duration(seconds), *beside, *sizes, plan]


def rows(names: list[str], sizes: list[float], root: Path, backend: str) -> Iterator[list[str]]:
    for name in names:
        job = JOBS[name]
        for size in sizes:
            shape = round(job.shape[0] * size), job.shape[1]
            folder = root / f"{job.write.__name__.removeprefix('write_')}-{shape[0]}"
            if not folder.exists():
                (unfinished := folder.with_suffix(".part")).mkdir(exist_ok=True)
                job.write(unfinished, *shape)
                unfinished.rename(folder)
            yield row(name, folder, shape, backend, alone=len(sizes) > 1)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sources", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--size", type=float, default=1.0, help="times the usual rows")
    parser.add_argument("--scaling", action="store_true", help="also at ten times those rows")
    parser.add_argument("--backend", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--folder", type=Path, help="where to keep the files between runs")
    options = parser.parse_args(arguments)
    sizes = [options.size, 10 * options.size] if options.scaling else [options.size]
    header = ["job", "shape", "time", "beside", "ratio", "variances differ by", "fit's memory"]
    print(report.markdown_table([*header, "process's peak", "plan"], []))
    with TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        for line in rows(select(JOBS, options.names), sizes, root, options.backend):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
