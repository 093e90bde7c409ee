"""Draw the ratios in a JSON file from `benchmarks.compare` as an SVG bar chart."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.compare import select
from benchmarks.measure import Result

AHEAD, BEHIND = "#2a7ab0", "#c8553d"


def draw(results: Sequence[Result], machine: dict[str, Any]) -> Figure:
    """Bars grow from 1x on a logarithmic axis, so a loss is as long as the same gain."""
    bars = [
        (r, ratio, peer) for r in results if (ratio := r.ratio()) and (peer := r.fastest("peer"))
    ]
    if not bars:
        raise SystemExit("None of these results has a peer to compare with.")
    figure = Figure(figsize=(10, 1.1 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, ratio, peer) in enumerate(bars):
        axes.barh(place, ratio - 1, left=1, height=0.7, color=AHEAD if ratio >= 1 else BEHIND)
        label = f" {report.times(ratio)}  {peer.name}"
        axes.text(max(ratio, 1), place, label, va="center", fontsize=9)
    ratios = [ratio for _, ratio, _ in bars]
    left, right = min(1, 0.9 * min(ratios)), max(2, *ratios)
    right *= (right / left) ** 0.5  # room for the labels
    axes.set_xscale("log")
    ticks = [t for t in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 500) if left <= t <= right]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(bars)), [result.title for result, _, _ in bars], fontsize=9)
    axes.set(xlim=(left, right), ylim=(len(bars) - 0.5, -0.5))
    axes.set_xlabel("the fastest peer's time over gpupca's")
    axes.minorticks_off()
    axes.axvline(1, color="0.2", linewidth=0.8)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    gpu = f", {machine['gpu']}" if machine["gpu"] else ""
    figure.suptitle(f"{machine['cores']} cores of {machine['cpu']}{gpu}", fontsize=10)
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("output", type=Path, help="an .svg file")
    parser.add_argument("names", nargs="*", help="workloads or patterns; all by default")
    options = parser.parse_args(arguments)
    machine, results = report.read_json(options.json)
    names = select((result.name for result in results), options.names)
    figure = draw([result for result in results if result.name in names], machine)
    # The same results give the same file, with text that stays text.
    with matplotlib.rc_context({"svg.hashsalt": "gpupca", "svg.fonttype": "none"}):
        figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
