"""The fixed workloads, shared by `python -m benchmarks.compare` and the asv suite."""

from functools import partial

from benchmarks import real
from benchmarks.data import Data
from benchmarks.factor_tasks import Batched, Rotated, Svd
from benchmarks.field_tasks import Eofs, Genotypes, MeanFilled
from benchmarks.pca_tasks import Apply, Fit, Stream, Watch
from benchmarks.task import Task
from benchmarks.variant_tasks import (
    CrossValidation,
    Kernel,
    Landmarks,
    Missing,
    Pruning,
    Regression,
    Robust,
    Sparse,
    Trimmed,
)
from benchmarks.workload import Workload

LIBRARIES = ("scikit-learn", "faiss", "intelex")
# faiss computes every eigenpair, in float32 only.
WITHOUT_FAISS = ("scikit-learn", "intelex")
CONCATENATED = "concatenate and scikit-learn"
GPU_TALL = ("scikit-learn on torch", "torch.pca_lowrank", "cuML's algorithm")
GPU_LARGE = ("scikit-learn on torch, randomized", "torch.pca_lowrank")

# Real features, with their columns. See benchmarks.real.
FEATURES = {"patches": 432, "relu": 512, "relu_layernorm": 512, **real.DOWNLOADED}

MEDIUM = Data(200_000, 256)
Data64 = partial(Data, dtype="float64")
LowRank = partial(Data64, kind="low_rank", offset=0)
OnGpu = partial(Workload, container="cupy", backend="cuda")

CPU_WORKLOADS = [
    Workload("fit-32", Fit(8, against=LIBRARIES), Data(4_000_000, 32), 2),
    Workload("fit-128", Fit(16, against=LIBRARIES), Data(1_000_000, 128), 2),
    Workload("fit-768", Fit(64, against=LIBRARIES), Data(200_000, 768), 2),
    Workload("transform", Apply(64), Data(200_000, 768), 1.5),
    Workload("fit-4096", Fit(32, against=WITHOUT_FAISS), Data(20_000, 4096), 2),
    Workload("fit-float64", Fit(16, against=WITHOUT_FAISS), Data64(500_000, 128), 1.5),
    Workload("fit-wide", Fit(32), Data(1_000, 50_000), 2),
    Workload("small-4", Fit(2), Data64(150, 4), 1),
    Workload("small-30", Fit(5), Data64(500, 30), 1),
    Workload("small-64", Fit(10), Data64(2_000, 64), 1),
    Workload("transform-row", Apply(10, one_row=True), Data64(2_000, 64), 3),
    Workload("monitor-row", Watch(10, one_row=True), Data64(2_000, 64), 1),
    Workload("fit-fraction", Fit(0.95), MEDIUM, 2),
    Workload("fit-all", Fit(None), MEDIUM, 1.5),
    Workload("fit-transform", Fit(32, "fit_transform"), MEDIUM, 2),
    Workload("inverse-transform", Apply(32, "inverse_transform"), MEDIUM),
    Workload("score", Apply(32, "score"), MEDIUM),
    Workload("monitor", Watch(32), MEDIUM),
    Workload("input-fortran", Fit(32), MEDIUM, 2, "fortran"),
    *(
        Workload(f"input-{container}", Fit(32), MEDIUM, None, container)
        for container in ("strided", "memmap", "pandas", "polars", "torch", "h5py", "zarr", "dask")
    ),
    Workload("input-int8", Fit(32), Data(200_000, 256, "int8"), 3),
    Workload("input-bool", Fit(32), Data(200_000, 256, "bool")),
    Workload("input-float16", Fit(32), Data(200_000, 256, "float16")),
    Workload("input-bfloat16", Fit(32), Data(200_000, 256, "bfloat16"), None, "torch"),
    Workload("input-csr", Fit(32), Data(50_000, 2048, density=0.08), 2, "csr"),
    # The batches are scikit-learn's default: five rows for each column.
    Workload("incremental", Stream(32, 1280), Data64(200_000, 256), 10),
    Workload("kernel", Kernel(10), Data64(6_000, 32), 2),
    Workload("kernel-landmarks", Landmarks(10, 1000), Data64(100_000, 32), 2),
    Workload("sparse-pca", Sparse(10, 5), Data64(2_000, 300), 20),
    Workload("robust", Robust(), LowRank(1_000, 1_000), 15),
    Workload("robust-noisy", Robust(noise=0.01), LowRank(500, 500)),
    Workload("trimmed", Trimmed(5), Data64(5_000, 30)),
    Workload("missing", Missing(10), Data64(20_000, 200), 2),
    Workload("pcr", Regression(30), Data64(50_000, 200)),
    Workload("pcrcv", CrossValidation(30), Data64(50_000, 200), 200),
    Workload("pruner", Pruning(0.5), Data64(50_000, 200)),
]

