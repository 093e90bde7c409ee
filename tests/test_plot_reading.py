"""Names, ellipses, scales and keys: what lets a reader take figures from a plot."""

import datetime

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpupca
from gpupca import PCA, plot
from tests.optional import dd, pd, pl
from tests.plotting import MODEL, WINE, legend
from tests.reference import cloud

IRIS = load_iris(as_frame=True)


def names(ax):
    return {text.get_text(): text for text in ax.texts if text.get_text()}


def colours_by_row(ax):
    """In the order of the first score, which does not depend on the order of the rows."""
    dots = ax.collections[0]
    return dots.get_facecolors()[np.argsort(np.asarray(dots.get_offsets()[:, 0]))]


@pytest.mark.parametrize("draw", [plot.scores, plot.biplot])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_series_follows_its_index(draw, lazy):
    rows = WINE.data.sample(100, random_state=0)
    want = colours_by_row(draw(MODEL, rows, WINE.target[rows.index].to_numpy()))
    rows = dd.from_pandas(rows, npartitions=3, sort=False) if lazy else rows
    np.testing.assert_array_equal(colours_by_row(draw(MODEL, rows, WINE.target)), want)


def test_an_index_that_says_nothing_is_matched_by_position():
    rows, classes = WINE.data[50:90], WINE.target[50:90]
    want = colours_by_row(plot.scores(MODEL, rows, classes))
    got = colours_by_row(plot.scores(MODEL, rows, classes.reset_index(drop=True)))
    np.testing.assert_array_equal(got, want)
    with pytest.raises(ValueError, match="lacks or repeats"):
        plot.scores(MODEL, rows, WINE.target[60:100])


def test_ordered_categories_keep_their_order():
    order = ["low", "unused", "medium", "high"]
    levels = np.array(["low", "medium", "high"])[WINE.target]
    ordered = pd.Categorical(levels, order, ordered=True)
    for color in (ordered, pd.Series(ordered), pl.Series(levels, dtype=pl.Enum(order))):
        ax = plot.scores(MODEL, WINE.data, color)
        assert legend(ax) == ["low", "medium", "high"]
        lightness = [sum(dot.get_color()) for dot in ax.get_legend().legend_handles]
        assert lightness == sorted(lightness)


def test_dates_get_a_colour_bar():
    days = pd.date_range("2024-01-01", periods=178)
    want = colours_by_row(plot.scores(MODEL, WINE.data, np.arange(178.0)))
    kinds = days, days.to_numpy(), days.tz_localize("UTC"), days.to_period(), list(days.date)
    for color in (*kinds, pl.Series(days.to_numpy()), days - days[0]):
        ax = plot.scores(MODEL, WINE.data, color)
        np.testing.assert_allclose(colours_by_row(ax), want, atol=0.02)
    ax = plot.scores(MODEL, WINE.data, [None, *days.date[1:]])
    ax.figure.draw_without_rendering()
    assert "Mar" in [tick.get_text() for tick in ax.figure.axes[1].get_yticklabels()]


def test_labels_name_their_own_rows():
    rows = WINE.data[::9].rename(index=lambda row: f"$wine {row}$")
    scores = MODEL.transform(rows)[:, :2]
    drawn = names(plot.scores(MODEL, rows, labels=True))
    np.testing.assert_allclose([drawn[row.replace("$", r"\$")].xy for row in rows.index], scores)
    furthest = np.square((scores - scores.mean(0)) / scores.std(0)).sum(axis=1).argmax()
    (only,) = names(plot.scores(MODEL, rows, labels=1)).values()
    np.testing.assert_allclose(only.xy, scores[furthest])
    assert list(names(plot.scores(MODEL, rows, labels=["", None, "third", *[""] * 17]))) == [
        "third"
    ]
    assert len(plot.scores(MODEL, rows, labels=2, components=(0, 1, 2)).texts) == 2


def test_ellipses_hold_their_proportion_of_each_class():
    X, classes = cloud(4000, [3, 1, 0.1]), np.arange(4000) % 2
    X[classes == 1] = X[classes == 1, ::-1] + 10
    model = PCA(2).fit(X)
    ax = plot.scores(model, X, classes, ellipses=0.8)
    assert len(ax.patches) == 2
    for code, ellipse in enumerate(ax.patches):
        unit = (
            ellipse.get_patch_transform().inverted().transform(model.transform(X[classes == code]))
        )
        assert np.mean(np.hypot(*unit.T) < 1) == pytest.approx(0.8, abs=0.02)
    with pytest.raises(ValueError, match="between 0 and 1"):
        plot.scores(model, X, ellipses=95)


