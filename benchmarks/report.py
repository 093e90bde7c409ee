"""Results as lines for a terminal, as a Markdown table and as JSON."""

import json
import platform
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_info

from benchmarks.measure import Entry, Result
from benchmarks.workload import has_gpu

PACKAGES = (
    "gpupca numpy scipy numba scikit-learn scikit-learn-intelex faiss-cpu pyrpca statsmodels "
    "scanpy eofs pillow torch cupy-cuda12x cupy-cuda13x"
)


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    gpu = None
    if has_gpu():
        import cupy

        gpu = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    return {
        "cpu": next(models, platform.machine()),
        "cores": joblib.cpu_count(),
        "blas": [
            f"{one['prefix']} {one['version']} {one.get('architecture', '')}".strip()
            for one in threadpool_info()
            if one["user_api"] == "blas"
        ],
        "gpu": gpu,
        "python": platform.python_version(),
        "packages": {
            name: found.version
            for name in PACKAGES.split()
            for found in metadata.distributions(name=name)
        },
    }


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def times(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.{2 if ratio < 10 else 0}f}x"


def quality(entry: Entry) -> str:
    # Errors that are judged against each other differ only in their later digits.
    error = f"{entry.error:.6g}" if entry.of_allowed is None else f"{entry.error:.1e}"
    if entry.right:
        return error
    if entry.of_allowed is None:
        return f"{error}, worse"
    return f"{error}, {entry.of_allowed:.3g} times the allowance"


def _memory(entry: Entry) -> str:
    return f" in {entry.peak_bytes / 1e6:,.0f} MB" if entry.peak_bytes else ""


def target(result: Result) -> str:
    ratio = result.ratio()
    if result.target is None or ratio is None:
        return "-"
    return f"{result.target:g}x, {'met' if ratio >= result.target else 'missed'}"


def lines(result: Result) -> str:
    rows = [f"{result.name}  {result.title}  [{result.metric}]"]
    for entry in result.entries:
        if entry.seconds is None:
            rows.append(f"  {entry.name:34} failed: {str(entry.failure)[:200]}")
            continue
        warning = f"  (warned: {entry.warning[:80]})" if entry.warning else ""
        cost = f"{duration(entry.seconds):>9}{_memory(entry)}"
        rows.append(f"  {entry.name:34}{cost}  {quality(entry)}{warning}")
    rows.append(
        f"  ratio {times(result.ratio())}, to a peer that is right "
        f"{times(result.ratio(right=True))}, target {target(result)}"
    )
    return "\n".join(rows)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def markdown(results: Sequence[Result]) -> str:
    def cell(entry: Entry) -> str:
        if entry.seconds is None:
            return "failed"
        return f"{duration(entry.seconds)}{_memory(entry)} ({quality(entry)})"

    def row(result: Result) -> list[str]:
        others = "<br>".join(f"{entry.name} {cell(entry)}" for entry in result.entries[1:])
        ratio = times(result.ratio())
        return [result.title, cell(result.ours), others, ratio, target(result), result.metric]

    header = ["workload", "gpupca (error)", "others (error)", "ratio", "target", "error measures"]
    return markdown_table(header, map(row, results))


def write_json(path: Path, results: Sequence[Result]) -> None:
    records = [
        asdict(result) | {"ratio": result.ratio(), "ratio_to_right": result.ratio(right=True)}
        for result in results
    ]
    content = {"arguments": sys.argv[1:], "machine": machine(), "results": records}
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> tuple[dict[str, Any], list[Result]]:
    """The machine and the results."""
    content = json.loads(path.read_text(encoding="utf-8"))
    results = []
    for record in content["results"]:
        fields = {name: record[name] for name in Result.__dataclass_fields__}
        results.append(Result(**fields | {"entries": [Entry(**e) for e in record["entries"]]}))
    return content["machine"], results