REAL = {
    "embeddings": Data(200_000, 384, kind="embeddings"),
    "activations": Data(100_000, 768, kind="activations"),
    "layernorm": Data(100_000, 768, kind="layernorm"),
    "patches": Data(200_000, 432, kind="patches"),
    "uint8": Data(200_000, 432, "uint8", "patches"),
}
COUNTS = Data(200_000, 2_000, kind="log_counts")
VECTORS = Data(400_000, 256, kind="relu_layernorm")
TFIDF = Data(20_000, 15_000, kind="tfidf")
# Within twice the time of our own plain call in memory.
Twice = partial(Workload, target=0.5, baseline=True)

CPU_WORKLOADS += [
    *(
        Workload(f"real-{name}-{k or 'all'}", Fit(k), data, 5 if name == "uint8" else target)
        for name, data in REAL.items()
        for k, target in ((64, 2.5), (0.99, 2.5), (256, 2), (None, 2))
    ),
    Twice("real-stream", Stream(32, 4000), Data(100_000, 300, kind="embeddings")),
    Workload("real-counts", Fit(50), COUNTS, 2, "csr"),
    Twice("field-h5ad", Fit(50, "fit_transform", ("scanpy",)), COUNTS, container="h5ad"),
    Twice("field-dask-csr", Fit(50, against=()), COUNTS, container="dask-csr"),
    Twice("field-missing", MeanFilled(32), VECTORS),
    Twice("field-shards", Fit(32, against=(CONCATENATED,)), VECTORS, container="shards"),
    Twice("field-arrow", Fit(32, against=()), VECTORS, container="arrow"),
    Workload("field-eofs", Eofs(10), Data(1_200, 16_200, offset=30), 2, "xarray"),
    Workload("field-bed", Genotypes(20), Data(3_000, 60_000, "int8", "genotypes"), 2.5, "bed"),
    Workload("svd-tfidf", Svd(120), TFIDF, 2, "csr"),
    Workload("svd-function", Svd(120, function=True), TFIDF, 2, "csr"),
    Workload("svd-tfidf-small", Svd(120), Data(2_500, 8_000, kind="tfidf"), 2, "csr"),
    Workload("batched-3", Batched(3, 30), Data(20_000 * 30, 3), 5),
    Workload("batched-32", Batched(32, 125), Data(2_000 * 125, 32), 2),
    Workload("batched-64", Batched(64, 2000), Data(200 * 2000, 64), 2),
    Workload("batched-100", Batched(100, 200), Data(200 * 200, 100), 2),
    Workload("rotated", Rotated(10), Data(200_000, 256, kind="patches"), 2),
]

