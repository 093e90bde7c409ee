"""`impute` hands a frame back as a frame, and gaps pass no wrong gradient."""

import numpy as np
import pytest

from gpupca import PCA, Monitor, ProbabilisticPCA
from tests.optional import dd, pd, pl, pyarrow, torch
from tests.reference import cloud

X = cloud(40, [3, 2, 0.1])
X[::4, 1] = np.nan
WANT = ProbabilisticPCA(2).fit(X).impute(X)


@pytest.mark.parametrize("lazy", [False, True])
def test_pandas(lazy):
    frame = pd.DataFrame(X, pd.date_range("2024", periods=40), list("abc")).astype({"b": "Float64"})
    given = dd.from_pandas(frame, npartitions=3) if lazy else frame
    filled = ProbabilisticPCA(2).fit(frame).impute(given)
    assert type(filled) is type(given)
    want = pd.DataFrame(WANT, frame.index, frame.columns)
    pd.testing.assert_frame_equal(filled.compute() if lazy else filled, want, check_freq=False)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_frames(library):
    columns = dict(zip("abc", X.T, strict=True))
    frame = (
        pl.DataFrame(columns, nan_to_null=True) if library == "polars" else pyarrow.table(columns)
    )
    filled = ProbabilisticPCA(2).fit(frame).impute(frame)
    assert type(filled) is type(frame)
    np.testing.assert_allclose(np.column_stack([filled[name] for name in "abc"]), WANT)


def test_rows_with_gaps_refuse_a_gradient():
    scores = ProbabilisticPCA(2).fit(X).transform(torch.tensor(X, requires_grad=True))
    with pytest.raises(RuntimeError, match="passes no gradient"):
        scores.sum().backward()


def test_a_monitor_of_a_pca_that_fills_gaps():
    rows = cloud(3000, [3, 2, 0.3, 0.3, 0.3, 0.3])
    rows[np.random.default_rng(0).random(rows.shape) < 0.05] = np.nan
    monitor = Monitor(PCA(2, missing="mean"), alpha=0.05).fit(rows[:1500])
    assert np.mean(monitor.predict(rows[1500:]) < 0) == pytest.approx(0.1, abs=0.025)
    assert not monitor.drift(rows[1500:]).drifted
