"""Histograms of one byte of each cell, from which radix selection finds quantiles."""

import numpy as np

from gpupca.backends.base import Array

DIGIT_BITS = 8  # as in digits.cu
BINS = 1 << DIGIT_BITS
# Threads that count in one histogram wait for each other, so narrow data gets several.
DEVICE_HISTOGRAMS = 1024


def count_digits(block: Array, prefixes: Array, shift: int, weights: Array | None) -> Array:
    """The weight of each digit at bit `shift`, among the keys that begin with each prefix.

    A key is a cell's `ordered_bits`. `prefixes` has a row of integers of that width for each
    histogram, and the result has shape (*prefixes.shape, BINS). The rows' `weights` are whole
    numbers. The block may be overwritten, and a GPU is not waited for.
    """
    count = _count_on_host if isinstance(block, np.ndarray) else _count_on_device
    return count(block, prefixes, shift, weights).reshape(*prefixes.shape, BINS)


def ordered_bits(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers of the same order, or back, in place."""
    bits ^= (bits >> (8 * bits.itemsize - 1)) & int(np.iinfo(bits.dtype).max)
    return bits


def _count_on_host(
    block: np.ndarray, prefixes: np.ndarray, shift: int, weights: np.ndarray | None
) -> np.ndarray:
    d = block.shape[1]
    keys = ordered_bits(np.ascontiguousarray(block).view(prefixes.dtype))
    keys >>= shift
    if shift + DIGIT_BITS == 8 * keys.itemsize:
        places = (keys + (np.arange(d) * BINS + BINS // 2)).ravel()
        return np.bincount(places, None if weights is None else weights.repeat(d), d * BINS)
    leading, parts = keys >> DIGIT_BITS, []
    for prefix in prefixes:
        cells = np.flatnonzero(leading == prefix)
        places = cells % d * BINS + (keys.ravel()[cells] & BINS - 1)
        parts.append(
            np.bincount(places, None if weights is None else weights[cells // d], d * BINS)
        )
    return np.stack(parts)


def _count_on_device(block: Array, prefixes: Array, shift: int, weights: Array | None) -> Array:
    from gpupca.backends.cuda.device import find_device
    from gpupca.backends.cuda.launch import Program

    device, (n, d) = find_device(block.device.id), block.shape
    xp, stripes = device.xp, max(1, min(n, device.resident_threads // d))
    copies = max(1, min(stripes, DEVICE_HISTOGRAMS // d))
    counts = xp.zeros((copies, prefixes.size * BINS), np.uint64)
    Program("digits.cu", position=prefixes.dtype).launch(
        device,
        "count_digits",
        stripes * d,
        *(xp.ascontiguousarray(block).view(prefixes.dtype), n, d, stripes),
        *(xp.asarray(prefixes), len(prefixes), shift),
        *(None if weights is None else xp.asarray(weights), copies, counts),
    )
    return counts.sum(axis=0)
