"""Saving and loading."""

import dataclasses
import io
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
        got, want = (model._state() | {"cv": None} for model in (got, want))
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
    public = {item for name in gpupca.__all__ if isinstance(item := getattr(gpupca, name), type)}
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


def assert_whole(model, name, expected):
    data = expected[f"{name} input"]
    if hasattr(model, "feature_names_in_"):
        data = pd.DataFrame(data, columns=model.feature_names_in_)
    result = getattr(model, CASES[name][2])(data)
    np.testing.assert_allclose(result, expected[f"{name} output"], rtol=1e-6, atol=1e-6)
    # An attribute that today's fit sets, and an old model lacks, needs an upgrade step.
    fresh = clone(CASES[name][0]).fit(CASES[name][1], TARGET)
    assert vars(model).keys() == vars(fresh).keys()


def released(suffix):
    paths = [path for path in sorted(FOLDER.glob(f"*/*.{suffix}")) if "expected" not in path.name]
    return pytest.mark.parametrize("old", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


@released("npz")
def test_files_of_every_released_format_open(old):
    assert_whole(load(old), old.stem, np.load(old.with_name("expected.npz")))


@released("pickle")
def test_pickles_of_every_released_format_open(old):
    # In format 1 the pickles come from a later fit than the files.
    expected = "expected_of_pickles.npz" if old.parent.name == "version1" else "expected.npz"
    assert_whole(pickle.loads(old.read_bytes()), old.stem, np.load(old.with_name(expected)))


def test_an_old_pickle_opens_before_gpupca_is_imported():
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).pca_.plan_.solver)"
    command = [sys.executable, "-c", script, FOLDER / "version1" / "monitor.pickle"]
    assert subprocess.check_output(command, text=True).strip() == "covariance"


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_names_only_public_classes(name):
    model, data, _ = CASES[name]
    model, modules = clone(model).fit(data, TARGET), set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    assert_same(Watcher(io.BytesIO(pickle.dumps(model))).load(), model)
    assert {module for module in modules if module.startswith("gpupca")} == {"gpupca"}


class Subclass(gpupca.KernelPCA):
    pass


def test_a_pickle_keeps_what_a_file_cannot():
    model = Subclass(2, kernel=np.dot).fit(ROWS)
    model.note = {"tags": {1, 2}}
    loaded = pickle.loads(pickle.dumps(model))
    assert (type(loaded), loaded.note) == (Subclass, model.note)
    np.testing.assert_array_equal(loaded.transform(ROWS), model.transform(ROWS))


def rewritten(path, member, content):
    with zipfile.ZipFile(path) as good:
        members = {name: good.read(name) for name in good.namelist()} | {f"{member}.npy": content}
    with zipfile.ZipFile(path.with_name("bad.npz"), "w") as bad:
        for name, data in members.items():
            bad.writestr(name, data)
    return path.with_name("bad.npz")


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_model_cut_to_fewer_components_loads(path):
    model = PCA(4, whiten=True).fit(ROWS)
    want = model.transform(ROWS)[:, :2]
    model.components_, model.n_components_ = model.components_[:2], 2
    model.explained_variance_ = model.explained_variance_[:2]
    save(model, path)
    np.testing.assert_allclose(load(path).transform(ROWS), want)


@pytest.mark.parametrize("name", ["pca", "pca_whitened", "incremental"])
def test_an_array_of_the_wrong_shape_is_refused(name, path):
    model, data, _ = CASES[name]
    save(clone(model).fit(data, TARGET), path)
    with np.load(path) as archive:
        arrays = {member: archive[member] for member in archive if member != "gpupca"}
    for member, array in arrays.items():
        if array.ndim and array.shape[-1] > 1:
            with pytest.raises(ValueError, match="does not fit"):
                load(rewritten(path, member, as_npy(array[..., :1])))


def test_a_header_that_claims_terabytes(path):
    save(PCA(2).fit(ROWS), path)
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    with pytest.raises(ValueError, match="damaged"):
        load(rewritten(path, "model.components_", file.getvalue()))


def test_a_manifest_nested_without_end(path):
    save(PCA(2), path)
    with pytest.raises(ValueError, match="not a gpupca model"):
        load(rewritten(path, "gpupca", as_npy(np.frombuffer(b"[" * 10**5, "u1"))))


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
