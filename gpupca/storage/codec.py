"""A model's state as JSON, with its arrays set aside by name."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpupca.storage.classes import NAMES, UnsavedSplitter, stored_class

FORMAT_VERSION = 2
# Routing requests describe the pipeline around a model, and are scikit-learn's own objects.
_NOT_IN_FILES = ("_metadata_request",)


class NewerFormatError(ValueError):
    pass


class Encoder:
    """With `keeps_objects`, as for a pickle, what a file could not hold is set aside as it is."""

    def __init__(self, keeps_objects: bool = False) -> None:
        self.keeps_objects = keeps_objects
        self.members: dict[str, Any] = {}

    def fields(self, state: dict[str, Any], where: str) -> dict[str, Any]:
        return {
            name: self.node(value, f"{where}.{name}")
            for name, value in state.items()
            if self.keeps_objects or name not in _NOT_IN_FILES
        }

    def node(self, value: Any, where: str) -> Any:
        """Plain JSON values stand for themselves. Anything else is an object with one key."""

        def aside(member: Any) -> str:
            self.members[where] = member
            return where

        def each(items: Iterable[Any]) -> list[Any]:
            return [self.node(item, f"{where}.{place}") for place, item in enumerate(items)]

        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in NAMES and dataclasses.is_dataclass(value):
            state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {"instance": {"class": NAMES[type(value)], "state": self.fields(state, where)}}
        if self.keeps_objects and type(value) not in (list, tuple, dict):
            return {"array": aside(value)}
        match value:
            case np.generic():
                return {"scalar": aside(np.asarray(value))}
            case int() | float() | str():
                return value
            case np.ndarray() if value.dtype == object:
                return {"objects": each(value)}
            case np.ndarray():
                return {"array": aside(value)}
            case np.dtype():
                return {"dtype": value.name}
            case list():
                return each(value)
            case tuple():
                return {"tuple": each(value)}
            case dict():
                return {"dict": each(map(list, value.items()))}
            case np.random.RandomState():
                return {"random_state": each(value.get_state())}
            case np.random.Generator() if type(value.bit_generator) is np.random.PCG64:
                return {"generator": value.bit_generator.state}
        if type(value) in NAMES:
            fields = self.fields(value._state(), where)
            return {"instance": {"class": NAMES[type(value)], "state": fields}}
        if hasattr(value, "__array__"):
            return self.node(np.asarray(value), where)
        if hasattr(value, "split") or isinstance(value, Iterator):
            return self.node(UnsavedSplitter(repr(value)), where)
        raise TypeError(
            f"{where} is a {type(value).__name__}, which a model file cannot hold because it holds "
            "no code. Replace it with a plain value or a name, or use pickle."
        )


class Decoder:
    """Builds what an `Encoder` of this or an earlier `version` described."""

    def __init__(self, version: int, members: dict[str, Any]) -> None:
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"The model has format version {version}, newer than the {FORMAT_VERSION} that "
                "this gpupca reads. Upgrade gpupca."
            )
        self.version, self.members = version, members
        self.models: list[Any] = []

    def fields(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(node) for name, node in nodes.items()}

    def value(self, node: Any) -> Any:
        match node:
            case list():
                return [self.value(item) for item in node]
            case {"array": name}:
                return self.members[name]
            case {"scalar": name}:
                return self.members[name][()]
            case {"objects": items}:
                return np.array(self.value(items), dtype=object)
            case {"dtype": name}:
                return np.dtype(name)
            case {"tuple": items}:
                return tuple(self.value(items))
            case {"dict": items}:
                return dict(self.value(items))
            case {"random_state": items}:
                generator = np.random.RandomState()
                generator.set_state(tuple(self.value(items)))
                return generator
            case {"generator": state}:
                bits = np.random.PCG64()
                bits.state = state
                return np.random.Generator(bits)
            case {"instance": {"class": name, "state": state}}:
                if (cls := stored_class(name)) is None:
                    raise ValueError(f"{name!r} is not one of gpupca's classes")
                return self.fill(object.__new__(cls), self.fields(state))
            case dict():
                raise ValueError(f"unknown kind of entry {list(node)}")
        return node

    def fill(self, instance: Any, state: dict[str, Any]) -> Any:
        """A dataclass keeps its old fields, for the upgrade of the model that holds it."""
        vars(instance).update(state)
        if not dataclasses.is_dataclass(instance):
            if self.version < FORMAT_VERSION:
                instance._upgrade(self.version)
            self.models.append(instance)
        return instance
