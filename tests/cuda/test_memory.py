"""What crosses the bus, what stays on the device, and what happens when it is full."""

import gc
import threading
import weakref

import numpy as np
import pytest

from gpupca import PCA
from gpupca.backends.base import FLOAT32
from gpupca.backends.cuda import device as devices
from gpupca.sources import as_source
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from tests.cuda.matrices import (
    assert_near,
    assert_within_rounding,
    blocks_of,
    centred_pair,
    counts,
    normal,
)
from tests.emulation import device


@pytest.fixture
def pool(emulated):
    # The self-checks have uploads of their own.
    PCA(2, backend="cuda").fit_transform(normal(20_000, 64))
    gc.collect(1)
    device.pool.peak, device.pool.uploaded = device.pool.used, 0
    yield device.pool
    device.pool.set_limit(0)


@pytest.mark.usefixtures("small_blocks")
def test_narrow_data_crosses_narrow_and_kept_data_once(emulated, pool):
    X = np.random.default_rng(0).integers(0, 3, (4000, 50), np.int8)
    data, B = centred_pair(X, emulated.keep(as_source(X)), plain=True)
    assert_within_rounding(emulated, emulated.scatter(data, "float16"), B)
    np.testing.assert_array_equal(blocks_of(emulated, data.T), B.T)
    assert X.nbytes <= pool.uploaded < 1.05 * X.nbytes


def test_data_over_half_of_free_memory_is_streamed(emulated, pool):
    source = as_source(normal(4000, 50))
    pool.set_limit(pool.used + 1_500_000)
    assert emulated.keep(source) is source
    assert emulated.hardware().free_bytes == 1_500_000


def test_memory_does_not_grow_with_the_rows(emulated, pool, monkeypatch):
    monkeypatch.setattr(devices, "BUFFER_BYTES", 1 << 20)
    monkeypatch.setattr(emulated.device, "resident_threads", 1024)
    before = pool.used
    for n in 5000, 50_000:
        data = Centred(as_source(normal(n, 32)))
        emulated.scatter(data, "float16")
        emulated.scatter(data, "float64")
        emulated.project(data, emulated.asarray(normal(32, 8)), np.empty((n, 8), np.float32))
        assert pool.peak - before < 1.15 * devices.BUFFER_BYTES
        assert pool.used <= before


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_pass_goes_on_when_memory_is_taken_from_it(emulated, pool, sparse, kept):
    X = counts(3000, 40, 0.2) if sparse else normal(3000, 40)
    before, seen = pool.used, []
    data, B = centred_pair(X, emulated.keep(as_source(X)) if kept else X)

    def product(block, rows):
        if rows.start == 1000:
            pool.set_limit(before + 150_000)
        result = block.T @ block
        seen.extend(range(rows.start, rows.stop))
        return result

    total = emulated.fold(data, product, FLOAT32, max_rows=1000)
    assert seen == list(range(3000))
    assert_near(emulated.to_host(total), B.T @ B, 1e-6)


@pytest.mark.parametrize("limit", np.geomspace(1e5, 2e6, 7).astype(int))
def test_scatter_counts_each_row_once_wherever_memory_runs_out(emulated, pool, monkeypatch, limit):
    monkeypatch.setattr(emulated.device, "buffer_bytes", lambda: 1 << 30)
    monkeypatch.setattr(emulated.device, "resident_threads", 256)
    data, B = centred_pair(normal(9000, 30))
    pool.set_limit(pool.used + limit)
    assert_within_rounding(emulated, emulated.scatter(data, "float16"), B)


def test_no_room_for_one_row_is_a_clear_error(emulated, pool):
    pool.set_limit(pool.used + 100_000)
    with pytest.raises(MemoryError, match=r"even one row.*backend=\"cpu\""):
        emulated.fold(
            Centred(as_source(normal(50, 4))), lambda *_: emulated.xp.ones(10**6), FLOAT32
        )


@pytest.mark.usefixtures("small_blocks")
def test_an_interrupt_leaves_no_threads_or_memory(emulated, pool):
    def interrupt(block, rows):
        raise KeyboardInterrupt

    before = pool.used
    with pytest.raises(KeyboardInterrupt):
        emulated.fold(Centred(as_source(normal(9000, 30))), interrupt, FLOAT32)
    gc.collect()
    assert pool.used <= before
    assert not [thread for thread in threading.enumerate() if "upload" in thread.name]


@pytest.mark.usefixtures("small_blocks")
def test_copied_chunks_outlive_the_kernels_that_read_them(emulated):
    X, stream, busy_at_release = normal(9000, 30), emulated.xp.cuda.get_current_stream(), []

    class Copies(Source):
        shape, dtype, device = X.shape, X.dtype, 0

        def read(self, rows, columns=slice(None)):
            chunk = emulated.asarray(X[rows, columns])
            weakref.finalize(chunk, lambda: busy_at_release.append(stream.busy))
            return chunk

    assert_within_rounding(
        emulated, emulated.scatter(Centred(Copies()), "float32"), X.astype(float)
    )
    assert len(busy_at_release) > 1
    assert not any(busy_at_release)


def test_repeated_fits_hold_no_memory(emulated, pool):
    X, before = normal(300, 12), pool.used
    for given in X, X.T, counts(300, 12, 0.2), emulated.asarray(X):
        for _ in range(3):
            PCA(2, backend="cuda").fit_transform(given)
    del given
    assert pool.used <= before


@pytest.mark.usefixtures("small_blocks")
def test_rows_longer_than_a_pinned_buffer(cuda):
    data, B = centred_pair(normal(9, 2500), plain=True)
    np.testing.assert_array_equal(blocks_of(cuda, data), B)


@pytest.mark.parametrize("transposed", [False, True])
def test_offsets_beyond_32_bits(emulated, transposed):
    """The rows lie 128 MB apart, in zeros that the system never has to provide."""
    X = np.random.default_rng(0).integers(-9, 9, (40, 8), np.int8)
    spread_out = emulated.xp.zeros((40, 1 << 27), np.int8)[:, :8]
    spread_out[...] = emulated.asarray(X)
    data, B = centred_pair(X, spread_out, plain=True, transposed=transposed)
    np.testing.assert_array_equal(blocks_of(emulated, data), B)
    np.testing.assert_array_equal(emulated.scatter(data, "float16").matrix.get(), B.T @ B)
