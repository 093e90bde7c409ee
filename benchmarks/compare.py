"""Time gpupca beside its peers on the fixed workloads, with everyone's error.

A ratio is the fastest peer's best warm time over ours. Peers that are not installed are left
out, and so are the GPU workloads where there is no GPU. The exit status is 1 if one of our
results fails or is wrong.
"""

import argparse
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import report
from benchmarks.measure import SMOKE, measure
from benchmarks.table import WORKLOADS


def select(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that match any of the shell patterns; all of them if there is none."""
    names = list(names)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise SystemExit(f"No workload matches {pattern!r}. Choose from: {' '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, p) for p in patterns or ["*"])]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or patterns such as 'fit-*'")
    parser.add_argument("--list", action="store_true", help="show the workloads and stop")
    parser.add_argument("--quick", action="store_true", help="small inputs, once: a smoke run")
    parser.add_argument("--json", type=Path, help="write the results here, for benchmarks.chart")
    parser.add_argument("--markdown", type=Path, help="write the table here")
    options = parser.parse_args(arguments)

    workloads = [WORKLOADS[name] for name in select(WORKLOADS, options.names)]
    if options.list:
        print("\n".join(f"{workload.name:22}{workload}" for workload in workloads))
        return 0
    if skipped := [workload.name for workload in workloads if not workload.runs_here]:
        print(f"Skipping {len(skipped)} workloads that need a GPU.")
    if skipped := [w.name for w in workloads if w.runs_here and not w.has_data()]:
        print(f"Skipping {len(skipped)} workloads that need torch or the `models` extra.")
    results = []
    for workload in workloads:
        if not (workload.runs_here and workload.has_data(offline=options.quick)):
            continue
        results.append(measure(workload.shrunk(), SMOKE) if options.quick else measure(workload))
        print(report.lines(results[-1]), flush=True)
        # Written as they come, so that an interrupted run keeps what it has measured.
        if options.json:
            report.write_json(options.json, results)
        if options.markdown:
            options.markdown.write_text(report.markdown(results) + "\n", encoding="utf-8")
    if faulty := [result.name for result in results if result.faulty]:
        print(f"Failed or wrong: {' '.join(faulty)}")
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main())
