"""The table that `summary()` returns."""

from dataclasses import dataclass

import numpy as np

HEADINGS = ("", "Standard deviation", "Proportion of variance", "Cumulative proportion")


@dataclass(frozen=True, repr=False, eq=False)
class VarianceTable:
    """One row a component. It prints as text, and shows as a table in notebooks."""

    deviation: np.ndarray
    share: np.ndarray

    @property
    def cumulative_share(self) -> np.ndarray:
        return np.cumsum(self.share)

    def _rows(self) -> list[tuple[str, ...]]:
        figures = zip(self.deviation, self.share, self.cumulative_share, strict=True)
        return [
            (f"PC{number}", f"{deviation:#.5g}", f"{share:.4f}", f"{cumulative:.4f}")
            for number, (deviation, share, cumulative) in enumerate(figures, 1)
        ]

    def __repr__(self) -> str:
        rows = [HEADINGS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(line("td", row) for row in self._rows())
        return f"<table><thead>{line('th', HEADINGS)}</thead><tbody>{body}</tbody></table>"
