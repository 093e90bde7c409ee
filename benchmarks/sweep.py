"""Time gpupca beside its peers on random workloads, to find where it is slow or wrong.

The exit status is 1 if one of our results fails or breaks the accuracy promise.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.draws import draw
from benchmarks.measure import BRISK, Result, measure
from benchmarks.workload import has_gpu

SLOW_PEER_SECONDS = 0.01  # below this, a time is mostly a library's fixed cost
PLANNER_MARGIN = 1.3
LEAST_CELLS = 20_000  # the smallest input of every variant must fit


def _geometric_mean(results: Sequence[Result], *, right: bool) -> str:
    ratios = [
        ratio
        for result in results
        if (ratio := result.ratio(right=right))
        and (result.ours.seconds or 0) * ratio > SLOW_PEER_SECONDS
    ]
    mean = statistics.geometric_mean(ratios) if ratios else None
    return f"{report.times(mean)} over {len(ratios)} workloads"


def _behind(ratios: Sequence[tuple[float | None, Result]], bar: float) -> list[str]:
    behind = [(ratio, result) for ratio, result in ratios if ratio and ratio < bar]
    return [
        f"{1 / ratio:.2f}x the time, {report.duration(result.ours.seconds or 0)}: "
        f"{result.name} {result.title}"
        for ratio, result in sorted(behind, key=lambda pair: pair[0])
    ]


def summary(results: Sequence[Result]) -> Iterator[str]:
    yield f"{len(results)} workloads. Geometric mean where the peer takes more than 10 ms:"
    yield f"- against the fastest peer that is right: {_geometric_mean(results, right=True)}"
    yield f"- against the fastest peer, right or not: {_geometric_mean(results, right=False)}"
    findings = {
        "Failed or broke the promise": [
            f"{r.name} {r.title}: {r.ours.failure or report.quality(r.ours)}"
            for r in results
            if r.faulty
        ],
        "Of lower quality than a peer": [
            f"{r.name} {r.title}" for r in results if not (r.faulty or r.ours.right)
        ],
        "Slower than a peer that is right": _behind([(r.ratio(right=True), r) for r in results], 1),
        f"More than {PLANNER_MARGIN}x behind our best forced solver": _behind(
            [(r.ratio("plan", right=True), r) for r in results], 1 / PLANNER_MARGIN
        ),
    }
    for title, items in findings.items():
        yield f"\n{title}: {len(items)}"
        yield from (f"- {item}" for item in items)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=300, help="start no workload after this")
    parser.add_argument("--max-cells", type=float, default=2e7, help="bound on rows x columns")
    parser.add_argument("--min-cells", type=float, default=0, help="leave out smaller inputs")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX", help="repeat these draws")
    parser.add_argument("--json", type=Path, help="write the results here")
    options = parser.parse_args(arguments)
    if options.max_cells < LEAST_CELLS:
        parser.error(f"--max-cells must be at least {LEAST_CELLS}")
    if 2 * options.min_cells > options.max_cells:
        parser.error("--min-cells must be at most half of --max-cells")
    if options.backend == "cuda" and not has_gpu():
        parser.error("--backend cuda needs a GPU; gpupca.show_config() says what is missing")

    results, deadline = [], time.monotonic() + options.seconds
    for index in options.only or itertools.count():
        workload = draw(
            options.seed, index, int(options.max_cells), options.backend, int(options.min_cells)
        )
        if not workload.has_data():
            print(f"{workload.name}  {workload}  skipped: it needs torch or the `models` extra")
            continue
        results.append(measure(workload, BRISK))
        print(report.lines(results[-1]), flush=True)
        if options.json:
            report.write_json(options.json, results)
        if time.monotonic() > deadline:
            break

    print("", *summary(results), sep="\n")
    return int(any(result.faulty for result in results))


if __name__ == "__main__":
    sys.exit(main())
