"""Plots of fitted models. Each takes `ax=` and returns the axes that it drew on."""

from gpupca.plot.control import control_chart
from gpupca.plot.observations import scores
from gpupca.plot.outliers import outlier_map
from gpupca.plot.selection import scree, validation_curve
from gpupca.plot.variables import biplot, correlation_circle, loadings

__all__ = [
    "biplot",
    "control_chart",
    "correlation_circle",
    "loadings",
    "outlier_map",
    "scores",
    "scree",
    "validation_curve",
]
