"""Saving and loading."""

import dataclasses
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone

import gpupca
from gpupca import PCA, load, save
from tests.optional import pd
from tests.reference import assert_promise
from tests.stored_models import CASES, FOLDER, FRAME, ROWS, TARGET


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, BaseEstimator):
        got, want = (model.__getstate__() | {"cv": None} for model in (got, want))
    elif dataclasses.is_dataclass(want):
        got, want = dataclasses.asdict(got), dataclasses.asdict(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def test_every_estimator_has_a_case():
    public = {item for item in vars(gpupca).values() if isinstance(item, type)}
    assert public == {type(model) for model, _, _ in CASES.values()}


@pytest.mark.parametrize("name", CASES)
def test_a_model_comes_back_whole(backend, name, path):
    model, data, method = CASES[name]
    model = clone(model).set_params(backend=backend).fit(data, TARGET)
    save(model, path)
    loaded = load(path)
    assert_same(loaded, model)
    np.testing.assert_array_equal(getattr(loaded, method)(data), getattr(model, method)(data))
    with np.load(path, allow_pickle=False) as archive:
        assert not any(archive[member].dtype.hasobject for member in archive)


@pytest.mark.parametrize("folder", sorted(FOLDER.glob("version*")), ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", CASES)
def test_files_of_every_released_format_open(folder, name):
    model, expected = load(folder / f"{name}.npz"), np.load(folder / "expected.npz")
    data = expected[f"{name} input"]
    if hasattr(model, "feature_names_in_"):
        data = pd.DataFrame(data, columns=model.feature_names_in_)
    result = getattr(model, CASES[name][2])(data)
    np.testing.assert_allclose(result, expected[f"{name} output"], rtol=1e-6, atol=1e-6)
    # An attribute that today's fit sets, and an old file lacks, needs a migration.
    fresh = clone(CASES[name][0]).fit(CASES[name][1], TARGET)
    assert vars(model).keys() == vars(fresh).keys()


def test_a_saved_stream_resumes(backend, path):
    save(gpupca.IncrementalPCA(3, backend=backend).partial_fit(ROWS[:25]), path)
    assert_promise(load(path).partial_fit(ROWS[25:]), ROWS)


def test_a_model_fitted_on_a_gpu_runs_without_cupy(backend, path):
    model = PCA(2, backend=backend).fit(ROWS)
    save(model, path)
    script = (
        "import sys; sys.modules['cupy'] = None; import gpupca, numpy;"
        "print(gpupca.load(sys.argv[1]).transform(numpy.ones((1, 5)))[0, 0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], env={"PATH": ""})
    assert float(printed) == pytest.approx(model.transform(np.ones((1, 5)))[0, 0])


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_settings_of_an_unfitted_model_survive(path, make):
    save(PCA(2, random_state=make(7)).set_output(transform="pandas"), path)
    loaded = load(path)
    assert loaded.random_state.uniform() == make(7).uniform()
    assert list(loaded.fit_transform(FRAME).columns) == ["pca0", "pca1"]


def test_a_splitter_is_not_saved_and_a_refit_says_so():
    with pytest.raises(ValueError, match=r"KFold.*set_params"):
        load(FOLDER / "version1" / "pcrcv.npz").fit(ROWS, TARGET)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    save(PCA(1).fit(ROWS), path)
    with pytest.raises(TypeError, match="kernel is a function"):
        save(gpupca.KernelPCA(2, kernel=lambda a, b: a @ b).fit(ROWS), path)

    def disk_full(file, **_):
        file.write(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        save(PCA(2).fit(ROWS), path)
    assert load(path).n_components_ == 1
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_cut_file(path, share):
    save(PCA().fit(ROWS), path)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match="cut short"):
        load(path)


def test_a_flipped_bit(path):
    model = PCA().fit(ROWS)
    save(model, path)
    content = bytearray(path.read_bytes())
    content[content.index(model.mean_.tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def with_manifest(path, version, model):
    text = json.dumps({"format_version": version, "model": model})
    np.savez(path, gpupca=np.frombuffer(text.encode(), np.uint8))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(pickle.dumps(PCA())),
        lambda path: np.savez(path, X=ROWS),
        lambda path: zipfile.ZipFile(path, "w").close(),
        lambda path: with_manifest(path, 1, [1, 2]),
        lambda path: with_manifest(path, 1, {"instance": {"class": "pathlib.Path", "state": {}}}),
    ],
    ids=["pickle", "arrays", "zip", "no estimator", "other class"],
)
def test_a_foreign_file(path, write):
    write(path)
    with pytest.raises(ValueError, match="not a gpupca model"):
        load(path)


def test_a_newer_file(path):
    with_manifest(path, 99, {"from the future": 1})
    with pytest.raises(ValueError, match="version 99, newer"):
        load(path)


@pytest.mark.parametrize("header", [b"(20, 40)", b"(40, 40("])
def test_a_damaged_array_header_is_noticed(path, header):
    save(PCA().fit(np.random.default_rng(0).normal(size=(50, 40))), path)
    path.write_bytes(path.read_bytes().replace(b"(40, 40)", header))
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_the_longest_file_name_is_saved(tmp_path):
    save(PCA(3), tmp_path / ("m" * 250))
    assert load(tmp_path / ("m" * 250)).n_components == 3
