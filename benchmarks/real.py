"""Real features at any number of rows. Each kind has a trait that synthetic spectra lack.

| kind | columns | trait |
|---|---|---|
| digits | 64 | constant columns; 1,797 rows only |
| patches | any | a steep spectrum; pixel values, in uint8 |
| relu | any | a layer of filters on the patches: dead columns, and a few huge activations |
| relu_layernorm | any | those after LayerNorm, which leaves one null direction |
| log_counts, tfidf | any | words of real text: sparse, with very unequal columns |
| embeddings | 384 | all-MiniLM-L6-v2: dead columns |
| activations | 768 | distilgpt2: a few huge activations |
| layernorm | 768 | those after LayerNorm |

The last three need a download, once. The others need no network.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.ndimage
from sklearn.datasets import load_digits, load_sample_image

from benchmarks import corpus, models

# Takes the number of rows, and gives that many new ones.
Draw = Callable[[int], Any]


@cache
def _photograph() -> np.ndarray:
    """Without Pillow to read it, a page of handwritten digits in three inks stands in."""
    if find_spec("PIL"):
        return load_sample_image("china.jpg")
    page = load_digits().images[:864].reshape(16, 18, 3, 8, 8).transpose(0, 3, 1, 4, 2)
    page = scipy.ndimage.zoom(page.reshape(128, 144, 3), (4, 4, 1), order=2)
    return (255 - 16 * page).clip(0, 255).astype(np.uint8)


def patches(columns: int, seed: int, xp: Any) -> Draw:
    rng, side = np.random.default_rng(seed), math.ceil(math.sqrt(columns / 3))
    image = _photograph()
    places = np.arange(image.size).reshape(image.shape)
    pixels = xp.asarray(image.ravel())
    window = xp.asarray(places[:side, :side].transpose(2, 0, 1).ravel()[:columns])

    def draw(rows: int) -> Any:
        top, left = rng.integers(np.array(image.shape[:2]) - side + 1, size=(rows, 2)).T
        return pixels[xp.asarray(places[top, left, 0])[:, None] + window]

    return draw


def _relu(columns: int, seed: int, xp: Any) -> Draw:
    """Each filter is the pattern of one patch.

    As in trained networks, some units never fire, and two are huge on a few rows: the whitest.
    """
    draw = patches(192, seed, xp)
    filters = draw(columns).astype(np.float32)
    filters -= filters.mean(axis=1, keepdims=True)
    filters /= xp.sqrt((filters * filters).sum(axis=1, keepdims=True)) + 1
    bias = xp.asarray(np.where(np.arange(columns) % 64 == 63, -1e5, 0), np.float32)
    gain = np.ones(columns, np.float32)
    if columns > 8:
        filters[3], filters[7] = 192**-0.5, 192**-0.5
        bias[3], bias[7], gain[[3, 7]] = -3400, -3450, 300
    gain = xp.asarray(gain / 64)
    return lambda rows: gain * xp.maximum(draw(rows).astype(np.float32) @ filters.T + bias, 0)


def _grown(name: str, columns: int, seed: int, xp: Any) -> Draw:
    """Mixes of two of the model's rows, which keep its covariance, outliers and dead columns."""
    rng, base = np.random.default_rng(seed), models.features(name)
    if columns > base.shape[1]:
        raise ValueError(f"The {name} have {base.shape[1]} columns, not {columns}.")
    mean = base[:, :columns].mean(axis=0)
    centred, mean = xp.asarray(base[:, :columns] - mean), xp.asarray(mean)

    def draw(rows: int) -> Any:
        major, minor = (xp.asarray(rng.integers(len(base), size=rows)) for _ in range(2))
        return mean + math.cos(0.3) * centred[major] + math.sin(0.3) * centred[minor]

    return draw


def _layer_normed(kind: Callable[..., Draw], columns: int, seed: int, xp: Any) -> Draw:
    plain = kind(columns, seed, xp)

    def draw(rows: int) -> Any:
        block = plain(rows)
        block -= block.mean(axis=1, keepdims=True)
        return block / xp.sqrt((block * block).mean(axis=1, keepdims=True) + 1e-5)

    return draw


def _digits(columns: int, seed: int, xp: Any) -> Draw:
    return lambda rows: xp.asarray(load_digits().data[:rows, :columns] / 4)


DENSE: dict[str, Callable[[int, int, Any], Draw]] = {
    "digits": _digits,
    "patches": patches,
    "relu": _relu,
    "relu_layernorm": partial(_layer_normed, _relu),
    "embeddings": partial(_grown, "embeddings"),
    "activations": partial(_grown, "activations"),
    "layernorm": partial(_layer_normed, partial(_grown, "activations")),
}
SPARSE = {"log_counts": corpus.log_counts, "tfidf": corpus.tfidf}
# The kinds that need a model, with the columns that it gives.
DOWNLOADED = {"embeddings": 384, "activations": 768, "layernorm": 768}