GPU_WORKLOADS = [
    OnGpu("gpu-fit-128", Fit(16, against=GPU_TALL), Data(10_000_000, 128), 2.5),
    OnGpu("gpu-fit-768", Fit(64, against=GPU_TALL), Data(2_000_000, 768), 3.5),
    OnGpu("gpu-transform", Apply(64, against=GPU_TALL[:1]), Data(2_000_000, 768), 1.5),
    OnGpu("gpu-fit-4096", Fit(64, against=GPU_TALL), Data(500_000, 4096), 6),
    OnGpu("gpu-fit-wide", Fit(32, against=GPU_LARGE), Data(5_000, 200_000), 2.5),
    OnGpu("gpu-fit-square", Fit(32, against=GPU_LARGE), Data(50_000, 20_000), 2.5),
    OnGpu("gpu-fit-float64", Fit(64, against=GPU_TALL), Data64(1_000_000, 768), 1.5),
    OnGpu(
        "gpu-input-numpy", Fit(64, against=GPU_TALL), Data(1_000_000, 768), 3.5, container="numpy"
    ),
    OnGpu(
        "gpu-input-csr",
        Fit(64, against=("cuML's sparse algorithm",)),
        Data(1_000_000, 2048, density=0.08),
        4,
    ),
    *(
        OnGpu(f"gpu-{kind}-{k or 'all'}", Fit(k, against=GPU_TALL[::2]), data, 3.5)
        for kind in ("relu", "relu_layernorm", "activations")
        for data in [Data(2_000_000, 768, kind=kind)]
        for k in (64, None)
    ),
    OnGpu("gpu-batched-3", Batched(3, 30), Data(200_000 * 30, 3), 2),
    OnGpu("gpu-batched-32", Batched(32, 125), Data(10_000 * 125, 32), 2),
    OnGpu("gpu-uint8", Fit(None, against=()), Data(2_000_000, 432, "uint8", "patches")),
    OnGpu("gpu-input-int8", Fit(64, against=()), Data(2_000_000, 768, "int8")),
    OnGpu("gpu-input-float16", Fit(64, against=()), Data(2_000_000, 768, "float16")),
    OnGpu("gpu-monitor", Watch(64), Data(1_000_000, 768)),
    OnGpu("gpu-incremental", Stream(64, 100_000), Data(1_000_000, 768), 10),
    OnGpu("gpu-kernel", Kernel(10), Data(20_000, 64), 10),
    OnGpu("gpu-kernel-landmarks", Landmarks(10, 2000), Data(1_000_000, 64), 10),
    OnGpu("gpu-sparse-pca", Sparse(20, 20), Data(100_000, 2_000), 10),
    OnGpu("gpu-robust", Robust(), LowRank(4_000, 4_000), 10),
    OnGpu("gpu-trimmed", Trimmed(10), Data(500_000, 256), 10),
    OnGpu("gpu-missing", Missing(16), Data(500_000, 256), 10),
    OnGpu("gpu-pcr", Regression(64), Data(500_000, 768), 10),
    OnGpu("gpu-pcrcv", CrossValidation(64), Data(500_000, 768), 10),
    OnGpu("gpu-pruner", Pruning(0.5), Data(500_000, 768), 10),
    OnGpu("gpu-rotated", Rotated(10), Data(1_000_000, 432, kind="patches"), 10),
    OnGpu("gpu-svd", Svd(50), Data(100_000, 15_000, kind="tfidf"), 10),
]


def _check(task: Task, data: Data, container: str = "cupy") -> Workload:
    return OnGpu(f"{task}: {data}, {container}", task, data, container=container)


# Untimed, and large enough for the planner to choose the tuned paths.
Scores = partial(Fit, method="fit_transform")
GPU_CHECKS = [
    _check(Scores(16), Data(400_000, 256)),
    _check(Scores(16), Data(400_000, 256, offset=1000), "numpy"),
    _check(Scores(8), Data(1_000, 40_000)),
    _check(Scores(8, solver="randomized"), Data(20_000, 2_000)),
    _check(Scores(16), Data(100_000, 1_024, density=0.08)),
    _check(Scores(None), Data(200_000, 128, "float64", "steep")),
    _check(Scores(None, solver="full"), Data(20_000, 128, "float64", "deficient")),
    _check(Scores(None), Data(400_000, 432, "uint8", "patches")),
    _check(Scores(16), Data(400_000, 256, "float16", "relu_layernorm")),
    *(
        _check(Scores(k), Data(200_000, columns, kind=kind))
        for kind, columns in FEATURES.items()
        for k in (64, None)
    ),
    _check(Scores(50), Data(50_000, 2_000, kind="log_counts")),
    _check(Stream(32, 20_000), Data(200_000, 256, kind="relu_layernorm")),
    _check(Apply(32, "inverse_transform"), Data(200_000, 256, kind="patches")),
    _check(Svd(20, function=True), Data(5_000, 3_000, kind="tfidf")),
    _check(Batched(4, 50), Data(100_000, 12, offset=1000)),
    _check(MeanFilled(16), Data(100_000, 256, kind="patches")),
    _check(Watch(16), Data(200_000, 256)),
]

WORKLOADS = {workload.name: workload for workload in CPU_WORKLOADS + GPU_WORKLOADS}
