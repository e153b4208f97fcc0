"""One stored array in Zarr format 3: its metadata, its chunk keys and its chunks' bytes.

Chunks are encoded here and not through the zarr package, which neither syncs a write to disk nor tells a
missing chunk from one full of NaN. Numbers use only Zarr's core types and codecs. Text uses its `string`
extension, which zarr-python reads and tensorstore does not.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, blosc

from lampost.cube.blocks import Index, block_counts, block_indices, block_slices

CHUNK_KEY = re.compile(r"c(/\d+)*|\d+(\.\d+)*")
_FILLS = {"float64": "NaN", "int64": 0, "uint8": 0, "bool": False, "string": ""}


def data_type(values: np.ndarray) -> str:
    """The Zarr type in which such values are stored."""
    return {"f": "float64", "i": "int64", "b": "bool"}.get(values.dtype.kind, "string")


def is_intact(raw: bytes | None) -> bool:
    """Whether a chunk is there, and matches the CRC32C in its last four bytes."""
    return (
        raw is not None
        and len(raw) > 4
        and google_crc32c.value(raw[:-4]) == int.from_bytes(raw[-4:], "little")
    )


@dataclass(frozen=True)
class Array:
    """One variable, status or coordinate. The field names are stored format."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    data_type: str
    attrs: dict[str, Any]
    # Zarr has two spellings of chunk keys. A rewritten array takes the other one, so that its new chunks can
    # be laid beside the old, and one write of the metadata switches from those to these.
    flipped: bool = False

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object if self.data_type == "string" else self.data_type).newbyteorder("<")

    @property
    def chunk_count(self) -> int:
        return math.prod(block_counts(self.shape, self.chunks))

    def indices(self) -> Iterator[Index]:
        return block_indices(self.shape, self.chunks)

    def block(self, index: Index) -> tuple[slice, ...]:
        return block_slices(self.shape, self.chunks, index)

    def extent(self, index: Index) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.block(index))

    def index_within(self, dims: tuple[str, ...], index: Index) -> Index:
        """This array's chunk, for a chunk over more dimensions."""
        return index if len(dims) == len(self.dims) else tuple(index[dims.index(dim)] for dim in self.dims)

    def key(self, index: Index) -> str:
        digits = list(map(str, index))
        return f"{self.name}/" + ((".".join(digits) or "0") if self.flipped else "/".join(["c", *digits]))

    def encode(self, values: np.ndarray) -> bytes:
        """The bytes of a chunk whose values have the shape of its extent."""
        return b"".join(self.encode_in_pieces(values))

    def encode_in_pieces(self, values: np.ndarray) -> list[bytes]:
        """Joining them would copy megabytes to add four bytes."""
        full = values.astype(self.dtype, copy=False)
        if values.shape != self.chunks:
            fill = {"float64": np.nan, "string": ""}.get(self.data_type, 0)
            full = np.full(self.chunks, fill, dtype=self.dtype)
            full[tuple(map(slice, values.shape))] = values
        flat = np.ascontiguousarray(full).reshape(-1)
        plain = np.frombuffer(VLenUTF8().encode(flat), np.uint8) if self.data_type == "string" else flat
        packed = blosc.compress(plain, b"lz4", 1, blosc.SHUFFLE)
        return [packed, google_crc32c.value(packed).to_bytes(4, "little")]

    def decode(self, raw: bytes | None, extent: tuple[int, ...]) -> np.ndarray | None:
        """A chunk's values, writable; None if it is missing, cut or corrupt."""
        if raw is None or not is_intact(raw):
            return None
        if self.data_type == "string":
            full = VLenUTF8().decode(blosc.decompress(raw[:-4]))
        else:
            full = np.empty(math.prod(self.chunks), dtype=self.dtype)
            if int.from_bytes(raw[4:8], "little") != full.nbytes:  # Blosc's header: another array's chunk
                return None
            blosc.decompress(memoryview(raw)[:-4], full)
        return full.reshape(self.chunks)[(*map(slice, extent), ...)]

    def metadata(self) -> dict[str, Any]:
        is_text = self.data_type == "string"
        compression = {"typesize": 1 if is_text else self.dtype.itemsize, "cname": "lz4", "clevel": 1}
        keys = {
            "name": "v2" if self.flipped else "default",
            "configuration": {"separator": "." if self.flipped else "/"},
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": keys,
            "fill_value": _FILLS[self.data_type],
            "codecs": [
                {"name": "vlen-utf8", "configuration": {}}
                if is_text
                else {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "blosc", "configuration": compression | {"shuffle": "shuffle", "blocksize": 0}},
                {"name": "crc32c"},
            ],
            "attributes": self.attrs,
            "dimension_names": self.dims,
        }
