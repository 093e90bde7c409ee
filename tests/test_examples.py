"""Each example runs, and shows what its text says that it shows."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in an empty folder, and returns its variables and printed lines."""
    monkeypatch.chdir(tmp_path)
    return lambda name: (
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__"),
        capsys.readouterr().out.splitlines(),
    )


def last_number(line):
    return float(line.split()[-1])


def test_cross_validation_finds_the_label_that_variance_misses(run):
    _, (pruning, by_variance, by_score) = run("classification_pipeline")
    assert pruning == "Pruning keeps 16 of 20 columns"
    assert last_number(by_variance) < 0.3
    assert last_number(by_score) > 0.8


def test_compressed_embeddings_keep_their_neighbours(run):
    _, (*_, variance, recall) = run("compress_embeddings")
    # Axis i has variance 1/i², so the share in the first 64 of 384 is known.
    want = sum(i**-2 for i in range(1, 65)) / sum(i**-2 for i in range(1, 385))
    assert last_number(variance) == pytest.approx(want, abs=1e-3)
    assert last_number(recall) > 0.9


def test_the_stream_is_refitted_once_and_the_bad_sensor_is_named(run):
    _, hours = run("watch_a_stream")
    assert [hour for hour, line in enumerate(hours) if "refitted" in line] == [4]
    assert hours[2].endswith("row 500 is far out because of sensor 7")


def test_pcr_beats_least_squares_on_spectra(run):
    variables, (*_, pcr, least_squares) = run("spectra_regression")
    assert variables["pcr"].n_components_ >= 5
    assert last_number(pcr) < 0.6 * last_number(least_squares)
