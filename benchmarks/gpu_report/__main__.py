"""Check and time gpupca on this machine's GPU, and write one Markdown file.

It needs a checkout, CuPy and gpupca's dependencies, but no install and no network. Without a GPU
it runs small on the emulator, and gives no times. The exit status is 1 if anything failed.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gpu_report import sections
from benchmarks.gpu_report.document import Document
from benchmarks.gpu_report.processes import Clock, Worker

# Each section with its part of the time. What one leaves unused goes to those after it.
SECTIONS = {
    "accuracy": (sections.accuracy, 5),
    "tests": (sections.cuda_tests, 6),
    "speed": (sections.speed, 9),
    "sanitizer": (sections.sanitizer, 2),
}
CLOSING_SECONDS = 8  # to stop a process and save the report


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--seconds", type=float, default=480, help="finish within this time")
    parser.add_argument("--only", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    options = parser.parse_args(arguments)
    if not options.seconds >= 2 * CLOSING_SECONDS:
        parser.error(f"--seconds must be at least {2 * CLOSING_SECONDS}")

    clock, document = Clock(options.seconds - CLOSING_SECONDS), Document(options.output)
    chosen = [SECTIONS[name] for name in SECTIONS if name in options.only]
    with TemporaryDirectory() as folder, Worker(sections.JOBS, Path(folder)) as worker:
        run = sections.Run(document, worker, Path(folder))
        sections.machine(run, Clock(clock.left() / 4))
        for place, (section, part) in enumerate(chosen):
            section(run, Clock(clock.left() * part / sum(part for _, part in chosen[place:])))
    document.finish()
    print(f"\n{document.summary()}\nThe report is in {options.output}")
    return int(document.counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
