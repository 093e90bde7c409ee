"""Plots of fitted models. Each takes `ax=` and returns the axes that it drew on."""

from gpupca.plot.control import control_chart
from gpupca.plot.observations import scores
from gpupca.plot.selection import scree, validation_curve
from gpupca.plot.variables import biplot, loadings

__all__ = ["biplot", "control_chart", "loadings", "scores", "scree", "validation_curve"]
