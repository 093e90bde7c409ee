"""The benchmarks tell right from wrong, and report what they measured."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import sklearn.decomposition

from benchmarks import compare, peers, report, sweep
from benchmarks.data import Data, generate
from benchmarks.draws import draw
from benchmarks.measure import SMOKE, Entry, Result, measure
from benchmarks.pca_tasks import Apply, Fit
from benchmarks.reference import Reference, dense64
from benchmarks.variant_tasks import Sparse
from benchmarks.workload import Workload


def svd_model(values, k):
    centred = dense64(values) - dense64(values).mean(0)
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    variances = singular[:k] ** 2 / (len(centred) - 1)
    return SimpleNamespace(explained_variance_=variances, components_=axes[:k])


@pytest.mark.parametrize(
    "data",
    [
        Data(500, 30),
        Data(30, 500),
        Data(500, 30, "float64", "steep"),
        Data(500, 30, "int8", "patches"),
        Data(500, 30, density=0.2),
    ],
    ids=str,
)
def test_the_judge_passes_an_svd_and_catches_small_faults(data):
    values = generate(data)
    reference, model = Reference(values, 5), svd_model(values, 5)
    assert reference.judge(model).of_allowed < 0.01

    variances, axes = model.explained_variance_, model.components_
    inflated = SimpleNamespace(explained_variance_=variances * 1.0002, components_=axes)
    assert reference.judge(inflated).error == pytest.approx(2e-4)
    assert reference.judge(inflated).of_allowed > 1
    turned = SimpleNamespace(explained_variance_=variances, components_=axes + 0.02 * axes[::-1])
    assert reference.judge(turned).of_allowed > 1


def test_the_default_spectrum_falls_as_one_over_i():
    variances = svd_model(generate(Data(50_000, 8)), 8).explained_variance_
    np.testing.assert_allclose(variances / variances[0], 1 / np.arange(1, 9), rtol=0.05)


def test_the_sparse_objective_is_scikit_learns():
    values = generate(Data(200, 20, "float64"))
    model = sklearn.decomposition.SparsePCA(3, alpha=2, method="cd", random_state=0).fit(values)
    objective = Sparse(3, 2).judge(values)(model.components_).error
    assert objective == pytest.approx(model.error_[-1], rel=1e-6)


@pytest.mark.parametrize("task", [Fit(3), Fit(3, "fit_transform"), Apply(3)], ids=str)
def test_a_peer_that_cancels_digits_is_timed_but_not_right(task):
    result = measure(Workload("far", task, Data(2000, 10, offset=1e4)), SMOKE)
    assert [(e.name, e.right) for e in result.entries] == [
        ("gpupca", True),
        ("scikit-learn", False),
    ]
    assert result.ratio() > 0
    assert result.ratio(right=True) is None


def test_absent_peers_are_left_out_and_failures_are_recorded(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    result = measure(Workload("k", Fit(11, against=("faiss", "scikit-learn")), Data(99, 9)), SMOKE)
    assert [entry.name for entry in result.entries] == ["gpupca", "scikit-learn"]
    assert result.faulty
    assert result.ours.failure.startswith("ValueError")
    assert "failed" in report.markdown([result])


def test_the_gpu_peers_compute_pca(monkeypatch):
    """Their logic, on NumPy arrays and CPU tensors."""
    torch = pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "cupy", np)
    monkeypatch.setattr(peers, "cuda_tensor", torch.as_tensor)
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    torch.manual_seed(0)
    values = generate(Data(2000, 40))
    reference = Reference(values, 4)
    for name in ("scikit-learn on torch", "torch.pca_lowrank", "cuML's algorithm"):
        assert reference.judge(peers.PEERS[name](4).fit(values.copy())).error < 1e-3, name


def test_intelex_leaves_scikit_learn_unpatched(pytestconfig):
    script = (
        "import importlib.util, sklearn.decomposition, benchmarks.peers\n"
        "if importlib.util.find_spec('sklearnex'):\n"
        "    benchmarks.peers.intelex(2)\n"
        "    print(sklearn.decomposition.PCA.__module__, sklearn.decomposition.PCA.fit.__module__)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
    if not modules:
        pytest.skip("intelex is not installed")
    assert all(module.startswith(b"sklearn.") for module in modules.split())


def test_compare_writes_a_table_and_what_the_chart_draws(tmp_path):
    results, table, picture = (str(tmp_path / name) for name in ("r.json", "r.md", "r.svg"))
    assert compare.main(["small-*", "--quick", "--json", results, "--markdown", table]) == 0
    _, measured = report.read_json(tmp_path / "r.json")
    assert [result.name for result in measured] == ["small-4", "small-30", "small-64"]
    assert (tmp_path / "r.md").read_text(encoding="utf-8") == report.markdown(measured) + "\n"

    from benchmarks import chart

    chart.main([results, picture, "small-4"])
    text = "".join(ElementTree.parse(picture).getroot().itertext())
    assert measured[0].title in text
    assert report.times(measured[0].ratio()) in text
    assert measured[1].title not in text


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(SystemExit, match=r"No workload matches 'fit-7'.*fit-768"):
        compare.main(["fit-7"])


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_draws_are_seeded_and_bounded(backend):
    workloads = [draw(1, index, 200_000, backend) for index in range(300)]
    assert workloads == [draw(1, index, 200_000, backend) for index in range(300)]
    assert workloads[0].data != draw(2, 0, 200_000, backend).data
    assert max(w.data.rows * w.data.columns for w in workloads) <= 200_000


def test_the_sweep_summary_counts_only_slow_peers_that_are_right():
    ours = Entry("gpupca", "ours", 1.0, 0.0, 0.0, right=True)

    def result(name, *others, seconds=1.0):
        entries = [Entry("other", role, time, 0.0, 0.0, right) for role, time, right in others]
        return Result(name, "work", "cpu", "", None, [replace(ours, seconds=seconds), *entries])

    lines = list(
        sweep.summary(
            [
                result("a", ("peer", 8.0, True), ("peer", 0.125, False), ("plan", 0.5, True)),
                result("b", ("peer", 0.5, True), ("plan", 0.9, True)),
                result("c", ("peer", 0.005, True), seconds=1e-5),
            ]
        )
    )
    assert lines[1].endswith("2.00x over 2 workloads")
    assert lines[2].endswith("0.25x over 2 workloads")
    assert lines[-4:] == [
        "\nSlower than a peer that is right: 1",
        "- 2.00x the time, 1 s: b work",
        "\nMore than 1.3x behind our best forced solver: 1",
        "- 2.00x the time, 1 s: a work",
    ]


def test_the_reference_finds_the_mean_of_many_integers():
    X = generate(Data(1_000_000, 6, "int32", "deficient"))
    exact = X.sum(axis=0, dtype=np.int64) / len(X)
    reference = Reference(X, 1)
    np.testing.assert_allclose(reference.origin + reference.shift, exact, rtol=0, atol=2e-14)
