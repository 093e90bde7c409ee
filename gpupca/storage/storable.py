"""What makes a model outlive the code that fitted it."""

import copyreg
import inspect
import sys
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np

from gpupca.storage.classes import stored
from gpupca.storage.codec import FORMAT_VERSION, Decoder, Encoder


class Storable:
    """A model whose pickle, like its file, holds a versioned state that names no module."""

    # The sides of each array, as letters; a count has one letter too. A small letter is the same
    # size throughout the model. A capital is at least that, as users cut off the last components.
    _shapes: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        """The package's own estimators are stored under their public names, which never move."""
        super().__init_subclass__(**options)
        if cls.__module__.startswith("gpupca.") and cls.__name__ in sys.modules["gpupca"].__all__:
            stored(cls.__name__)(cls).__module__ = "gpupca"

    def _state(self) -> dict[str, Any]:
        """The attributes to store, all on the host."""
        return dict(vars(self))

    def _upgrade(self, version: int) -> None:
        """Bring attributes that an earlier format stored up to date."""
        for name, parameter in inspect.signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                vars(self).setdefault(name, parameter.default)

    def _check_loaded(self) -> None:
        """Raise ValueError if a file's arrays disagree, as broadcasting could hide that."""
        shapes: dict[str, str] = {}
        for cls in reversed(type(self).__mro__):
            shapes |= vars(cls).get("_shapes", {})
        sizes: dict[str, int] = {}
        attributes = self._attributes()
        for path, letters in shapes.items():
            if (shape := _shape_at(attributes, path)) is None:
                continue
            expected = [
                sizes.setdefault(letter, size)
                if letter.islower()
                else max(size, sizes.get(letter.lower(), 0))
                for letter, size in zip(letters, shape, strict=False)
            ]
            if len(shape) != len(letters) or list(shape) != expected:
                raise ValueError(f"{path} has shape {shape}, which does not fit the other arrays")

    def _attributes(self) -> dict[str, Any]:
        return vars(self)

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        encoder = Encoder(keeps_objects=True)
        state = FORMAT_VERSION, encoder.fields(self._state(), "model"), encoder.members
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any] | tuple[int, Any, dict[str, Any]]) -> None:
        # Format 1 pickled the attributes themselves.
        version, fields, members = (1, None, state) if isinstance(state, dict) else state
        decoder = Decoder(version, members)
        decoder.fill(self, members if fields is None else decoder.fields(fields))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self._state())
        return twin


def _shape_at(attributes: dict[str, Any], path: str) -> tuple[int, ...] | None:
    name, _, rest = path.partition(".")
    value = attributes.get(name)
    if rest and value is not None:
        value = attrgetter(rest)(value)
    if isinstance(value, int | np.integer):
        return (int(value),)
    return None if value is None else np.shape(value)
