"""Jobs as people meet them in genetics and climate science, and data with missing cells."""

import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import psutil
from sklearn.impute import SimpleImputer

import gpupca
from benchmarks.data import host, row_blocks
from benchmarks.pca_tasks import Fit
from benchmarks.peers import PEERS, share_blas_kernels
from benchmarks.reference import leading_eigenvalues
from benchmarks.task import Call, Contender, Judge, Quality, Task, variance_quality


def _filled(X: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(X), np.nanmean(X, axis=0, dtype=np.float64).astype(X.dtype), X)


@dataclass(frozen=True)
class MeanFilled(Task):
    n_components: int
    metric = Fit.metric

    def __str__(self) -> str:
        return f'fit, k={self.n_components}, missing="mean", 2% of cells'

    def given(self, values: Any) -> Any:
        X = values.copy()
        X[np.random.default_rng(1).random(X.shape, np.float32) < 0.02] = np.nan
        return X

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.PCA(self.n_components, missing="mean", backend=backend)
        return lambda: (model.fit(X), None)

    def baseline(self, values: Any) -> Call:
        return Fit(self.n_components).ours(_filled(self.given(values)), "cpu")

    def _scikit_learn(self, X: Any) -> Call:
        model = PEERS["scikit-learn"](self.n_components)
        return lambda: (model.fit(SimpleImputer().fit_transform(X)), None)

    def peers(self, backend: str) -> dict[str, Contender]:
        return {"SimpleImputer and scikit-learn": self._scikit_learn} if backend == "cpu" else {}

    def judge(self, values: Any) -> Judge:
        return Fit(self.n_components).judge(_filled(self.given(values)))


def _ocean_and_weights(columns: int) -> tuple[np.ndarray, np.ndarray]:
    """For a grid from pole to pole, with land on three tenths of it."""
    place = np.arange(columns)
    weights = np.sqrt(np.cos(np.radians(np.linspace(-89, 89, columns))))
    return (place * 90 / columns) % 1 > 0.3, weights


@dataclass(frozen=True)
class Eofs(Task):
    """Each contender gets a stacked xarray field, with NaN over land, and the area weights."""

    n_components: int
    metric = Fit.metric

    def __str__(self) -> str:
        return f"EOFs, k={self.n_components}, area weights, NaN over land"

    def given(self, values: Any) -> Any:
        return np.where(_ocean_and_weights(values.shape[1])[0], values, np.nan)

    def ours(self, X: Any, backend: str) -> Call:
        scale = 1 / _ocean_and_weights(X.shape[1])[1]
        model = gpupca.PCA(self.n_components, scale=scale, missing="mean", backend=backend)
        return lambda: model.fit(X).explained_variance_

    def _eofs(self, X: Any) -> Call:
        from eofs.standard import Eof

        weights = _ocean_and_weights(X.shape[1])[1].astype(X.dtype)
        return lambda: Eof(np.asarray(X), weights).eigenvalues(self.n_components)

    def _scikit_learn(self, X: Any) -> Call:
        ocean, weights = _ocean_and_weights(X.shape[1])
        model, weights = PEERS["scikit-learn"](self.n_components), weights[ocean].astype(X.dtype)
        return lambda: model.fit(np.asarray(X)[:, ocean] * weights).explained_variance_

    def peers(self, backend: str) -> dict[str, Contender]:
        return {"eofs": self._eofs, "scikit-learn": self._scikit_learn} if backend == "cpu" else {}

    def judge(self, values: Any) -> Judge:
        ocean, weights = _ocean_and_weights(values.shape[1])
        field = values[:, ocean] * weights[ocean]
        field -= field.mean(axis=0)
        square = field @ field.T if len(field) < field.shape[1] else field.T @ field
        want = leading_eigenvalues(square, self.n_components) / (len(field) - 1)
        return partial(variance_quality, want=want, dtype=values.dtype)


def peak_bytes(command: Sequence[Any]) -> int:
    """The most resident memory that a fresh process holds, its interpreter included."""
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    family, peak, start = [process], 0, time.monotonic()
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            if time.monotonic() < start + 0.2:  # Debian's plink2 is a script that starts it
                family = [process, *process.children()]
            peak = max(peak, sum(one.memory_info().rss for one in family))
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


FIT_BED = """
import sys, bed_reader, gpupca
path, k, backend = sys.argv[1:]
model = gpupca.PCA(int(k), scale="binomial", missing="mean", backend=backend)
model.fit(bed_reader.open_bed(path))
"""


@dataclass(frozen=True)
class Genotypes(Task):
    """From a PLINK file to the variances. The calls are int8, with -127 where one is missing."""

    n_components: int
    metric = Fit.metric

    def __str__(self) -> str:
        return f'fit, k={self.n_components}, scale="binomial", missing="mean"'

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.PCA(self.n_components, scale="binomial", missing="mean", backend=backend)

        def call() -> np.ndarray:
            return model.fit(type(X)(X.location)).explained_variance_

        script = [sys.executable, "-c", FIT_BED, X.location, self.n_components, backend]
        call.peak_bytes = partial(peak_bytes, script)
        return call

    def _plink(self, X: Any) -> Call:
        if not shutil.which("plink2"):
            raise ModuleNotFoundError("plink2 is not installed", name="plink2")
        share_blas_kernels()
        folder, (rows, columns) = TemporaryDirectory(), X.shape
        command = ["plink2", "--bfile", Path(X.location).with_suffix(""), "--silent"]
        command += ["--pca", self.n_components, "meanimpute", "--threads", joblib.cpu_count()]
        command += ["--out", Path(folder.name, "pca")]
        peaks: list[int] = []

        def call() -> np.ndarray:
            peaks.append(peak_bytes(command))
            # Its relationship matrix is divided by the variants, not by the samples.
            return np.loadtxt(Path(folder.name, "pca.eigenval"), ndmin=1) * columns / (rows - 1)

        call.peak_bytes = lambda: max(peaks)
        return call

    def peers(self, backend: str) -> dict[str, Contender]:
        return {"plink2": self._plink} if backend == "cpu" else {}

    def judge(self, values: Any) -> Judge:
        calls, gram = host(values), 0
        for variants in row_blocks(*calls.shape[::-1]):
            block = calls[:, variants]
            seen = block >= 0
            mean = (block * seen).sum(axis=0) / seen.sum(axis=0)
            spread = np.sqrt(mean * (1 - mean / 2))
            block = (block - mean) * seen / np.where(spread > 0, spread, 1)
            gram += block @ block.T
        want = leading_eigenvalues(gram, self.n_components) / (len(calls) - 1)

        def judge(got: np.ndarray) -> Quality:
            return variance_quality(got, want, np.dtype(np.float32))

        return judge
