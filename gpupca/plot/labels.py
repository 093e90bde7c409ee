"""Names beside points and arrows, each put where it covers the least."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpupca.plot.common import literal
from gpupca.plot.entries import entries

MOST_LABELS = 100
# The places to try around a point: so many directions, at these gaps in typographic points.
DIRECTIONS, GAPS = 24, np.array([3, 9, 16, 25, 36, 50, 70])
LEADER_GAP = 12  # beyond it, a line leads from the name to its point
FEW_POINTS, MOST_OBSTACLES = 200, 1500
# What a place costs, in points of distance from what it names.
POINT_COST, SHAFT_COST, TIP_COST, NAME_COST, TURN_COST = 8, 12, 80, 400, 7


class Names(NamedTuple):
    rows: np.ndarray
    texts: list[str]


def row_names(labels: Any, index: Any, remoteness: np.ndarray) -> Names:
    """The rows to name, furthest out first."""
    n = len(remoteness)
    order = np.argsort(-remoteness, kind="stable")
    if labels is None or isinstance(labels, Integral | np.bool_):
        if (labels or 0) < 0:
            raise ValueError(f"labels must not be a negative count, and is {labels}.")
        rows = order[: min(n * labels if labels is True else int(labels or 0), MOST_LABELS)]
        return Names(rows, [_text(row if index is None else index[row]) for row in rows])
    found = entries(labels, index, n, "labels")
    texts = np.full(n, "", object)
    texts[~found.missing] = list(found.known)
    rows = order[(texts != "")[order]][:MOST_LABELS]
    return Names(rows, [_text(texts[row]) for row in rows])


def _text(label: Any) -> str:
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return literal(label).removesuffix(" 00:00:00")


class Page:
    """What is on a pair of axes, in typographic points. Make it once all else is drawn."""

    def __init__(self, ax: Any, points: np.ndarray, tips: np.ndarray | None = None) -> None:
        self._ax, self._figure = ax, ax.figure.figure
        self._figure.draw_without_rendering()  # which settles the layout and the limits
        self._unit = 72 / self._figure.dpi
        self._frame = ax.bbox.get_points() * self._unit
        tips = np.empty((0, 2)) if tips is None else tips
        shafts = (tips * np.linspace(0, 1, 40)[:, None, None]).reshape(-1, 2)
        parts = points[:: 1 + len(points) // MOST_OBSTACLES], shafts, tips
        self._obstacles = self._placed(np.concatenate(parts))
        # In a dense cloud, covering a few points hides nothing.
        point_cost = POINT_COST * min(1, FEW_POINTS / max(1, len(parts[0])))
        self._costs = np.repeat([point_cost, SHAFT_COST, TIP_COST], list(map(len, parts)))
        self._taken = np.empty((0, 2, 2))  # each name's centre, and half its size

    def _placed(self, points: np.ndarray) -> np.ndarray:
        return self._ax.transData.transform(points) * self._unit

    def name(self, points: np.ndarray, texts: list[str], **style: Any) -> None:
        """A name prefers the side of its point that faces away from the origin."""
        from matplotlib.patheffects import withStroke

        angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
        ways = np.tile(np.column_stack([np.cos(angles), np.sin(angles)]), (len(GAPS), 1))
        gaps, origin = GAPS.repeat(DIRECTIONS), self._placed(np.zeros(2))
        halo = [withStroke(linewidth=2, foreground=self._ax.get_facecolor(), alpha=0.8)]
        style = {"ha": "center", "va": "center", "path_effects": halo, **style}
        for point, text in zip(points, texts, strict=True):
            label = self._ax.annotate(text, point, (0, 0), textcoords="offset points", **style)
            label.set_in_layout(False)
            half, start = label.get_window_extent().size * self._unit / 2, self._placed(point)
            # From a centre this far out, the nearest edge of the name is at the gap.
            offsets = ways * gaps[:, None] + np.clip(2 * ways, -1, 1) * half
            outward = (start - origin) / (np.linalg.norm(start - origin) or 1)
            costs = gaps + TURN_COST * (1 - ways @ outward) + self._covered(start + offsets, half)
            best = int(costs.argmin())
            label.xyann = tuple(offsets[best])
            self._taken = np.concatenate([self._taken, [[start + offsets[best], half]]])
            if gaps[best] > LEADER_GAP:
                line = {"arrowstyle": "-", "color": "0.5", "lw": 0.5, "shrinkA": 0, "shrinkB": 2}
                end = tuple(ways[best] * gaps[best])
                self._ax.annotate("", point, end, textcoords="offset points", arrowprops=line)

    def _covered(self, centres: np.ndarray, half: np.ndarray) -> np.ndarray:
        under = (abs(centres[:, None] - self._obstacles) < half + 2).all(axis=2)
        clashes = (abs(centres[:, None] - self._taken[:, 0]) < half + self._taken[:, 1]).all(axis=2)
        outside = ((centres - half < self._frame[0]) | (centres + half > self._frame[1])).any(
            axis=1
        )
        return under @ self._costs + NAME_COST * (clashes.sum(axis=1) + outside)
