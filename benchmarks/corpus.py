"""Real text that needs no download: the docstrings of NumPy, SciPy and scikit-learn."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse
import sklearn
from sklearn.feature_extraction.text import TfidfTransformer

DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)
SENTENCE = re.compile(r"[A-Z][a-z]+(?: [\w,'()-]+){4,24}\.")
WORD = re.compile(r"[a-z]{2,}")
TYPICAL_WORDS = 120  # in a passage


@cache
def text() -> str:
    files = [
        path
        for package in (np, scipy, sklearn)
        for path in sorted(Path(package.__file__).parent.rglob("*.py"))
        if "tests" not in path.parts[-3:]
    ]
    sources = (path.read_text(encoding="utf-8", errors="replace") for path in files)
    return " ".join(" ".join(d for source in sources for d in DOCSTRING.findall(source)).split())


def sentences(count: int) -> list[str]:
    distinct = sorted(set(SENTENCE.findall(text())))
    return [distinct[i] for i in np.random.default_rng(0).permutation(len(distinct))[:count]]


@cache
def _word_ranks() -> np.ndarray:
    """Each word of the text as its rank by frequency."""
    words = WORD.findall(text().lower())
    rank = {word: place for place, (word, _) in enumerate(Counter(words).most_common())}
    return np.array([rank[word] for word in words], np.int32)


def counts(rows: int, columns: int, seed: int = 0) -> scipy.sparse.csr_array:
    """How often each of the commonest words occurs in passages cut at random from the text.

    The text has about 17,000 different words. Columns past the last of them are empty.
    """
    rng, ranks = np.random.default_rng(seed), _word_ranks()
    lengths = rng.lognormal(np.log(TYPICAL_WORDS), 0.6, rows).astype(np.int64).clip(5, 2000)
    starts = rng.integers(len(ranks) - lengths)
    parts = []
    for first in range(0, rows, 20_000):
        length, start = lengths[first : first + 20_000], starts[first : first + 20_000]
        row = np.repeat(np.arange(len(length), dtype=np.int32), length)
        word = ranks[np.arange(len(row)) + (start - length.cumsum() + length)[row]]
        kept = word < columns
        cells = np.ones(kept.sum(), np.float32), (row[kept], word[kept])
        parts.append(scipy.sparse.csr_array(cells, (len(length), columns)))
    return scipy.sparse.vstack(parts, "csr")


def log_counts(rows: int, columns: int, seed: int = 0) -> scipy.sparse.csr_array:
    """Rows scaled to one total, then log(1 + x), as single-cell counts are."""
    X = counts(rows, columns, seed)
    totals = np.repeat(X.sum(axis=1), np.diff(X.indptr))
    X.data = np.log1p(X.data * (1e4 / totals))
    return X


def tfidf(rows: int, columns: int, seed: int = 0) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(TfidfTransformer().fit_transform(counts(rows, columns, seed)))
