"""IncrementalPCA, against an SVD of all the rows that it has seen."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpupca import PCA, IncrementalPCA, load, save
from gpupca.pca.streaming import stream as streaming
from tests.optional import given, pd, st
from tests.reference import assert_promise, cloud, standardised


def plain(n, d=12, seed=0):
    return cloud(n, np.geomspace(3, 0.3, d), seed=seed)


def streamed(X, size, *args, **options):
    model = IncrementalPCA(*args, **options)
    for first in range(0, X.shape[0], size):
        model.partial_fit(X[first : first + size])
    return model


@parametrize_with_checks([IncrementalPCA(2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@given(
    n=st.sampled_from([3, 40, 700, 2500]),
    d=st.sampled_from([1, 3, 17, 60]),
    decades=st.sampled_from([0, 2, 5, 12]),
    shift=st.sampled_from([0, 1e3, 1e9]),
    dtype=st.sampled_from(["float32", "float64"]),
    pieces=st.sampled_from([1, 2, 7, 150]),
    center=st.booleans(),
    scale=st.booleans(),
    weighted=st.booleans(),
    everything=st.booleans(),
)
def test_any_split_of_sorted_rows_keeps_the_promise(
    n, d, decades, shift, dtype, pieces, center, scale, weighted, everything
):
    rng = np.random.default_rng(n + d)
    X = (cloud(n, np.logspace(0, -decades, d)) + shift).astype(dtype)
    X = X[X[:, 0].argsort()]
    weights = rng.uniform(0.5, 4, n) if weighted else None
    model = IncrementalPCA(None if everything else min(2, d), center=center, scale=scale)
    for rows in np.split(np.arange(n), np.unique(rng.integers(1, n, pieces - 1))):
        model.partial_fit(X[rows], sample_weight=weights[rows] if weighted else None)
    assert_promise(model, X, center, scale, weights)


@pytest.mark.parametrize("size", [1, 300, 1300])
@pytest.mark.parametrize(("dtype", "decades"), [("float32", 1), ("float32", 5), ("float64", 9)])
def test_each_backend(backend, size, dtype, decades):
    X = (cloud(400 if size == 1 else 2600, np.logspace(0, -decades, 10)) + 5).astype(dtype)
    model = streamed(X, size, backend=backend)
    assert_promise(model, X)
    assert model.components_.dtype == dtype


def test_a_stream_resumes_from_a_pickle_or_a_file(backend, tmp_path):
    X = plain(1800).astype("float32")
    model = streamed(X[:1100], 500, 4, backend=backend)
    save(model, tmp_path / "model.npz")
    for resumed in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model.npz")):
        assert isinstance(resumed._moments.matrix, np.ndarray)
        assert_promise(resumed, X[:1100])
        assert_promise(resumed.set_params(backend="cpu").partial_fit(X[1100:]), X)
    assert_promise(model.set_params(backend="cpu").partial_fit(X[1100:]), X)


def test_merge_leaves_the_other_model_alone(backend):
    X = plain(1200) + 1e6
    first, second = (IncrementalPCA(5, backend=backend).fit(part) for part in (X[:300], X[300:]))
    assert first.merge(second) is first
    assert_promise(first, X)
    assert_promise(second, X[300:])
    assert_promise(IncrementalPCA(3).merge(first).merge(IncrementalPCA()), X)


def test_threads_that_share_a_model_lose_no_rows(backend):
    X, model = plain(12_000), IncrementalPCA(4, backend=backend)
    batches = np.split(X, 40)

    def feed(place):
        if place % 4 == 1:
            model.merge(IncrementalPCA(4).fit(batches[place]))
        elif place % 4 == 2:
            with pytest.raises(ValueError, match="NaN"):
                model.partial_fit([batches[place], np.full((300, 12), np.nan)])
        else:
            model.partial_fit(batches[place])
        saved = pickle.loads(pickle.dumps(model))
        assert saved.n_samples_ == saved.n_samples_seen_

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(feed, range(40)))
    assert model.n_samples_seen_ == len(X)
    assert_promise(model, X)


def test_models_can_merge_each_other_and_themselves():
    first, second = (IncrementalPCA(2).fit(plain(10, seed=seed)) for seed in range(2))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(IncrementalPCA.merge, [first, second] * 10, [second, first] * 10))
    rows = first.n_samples_seen_
    assert first.merge(first).n_samples_seen_ == 2 * rows >= 220


def test_merge_refuses_other_data():
    frame = pd.DataFrame(plain(50, 3), columns=list("abc"))
    model = IncrementalPCA(2).fit(frame)
    for other, error, words in (
        (PCA(2).fit(frame), TypeError, "not PCA"),
        (IncrementalPCA(2).fit(frame[list("cba")]), ValueError, "same order"),
        (IncrementalPCA(2).fit(plain(50, 4)), ValueError, "same columns"),
        (IncrementalPCA(2, center=False).fit(frame), ValueError, "center"),
    ):
        with pytest.raises(error, match=words):
            model.merge(other)
    assert model.n_samples_seen_ == 50


@pytest.mark.parametrize("size", [7, 400])
def test_forgetting_is_geometric_weighting(backend, size):
    X = plain(6 * size) + np.linspace(0, 50, 6 * size)[:, None]
    weights = np.repeat(0.75 ** np.arange(6)[::-1], size)
    assert_promise(streamed(X, size, 5, forget=0.25, backend=backend), X, weights=weights)
    assert_promise(IncrementalPCA(5, forget=0.25, batch_size=size).fit(X), X, weights=weights)


def test_a_forgotten_past_leaves_no_rounding_behind():
    X = plain(1500, 3)
    X[:5] += 1e12
    weights = np.repeat(0.5 ** np.arange(300)[::-1], 5)
    assert_promise(streamed(X, 5, forget=0.5), X, weights=weights)


def test_fit_takes_iterables_and_starts_afresh():
    X, weights = plain(900), np.random.default_rng(0).integers(0, 4, 900)
    model = IncrementalPCA(4).fit(plain(40, 5))
    assert_promise(model.fit(iter(np.split(X, 9))), X)
    model.fit(np.split(X, 3), sample_weight=np.split(weights, 3))
    assert_promise(model, np.repeat(X, weights, axis=0))
    assert_promise(model.fit(X.tolist()), X)
    with pytest.raises(ValueError, match="no batches"):
        model.fit(iter([]))
    with pytest.raises(ValueError, match="ends before batch 2"):
        model.fit(iter(np.split(X, 3)), sample_weight=[weights[:300]])
    with pytest.raises(TypeError, match="one matrix"):
        model.fit_transform(iter([X]))
    assert_promise(model, X)


@pytest.mark.parametrize("rows", [1, 600])
@pytest.mark.parametrize(
    ("value", "words"), [(np.nan, "NaN in column 3"), (np.inf, "infinity"), (1e200, "too large")]
)
def test_a_bad_batch_loses_nothing(backend, rows, value, words):
    X, bad = plain(900), plain(rows)
    bad[-1, 3] = value
    model = IncrementalPCA(5, backend=backend)
    with pytest.raises(ValueError, match=words):
        model.partial_fit([X[:500], bad])
    with pytest.raises(ValueError, match=words):
        model.fit([X[:20], bad])
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(X[:, :7])
    assert_promise(model.partial_fit(X[500:]), X)


def test_results_wait_for_enough_rows_and_are_solved_once(monkeypatch):
    calls, solve = [], streaming.solve_stream
    monkeypatch.setattr(streaming, "solve_stream", lambda *a: calls.append(1) or solve(*a))
    X, model = plain(30), IncrementalPCA(3)
    for row in X[:3]:
        with pytest.raises(NotFittedError):
            _ = model.loadings_
        model.partial_fit(row[None])
    model.partial_fit(X[3:])
    assert not calls
    assert model.transform(X).shape == (30, model.n_components_)
    assert len(calls) == 1
    assert IncrementalPCA().partial_fit(X[:4]).n_components_ == 4


def test_attributes_match_scikit_learn():
    X = plain(500) + 3
    ours = IncrementalPCA(whiten=True).fit(X)
    theirs = sklearn.decomposition.IncrementalPCA(whiten=True).fit(X)
    for name in vars(theirs):
        if name.endswith("_"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-8)


@pytest.mark.parametrize("selection", [0.9, "mle", "parallel"])
def test_count_rules_match_pca(selection):
    X = cloud(800, [9, 8, 7] + [1] * 9)
    assert streamed(X, 300, selection).n_components_ == PCA(selection).fit(X).n_components_


@pytest.mark.parametrize("size", [30, 700])
def test_sparse_batches_with_constant_columns(backend, size):
    X = np.random.default_rng(0).poisson(0.05, (1400, 30)).astype("float32")
    X[:, 4], X[:, 9] = 0, 0.1
    model = streamed(scipy.sparse.csr_array(X), size, scale=True, whiten=True, backend=backend)
    assert_promise(model, X, scale=True)
    assert model.scale_[4] == model.scale_[9] == 1
    np.testing.assert_allclose(model.transform(X).var(0, ddof=1), [1] * 28 + [0, 0], atol=1e-3)


def test_identical_rows_have_no_variance():
    model = streamed(np.full((5, 8), 0.1), 1, 3)
    assert not model.explained_variance_.any()
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)


def test_a_wide_stream_is_exact_and_holds_only_its_rows():
    X = cloud(40, np.logspace(0, -8, 30), d=5000) + 1
    model = streamed(X, 7)
    assert_promise(model, X)
    assert model.plan_.state_bytes < 1.2 * X.nbytes


def test_a_summary_too_large_for_memory_is_refused():
    X = scipy.sparse.eye_array(2_000_000, format="csr")
    with pytest.raises(MemoryError, match="sketch=True"):
        IncrementalPCA(2).partial_fit(X)


@pytest.mark.parametrize("scale", [False, True])
def test_the_sketch_is_small_and_close(backend, scale):
    X = cloud(400, 1 / np.arange(1, 151)) + 7
    first, second = (
        streamed(part, 150, 5, sketch=True, scale=scale, backend=backend) for part in np.split(X, 2)
    )
    model = first.merge(second)
    exact = np.linalg.svdvals(standardised(X, scale=scale)) ** 2
    assert model.plan_.solver == "sketch"
    assert model.plan_.state_bytes <= 2 * 55 * 150 * 8
    assert (model.explained_variance_ <= exact[:5] * (1 + 1e-12)).all()
    np.testing.assert_allclose(model.explained_variance_ratio_, exact[:5] / exact.sum(), rtol=1e-3)
    np.testing.assert_allclose(model.var_, X.var(axis=0), rtol=1e-10)
    with pytest.raises(ValueError, match="directions are gone"):
        model.set_params(n_components=9).partial_fit(X)


@pytest.mark.parametrize(
    "bad",
    [{"forget": 1}, {"batch_size": 0}, {"scale": "robust"}, {"n_components": 13}, {"sketch": True}],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        IncrementalPCA(**bad).partial_fit(plain(30))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_assigned_result_gives_way_to_the_next_batch(method):
    first, second = plain(50), plain(300, seed=1)
    model = IncrementalPCA(3).fit(first)
    model.components_ *= -1
    getattr(model, method)(second)
    assert_promise(model, second if method == "fit" else np.concatenate([first, second]))


def test_weights_by_row_for_a_list_of_batches_are_refused_before_any_batch():
    X = plain(60)
    model = IncrementalPCA(3).fit(X)
    with pytest.raises(ValueError, match="60 items for 2 batches"):
        model.partial_fit(np.split(X, 2), sample_weight=np.arange(1.0, 61))
    assert model.n_samples_seen_ == 60


def test_one_number_weighs_every_batch():
    X = plain(60)
    model = IncrementalPCA(3).fit(iter(np.split(X, 2)), sample_weight=2)
    assert_promise(model, X.repeat(2, axis=0))


def test_batches_paired_with_labels_are_refused_with_advice():
    with pytest.raises(ValueError, match="pass the rows alone"):
        IncrementalPCA(3).fit(iter([(plain(20), np.zeros(20))]))


@pytest.mark.filterwarnings("error")
def test_graded_float32_columns_whiten_down_to_the_null_limit():
    for seed in range(25):
        units = np.random.default_rng(seed).permutation(np.geomspace(1, 3e-8, 30))
        X = (cloud(1500, np.geomspace(1, 0.1, 30), seed=seed) * units).astype(np.float32)
        variances = IncrementalPCA(whiten=True).fit_transform(X).var(axis=0, ddof=1, dtype=float)
        np.testing.assert_allclose(variances[variances > 0], 1, atol=1e-3)


def test_fit_transform_of_a_list_of_shards_scores_every_row():
    X, weights = plain(90), np.arange(1.0, 91)
    model = IncrementalPCA(3)
    scores = model.fit_transform(np.split(X, [40, 40]), sample_weight=np.split(weights, [40, 40]))
    assert_promise(model, X, weights=weights)
    np.testing.assert_allclose(scores, (X - model.mean_) @ model.components_.T, atol=1e-9)
    with pytest.raises(TypeError, match="reads X twice"):
        model.fit_transform(iter([X]))
