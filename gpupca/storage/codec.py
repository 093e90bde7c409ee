"""An estimator's state as JSON, with its arrays set aside by name."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca.backends.choice import cuda_works
from gpupca.estimators.base import Estimator
from gpupca.storage.classes import STORED_CLASSES, UnsavedSplitter

_NAMES = {cls: name for name, cls in STORED_CLASSES.items()}
# Routing requests describe the pipeline around a model, and are scikit-learn's own objects.
_LEFT_OUT = ("_metadata_request",)


def encode(value: Any, arrays: dict[str, np.ndarray], where: str = "model") -> Any:
    """Plain JSON values stand for themselves. Anything else is an object with one key."""

    def aside(array: np.ndarray) -> str:
        arrays[where] = array
        return where

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays, f"{where}.{place}") for place, item in enumerate(items)]

    if isinstance(value, np.generic):
        return {"scalar": aside(np.asarray(value))}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        return {"objects": each(value)} if value.dtype == object else {"array": aside(value)}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": each(map(list, value.items()))}
    if isinstance(value, np.random.RandomState):
        return {"random_state": each(value.get_state())}
    if type(value) in _NAMES:
        state = {name: encode(item, arrays, f"{where}.{name}") for name, item in _state(value)}
        return {"instance": {"class": _NAMES[type(value)], "state": state}}
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return {"generator": value.bit_generator.state}
    if hasattr(value, "split") or isinstance(value, Iterator):
        return encode(UnsavedSplitter(repr(value)), arrays, where)
    raise TypeError(
        f"{where} is a {type(value).__name__}, which a model file cannot hold because it holds "
        "no code. Replace it with a plain value or a name, or use pickle."
    )


def _state(instance: Any) -> list[tuple[str, Any]]:
    if dataclasses.is_dataclass(instance):
        return [(f.name, getattr(instance, f.name)) for f in dataclasses.fields(instance)]
    return [item for item in instance.__getstate__().items() if item[0] not in _LEFT_OUT]


def decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case list():
            return [decode(item, arrays) for item in node]
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
        case {"objects": items}:
            return np.array(decode(items, arrays), dtype=object)
        case {"dtype": name}:
            return np.dtype(name)
        case {"tuple": items}:
            return tuple(decode(items, arrays))
        case {"dict": items}:
            return dict(decode(items, arrays))
        case {"random_state": items}:
            generator = np.random.RandomState()
            generator.set_state(tuple(decode(items, arrays)))
            return generator
        case {"generator": state}:
            bits = np.random.PCG64()
            bits.state = state
            return np.random.Generator(bits)
        case {"instance": {"class": name, "state": state}}:
            return _build(name, {key: decode(item, arrays) for key, item in state.items()})
        case dict():
            raise ValueError(f"unknown kind of entry {list(node)}")
    return node


def _build(name: str, state: dict[str, Any]) -> Any:
    if name not in STORED_CLASSES:
        raise ValueError(f"{name!r} is not one of gpupca's classes")
    cls = STORED_CLASSES[name]
    if not issubclass(cls, Estimator):
        return cls(**state)
    model = cls.__new__(cls)
    vars(model).update(state)
    if state.get("backend") == "cuda" and not cuda_works(os.getpid()):
        model.backend = "auto"
    return model
