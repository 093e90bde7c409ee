"""What the plots draw, read back from the axes."""

import numpy as np
import pytest

import gpupca
from gpupca import PCA, plot
from tests.optional import da, pd, pyarrow
from tests.plotting import MODEL, WINE, legend, pyplot
from tests.reference import cloud

SHARES = np.linalg.eigvalsh(WINE.data.corr())[::-1] / 13


def test_scree():
    given = pyplot.subplot()
    assert plot.scree(MODEL, k=0.8, ax=given) is given
    np.testing.assert_allclose([bar.get_height() for bar in given.patches], SHARES)
    np.testing.assert_allclose(given.figure.axes[1].lines[0].get_ydata(), SHARES.cumsum())
    assert given.get_ylim()[1] < 0.4
    assert "k = 5 (80.2%)" in legend(given)


def test_scores_colour_each_row_by_its_class():
    ax = plot.scores(MODEL, WINE.data, WINE.target_names[WINE.target], components=(0, 2))
    points, colours = ax.collections[0].get_offsets(), ax.collections[0].get_facecolors()
    want = MODEL.transform(WINE.data)[:, [0, 2]]
    drawn, given = np.argsort(np.asarray(points[:, 0])), np.argsort(want[:, 0])
    np.testing.assert_allclose(points[drawn], want[given])
    key = np.array([dot.get_color() for dot in ax.get_legend().legend_handles])
    np.testing.assert_allclose(colours[drawn, :3], key[WINE.target.to_numpy()[given]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PC1 (36.2%)", "PC3 (11.1%)")
    assert legend(ax) == list(WINE.target_names)


def test_three_components_and_a_colour_bar():
    ax = plot.scores(MODEL, WINE.data, WINE.data["ash"], components=(0, 1, 2))
    bar = ax.figure.axes[1]
    assert (ax.get_zlabel(), bar.get_ylabel()) == ("PC3 (11.1%)", "ash")
    assert bar.get_ylim() == (WINE.data["ash"].min(), WINE.data["ash"].max())


def test_many_rows_become_an_image_that_keeps_a_lone_outlier():
    X = cloud(50_000, [3, 2, 1])
    model = PCA(2).fit(X)
    X[0] = model.inverse_transform([[60, 60]])
    ax = plot.scores(model, X)
    assert not ax.collections
    assert ax.images[0].get_array()[-20:, -20:, 3].max() >= 0.3


def test_device_arrays(backend):
    X = cloud(60, [3, 2, 1])
    model = PCA(2, backend=backend).fit(X)
    xp = np if backend == "cpu" else pytest.importorskip("cupy")
    ax = plot.scores(model, xp.asarray(X), xp.asarray(X[:, 0]))
    drawn = np.asarray(ax.collections[0].get_offsets())
    np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(model.transform(X), axis=0))


def test_loadings_and_biplot_name_the_strongest_features():
    strength = np.linalg.norm(MODEL.loadings_[:, :2], axis=1)
    order = np.argsort(-strength)[:3]
    ax = plot.loadings(MODEL, top=3)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(WINE.data.columns[order])
    np.testing.assert_allclose(
        [bar.get_width() for bar in ax.patches[:3]], MODEL.loadings_[order, 0]
    )
    texts = [text.get_text() for text in plot.biplot(MODEL, WINE.data, top=3).texts]
    assert [text for text in texts if text] == list(WINE.data.columns[order])


def test_users_text_stays_text():
    names = [r"$\nonsense{$", "_cost in $ per $", "<b>"]
    frame = pd.DataFrame(cloud(30, [3, 2, 1]), columns=names)
    model, classes = PCA(2).fit(frame), pd.Series(names * 10, name=names[0])
    ax = plot.biplot(model, frame, classes)
    ax.figure.canvas.draw()
    plot.loadings(model).figure.canvas.draw()
    assert {text.replace(r"\$", "$") for text in legend(ax)} == set(names)


def test_control_chart_hides_no_alarm():
    X = cloud(20_000, [3, 2, 1, 0.1])
    monitor = gpupca.Monitor(PCA(2)).fit(X[:1000])
    X[12_345] += 500
    ax = plot.control_chart(monitor, X, statistic="spe")
    assert ax.lines[0].get_ydata().max() == monitor.statistics(X).spe.max()
    assert ax.lines[1].get_ydata()[0] == monitor.spe_limit_
    assert len(plot.control_chart(monitor, X).lines) == 3


def test_models_that_lack_a_plots_ingredients_say_so():
    regression = gpupca.PCR(3).fit(WINE.data, WINE.target)
    widths = [bar.get_width() for bar in plot.loadings(regression).patches]
    np.testing.assert_allclose(widths, regression.components_[:2].ravel(), atol=1e-12)
    with pytest.raises(TypeError, match="PCR gives no scores"):
        plot.scores(regression, WINE.data)
    with pytest.raises(TypeError, match="KernelPCA has no proportions"):
        plot.scree(gpupca.KernelPCA(2).fit(WINE.data))


def test_validation_curve():
    model = gpupca.PCRCV(6, scale=True).fit(WINE.data, WINE.target)
    ax = plot.validation_curve(model)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), model.mse_path_.mean(axis=1))
    assert ax.lines[1].get_xdata()[0] == model.n_components_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": (0, 13)}, "from 0 to 12"),
        ({"components": (0,)}, "2 or 3"),
        ({"color": [1, 2]}, "each of the 178 rows"),
        ({"color": np.arange(178).astype(str)}, "178 classes"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        plot.scores(MODEL, WINE.data, **options)


@pytest.mark.parametrize(
    "color",
    [
        pd.Series([None, *WINE.target[1:]], dtype="Int64"),
        pd.Series([None, *map(str, WINE.target[1:])]),
        np.ma.masked_array(WINE.target, np.arange(178) == 0),
        [None, *WINE.target[1:]],
    ],
)
def test_classes_with_a_missing_entry_stay_classes(color):
    ax = plot.scores(MODEL, WINE.data, color)
    assert legend(ax) == ["0", "1", "2", "missing"]
    assert (ax.collections[0].get_facecolors()[:, :3] == 0.6).all(axis=1).sum() == 1


def test_classes_from_arrow_and_dask():
    for color in (pyarrow.array(WINE.target), da.from_array(WINE.target.to_numpy())):
        ax = plot.scores(MODEL, WINE.data, color)
        assert legend(ax) == ["0", "1", "2"]
        assert not ax.get_legend().get_title().get_text()


def test_numbers_held_as_objects_get_a_colour_bar():
    ax = plot.scores(MODEL, WINE.data, WINE.data["alcohol"].astype(object))
    assert ax.figure.axes[1].get_ylabel() == "alcohol"


def test_scree_takes_a_float32_fraction():
    assert "k = 5 (80.2%)" in legend(plot.scree(MODEL, k=np.float32(0.8)))
