"""Arrays of other libraries, such as JAX, that speak DLPack."""

from typing import Any

import numpy as np

from gpupca.sources.base import Chunk, Indexed, Source
from gpupca.sources.checks import check_shape, chunk_dtype, is_wide_integer, refuse_large_integers
from gpupca.sources.dense import DenseSource
from gpupca.sources.lazy import LazySource

_HOST = {1, 3}  # DLPack's codes for ordinary and for pinned memory
_CUDA = {2, 13}  # and for device and for managed memory


def dlpack_source(array: Any) -> Source:
    if len(getattr(getattr(array, "sharding", None), "device_set", ())) > 1:
        return ShardedArray(array)
    kind, device = array.__dlpack_device__()
    if kind in _HOST:
        # Where both are offered, only __array__ can carry bfloat16.
        convert = np.asarray if hasattr(array, "__array__") else np.from_dlpack
        return DenseSource(convert(array))
    if kind not in _CUDA:
        raise ValueError(f"X is on a device of DLPack type {kind}. Move it to the CPU or CUDA.")
    if not all(hasattr(array, name) for name in ("shape", "dtype", "__getitem__")):
        raise TypeError(f"A {type(array).__name__} cannot be sliced. Pass cupy.from_dlpack(X).")
    return ForeignCudaArray(array, device)


class ShardedArray(LazySource):
    """JAX's, on several devices. Blocks are put together on the host, from the shards themselves:
    JAX would slice the whole array by sending it between the devices, or refuse to."""

    def __init__(self, array: Any) -> None:
        if not array.is_fully_addressable:
            raise ValueError(
                "X has shards on other hosts. Give each host's shards to an IncrementalPCA, and "
                "merge those."
            )
        super().__init__(array, chunk_dtype(np.dtype(array.dtype)))

    def _values(self, rows: slice, columns: slice) -> Any:
        wanted = [range(size)[cut] for size, cut in zip(self.shape, (rows, columns), strict=True)]
        block = np.empty(tuple(map(len, wanted)), self.dtype)
        for shard in self.array.addressable_shards:
            held = [range(size)[cut] for size, cut in zip(self.shape, shard.index, strict=True)]
            both = [
                range(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(wanted, held, strict=True)
            ]
            if shard.replica_id == 0 and all(both):
                block[_within(both, wanted)] = shard.data[_within(both, held)]
        return block


def _within(inner: list[range], outer: list[range]) -> tuple[slice, ...]:
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True)
    )


class ForeignCudaArray(Indexed):
    """Chunks are the library's own slices. They are kept small, since slicing may copy."""

    def __init__(self, array: Any, device: int) -> None:
        self.array, self.device = array, int(device)
        self.dtype = chunk_dtype(np.dtype(array.dtype))
        self.shape = check_shape(array.shape)

    def read(self, rows: slice | np.ndarray, columns: slice = slice(None)) -> Chunk:
        chunk = self.array[rows, columns]
        if is_wide_integer(self.dtype):
            refuse_large_integers(chunk, lambda _: "one of its columns")
        return chunk if chunk.dtype == self.dtype else chunk.astype(self.dtype)

    def wrap(self, result: Any) -> Any:
        return result if isinstance(result, np.ndarray) else result.get()
