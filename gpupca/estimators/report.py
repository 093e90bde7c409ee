"""The tables that `summary()` and `variables()` return, as text and for notebooks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

HEADINGS = ("", "Standard deviation", "Proportion of variance", "Cumulative proportion")
MOST_FEATURES_SHOWN, MOST_COMPONENTS_SHOWN = 30, 8

# Rows of cells, with the headings first.
Cells = Sequence[Sequence[str]]


class _Shown:
    def _tables(self) -> Iterator[Cells]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(_as_text, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(_as_html, self._tables()))


@dataclass(frozen=True, repr=False, eq=False)
class VarianceTable(_Shown):
    """What `summary()` returns. It prints as text, and shows as a table in notebooks.

    Attributes
    ----------
    deviation : ndarray of shape (n_components,)
        Each component's standard deviation.
    share, cumulative_share : ndarray of shape (n_components,)
        Its proportion of the variance, and the running sum of those.
    """

    deviation: np.ndarray
    share: np.ndarray
    prefix: str = "PC"

    @property
    def cumulative_share(self) -> np.ndarray:
        return np.cumsum(self.share)

    def _tables(self) -> Iterator[Cells]:
        figures = zip(self.deviation, self.share, self.cumulative_share, strict=True)
        rows = [
            (f"{self.prefix}{number}", f"{std:#.5g}", f"{ratio:.4f}", f"{cumulative:.4f}")
            for number, (std, ratio, cumulative) in enumerate(figures, 1)
        ]
        yield [HEADINGS, *rows]


@dataclass(frozen=True, repr=False, eq=False)
class VariablesTable(_Shown):
    """What `variables()` returns. It prints as text, and shows as tables in notebooks.

    Attributes
    ----------
    correlation : ndarray of shape (n_features, n_components)
        Between each feature and each component's scores. A constant feature has 0.
    cos2 : ndarray of shape (n_features, n_components)
        Its square: the proportion of the feature's variance that the component explains.
    contribution : ndarray of shape (n_features, n_components)
        The feature's proportion of the component. Each column sums to 1.
    features, components : list of str
        The names of the rows and of the columns.
    """

    correlation: np.ndarray
    contribution: np.ndarray
    features: list[str]
    components: list[str]

    @property
    def cos2(self) -> np.ndarray:
        return self.correlation**2

    def _tables(self) -> Iterator[Cells]:
        rows, columns = slice(MOST_FEATURES_SHOWN), slice(MOST_COMPONENTS_SHOWN)
        more = ["…"] * (len(self.components) > MOST_COMPONENTS_SHOWN)
        for name in ("correlation", "cos2", "contribution"):
            table = [[name, *self.components[columns], *more]]
            for feature, values in zip(self.features[rows], getattr(self, name), strict=False):
                table.append([feature, *(f"{value:z.4f}" for value in values[columns]), *more])
            if (hidden := len(self.features) - MOST_FEATURES_SHOWN) > 0:
                table.append([f"{hidden:,} more", *["…"] * (len(table[0]) - 1)])
            yield table


def _as_text(table: Cells) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in table)


def _as_html(table: Cells) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        # Notebooks would read what lies between dollar signs as mathematics.
        texts = (escape(cell).replace("$", "<span>$</span>") for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in table[1:])
    return f"<table><thead>{line('th', table[0])}</thead><tbody>{body}</tbody></table>"