@pytest.mark.parametrize("scale", [True, False])
def test_the_biplots_second_axes_read_the_loadings(scale):
    model = PCA(2, scale=scale).fit(WINE.data)
    ax = plot.biplot(model, WINE.data, WINE.target, top=4)
    ax.figure.draw_without_rendering()
    across, up = ax.child_axes
    for name, text in names(ax).items():
        place = ax.transData.transform(text.xy)
        read = [side.transData.inverted().transform(place) for side in (across, up)]
        want = model.loadings_[WINE.data.columns.get_loc(name)]
        np.testing.assert_allclose([read[0][0], read[1][1]], want, rtol=1e-6)
    assert {tuple(line.get_xydata().ravel()) for line in ax.lines} == {(0, 0, 1, 0), (0, 0, 0, 1)}


def test_names_cover_neither_each_other_nor_arrowheads():
    for ax in (plot.biplot(MODEL, WINE.data, top=13), plot.correlation_circle(MODEL)):
        ax.figure.draw_without_rendering()
        boxes = [text.get_window_extent() for text in names(ax).values()]
        tips = ax.transData.transform([text.xy for text in names(ax).values()])
        assert len(boxes) == 13
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
        assert not any(box.count_contains(tips) for box in boxes)


def test_features_without_loadings_get_no_arrow():
    X = IRIS.data.assign(constant=1.0)
    model = PCA(2).fit(X)
    for ax in (plot.biplot(model, X), plot.correlation_circle(model)):
        assert set(names(ax)) == set(IRIS.data)


def test_the_circle_shows_correlations():
    model = PCA(3).fit(IRIS.data)
    want = np.corrcoef(IRIS.data.T, model.transform(IRIS.data).T)[:4, [4, 6]]
    drawn = names(plot.correlation_circle(model, components=(0, 2)))
    np.testing.assert_allclose([drawn[name].xy for name in IRIS.data], want)


def test_the_key_of_a_3d_plot_is_within_the_figure():
    classes = np.array(["a rather long name", "b", "c"])[WINE.target]
    ax = plot.scores(MODEL, WINE.data, classes, components=(0, 1, 2))
    ax.figure.draw_without_rendering()
    assert ax.figure.bbox.count_contains(ax.get_legend().get_window_extent().corners()) == 4


def test_the_outlier_map():
    X = pd.DataFrame(cloud(80, [3, 2, 0.1, 0.1]), index=[f"r{row}" for row in range(80)])
    X.iloc[7] += 5
    model = gpupca.TrimmedPCA(2, alpha=1e-4).fit(X)
    ax = plot.outlier_map(model, X, labels=True)
    assert legend(ax) == ["kept (79)", "outliers (1)"]
    assert tuple(names(ax)["r7"].xy) == (model.score_distances_[7], model.orthogonal_distances_[7])
    limits = ax.lines[0].get_xdata()[0], ax.lines[1].get_ydata()[0]
    assert limits == (model.score_limit_, model.orthogonal_limit_)
    with pytest.raises(ValueError, match="80 training rows"):
        plot.outlier_map(model, X[:9])
    with pytest.raises(TypeError, match="Fit a TrimmedPCA"):
        plot.outlier_map(MODEL)


def test_the_control_chart_follows_dates_and_marks_alarms():
    from matplotlib.dates import date2num

    X = pd.DataFrame(cloud(600, [3, 2, 0.1]), pd.date_range("2024-01-01", periods=600, name="day"))
    monitor, new = gpupca.Monitor(PCA(2)).fit(X[:500]), X[500:].copy()
    new.iloc[40] += 9
    ax = plot.control_chart(monitor, new)
    marked = set(np.asarray(ax.collections[0].get_offsets()[:, 0]))
    assert marked == set(date2num(new.index[monitor.predict(new) < 0]))
    assert date2num(datetime.date(2025, 6, 24)) in marked
    assert ax.get_xlabel() == "day"


def test_a_pipeline_is_plotted_through_its_earlier_steps():
    pipeline = make_pipeline(StandardScaler(), PCA(3), LogisticRegression())
    with pytest.raises(NotFittedError):
        plot.scores(pipeline, IRIS.data)
    pipeline.fit(IRIS.data, IRIS.target)
    ax = plot.biplot(pipeline, IRIS.data)
    want = np.sort(pipeline[:2].transform(IRIS.data)[:, :2], axis=0)
    np.testing.assert_allclose(np.sort(np.asarray(ax.collections[0].get_offsets()), axis=0), want)
    assert set(names(ax)) == set(names(plot.correlation_circle(pipeline))) == set(IRIS.data)
    assert len(plot.scree(pipeline).patches) == 3
    watched = make_pipeline(StandardScaler(), gpupca.Monitor(PCA(2))).fit(IRIS.data)
    assert len(plot.control_chart(watched, IRIS.data).lines[0].get_xdata()) == 150
    with pytest.raises(TypeError, match="Pipeline has no held-out errors"):
        plot.validation_curve(pipeline)
