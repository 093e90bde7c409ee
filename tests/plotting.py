"""What the tests of plots share. Importing it skips them where pandas or matplotlib is absent."""

import pytest
from sklearn.datasets import load_wine

from gpupca import PCA

pytest.importorskip("pandas")
pyplot = pytest.importorskip("matplotlib.pyplot")
pyplot.switch_backend("Agg")
WINE = load_wine(as_frame=True)
MODEL = PCA(scale=True).fit(WINE.data)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
