"""A list of matrices with the same columns, as the one matrix that stacking them would give."""

import os
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpupca import sources
from gpupca.sources import base
from gpupca.sources.base import Chunk, Source, common_dtype, stack
from gpupca.sources.checks import check_shape, chunk_dtype
from gpupca.sources.dask import is_dask
from gpupca.sources.lazy import LazySource


def is_shard(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item).endswith(".npy")
    return len(getattr(item, "shape", ())) == 2


def shards_source(items: Sequence[Any], allow_missing: bool) -> Source:
    if not all(map(is_shard, items)):
        raise ValueError(
            "X is a list in which only some items are matrices. If it pairs rows with their "
            "labels, as a DataLoader's batches do, pass the rows alone."
        )
    if any(map(is_dask, items)):
        raise TypeError("X is a list of Dask collections. Join them with Dask's own concatenate.")
    shards = [_NpyFile(item) if isinstance(item, str | os.PathLike) else item for item in items]
    for place, shard in enumerate(shards):
        if shard.shape[1:] != shards[0].shape[1:]:
            raise ValueError(
                f"Shards must have the same columns, but shard 0 has shape {shards[0].shape} and "
                f"shard {place} has {shard.shape}."
            )
    parts = [
        LazySource(shard, chunk_dtype(shard.dtype))
        if isinstance(shard, _NpyFile)
        else sources.as_source(shard, allow_missing=allow_missing)
        for shard in [shard for shard in shards if shard.shape[0]] or shards[:1]
    ]
    return parts[0] if len(parts) == 1 else Shards(parts)


class _NpyFile:
    """Mapped only while a block of it is in use: each map holds a file descriptor."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, values = path, np.load(path, mmap_mode="r")
        self.shape, self.dtype = values.shape, values.dtype

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")[key]


class Shards(Source):
    """Chunks are a large shard's own, and copies of several small ones."""

    assembled = True

    def __init__(self, parts: list[Source]) -> None:
        first = parts[0]
        self.parts, self.edges = parts, np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape = check_shape((self.edges[-1], first.shape[1]))
        self.dtype, self.device = common_dtype({part.dtype for part in parts}), first.device
        self.labels = next((part.labels for part in parts if part.labels is not None), None)
        for place, part in enumerate(parts):
            if part.device != self.device:
                raise ValueError("The shards lie on different devices. Move them all to one.")
            if part.labels not in (None, self.labels):
                raise ValueError(
                    f"Shard {place} has other column labels than those before it, or the same in "
                    "another order. Give every shard the same columns."
                )
            part.labels = self.labels
            if isinstance(part, LazySource):
                part._whole = None  # many small shards must not all be held
        if all(part.stored is not None for part in parts):
            self.stored = sum(part.stored or 0 for part in parts)

    @property
    def may_wait(self) -> bool:
        return any(part.may_wait for part in self.parts)

    @cached_property
    def tracked(self) -> Any:
        """Joined only when a result asks for its gradient."""
        tensors = [part.tracked for part in self.parts]
        if all(tensor is None for tensor in tensors):
            return None
        if any(tensor is None for tensor in tensors):
            raise ValueError("Only some of the shards require a gradient. Pass torch.cat(X).")
        return sys.modules["torch"].cat(tensors)

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        (start, stop, _), pieces, joined = rows.indices(self.shape[0]), [], None
        place, top = self._place(start), start
        while start < stop:
            edge, end = int(self.edges[place]), min(stop, int(self.edges[place + 1]))
            piece = self._uniform(self.parts[place].read(slice(start - edge, end - edge), columns))
            if type(piece) is np.ndarray and end - start < stop - top:
                # Copied at once, so that only one shard's file is open at a time.
                joined = (
                    np.empty((stop - top, piece.shape[1]), self.dtype) if joined is None else joined
                )
                joined[start - top : end - top] = piece
            else:
                pieces.append(piece)
            start, place = end, place + 1
        return stack(pieces) if joined is None else joined

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        stop = super().chunk_end(start, transposed)
        if transposed:
            return stop
        place = self._place(start)
        part, edge = self.parts[place], int(self.edges[place])
        if 8 * part.nbytes > base.CHUNK_BYTES:
            own = edge + part.chunk_end(start - edge)
            return own if self.stored is not None else min(own, stop)
        # Small shards are joined whole, up to the next large one.
        size = 0
        while place < len(self.parts) and 8 * self.parts[place].nbytes <= base.CHUNK_BYTES:
            size, place = size + self.parts[place].nbytes, place + 1
            if 4 * size > base.CHUNK_BYTES:
                break
        return int(self.edges[place] if self.stored is not None else min(self.edges[place], stop))

    def read_seconds(self, transposed: bool) -> float:
        return sum(part.read_seconds(transposed) for part in self.parts)

    def wrap(self, result: Any) -> Any:
        return self.parts[0].wrap(result)

    def _place(self, row: int) -> int:
        return int(np.searchsorted(self.edges, row, "right")) - 1

    def _uniform(self, piece: Chunk) -> Chunk:
        if self.stored is None and hasattr(piece, "indptr"):
            piece = piece.toarray()
        elif self.device is not None and not hasattr(piece, "astype"):
            piece = sources.dense.as_cupy(piece, self.device)
        return piece if piece.dtype == self.dtype else piece.astype(self.dtype)
