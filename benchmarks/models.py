"""Features that small public models give for real text.

The first use downloads the model by name from the Hugging Face hub, which needs the `models`
extra. The features are then kept in the user's cache folder.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpupca-benchmarks"


def _outputs(name: str, texts: list[str], **options: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """The model's hidden states for each batch of texts, with the mask of its real tokens."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model, texts = AutoModel.from_pretrained(name, **options), sorted(texts, key=len)
    for start in range(0, len(texts), 64):
        batch = tokenizer(texts[start : start + 64], padding=True, return_tensors="pt")
        with torch.inference_mode():
            states = model(**batch, output_hidden_states=True).hidden_states
        yield states, batch["attention_mask"].numpy().astype(bool)


def _embeddings(sentences: list[str]) -> np.ndarray:
    """Unit sentence vectors of 384 columns, a few of which are dead."""
    outputs = _outputs("sentence-transformers/all-MiniLM-L6-v2", sentences)
    sums = np.vstack([(states[-1].numpy() * mask[..., None]).sum(1) for states, mask in outputs])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _activations(sentences: list[str]) -> np.ndarray:
    """768 columns for each token after the third block. Each text's first token is huge."""
    outputs = _outputs("distilbert/distilgpt2", sentences[:400], n_layer=4)
    return np.vstack([states[3].numpy()[mask] for states, mask in outputs])


RECIPES = {"embeddings": _embeddings, "activations": _activations}


def at_hand(*, offline: bool) -> bool:
    """Whether the features are cached, or else may be computed."""
    cached = all((FOLDER / f"{name}.npy").exists() for name in RECIPES)
    return cached or (not offline and find_spec("transformers") is not None)


@cache
def features(name: str) -> np.ndarray:
    from benchmarks.corpus import sentences

    path = FOLDER / f"{name}.npy"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = FOLDER / f"{name}.{os.getpid()}.npy"
        # Isolated, because transformers imports a package that our kernels/ folder would hide.
        command = [sys.executable, "-I", __file__, name, str(draft)]
        subprocess.run(command, input="\n".join(sentences(3000)).encode(), check=True)
        draft.replace(path)
    return np.load(path)


if __name__ == "__main__":
    np.save(sys.argv[2], RECIPES[sys.argv[1]](sys.stdin.buffer.read().decode().splitlines()))
