"""The report's Markdown file, which is whole and up to date after every addition."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

DETAIL_LINES = 25
MOST_DETAILS = 20


class Document:
    def __init__(self, path: Path) -> None:
        self.path, self.finished = path, False
        self.title = "GPU report"
        self.lines: list[str] = []
        self.details: list[str] = []
        self.counts: Counter[str] = Counter()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._save()

    def add(self, *lines: str) -> None:
        print(*lines, sep="\n", flush=True)
        self.lines += lines
        self._save()

    def paragraph(self, text: str) -> None:
        self.add("", text)

    def table(self, *header: str) -> None:
        self.add("", _row(header), _row(["---"] * len(header)))

    def row(self, *cells: str) -> None:
        self.add(_row(cells))

    def passed(self, count: int = 1) -> None:
        self.counts["passed"] += count
        self._save()

    def failed(self, name: str, detail: str) -> None:
        self.counts["failed"] += 1
        if self.counts["failed"] <= MOST_DETAILS:
            last = detail.strip().splitlines()[-DETAIL_LINES:]
            self.details += ["", f"`{name}`", "", *(f"    {line[:200]}" for line in last)]
        self._save()

    def out_of_time(self, count: int, what: str) -> None:
        if count:
            self.counts["not reached"] += count
            self.paragraph(f"The time ran out before {count} {what}.")

    def summary(self) -> str:
        counts = ", ".join(f"{self.counts[k]} {k}" for k in ("passed", "failed", "not reached"))
        return f"Checks: {counts}." + ("" if self.finished else " **The run has not finished.**")

    def finish(self) -> None:
        self.finished = True
        self._save()

    def _save(self) -> None:
        details = ["", "## Failures", *self.details] if self.details else []
        text = "\n".join([f"# {self.title}", "", self.summary(), *self.lines, *details, ""])
        draft = self.path.with_name(self.path.name + ".part")
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.path)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in cells) + " |"
