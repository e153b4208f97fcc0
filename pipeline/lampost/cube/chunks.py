"""A cube opened at one layout, and the reading and writing of one method's chunk."""

import json
import os
from dataclasses import dataclass, field

import numpy as np

from lampost.cube.arrays import Array
from lampost.cube.blocks import Index
from lampost.cube.layout import METADATA, Layout
from lampost.cube.storage import Storage, open_storage
from lampost.errors import InputError
from lampost.status import Status

PRIVATE = "_lampost"  # a Zarr group of its own, so that other readers pass over it in silence
BACKUP = f"{PRIVATE}/root.json"
STATE = f"{PRIVATE}/state.json"
REASONS = f"{PRIVATE}/reasons"

Writes = list[tuple[str, bytes | None]]  # keys in order, each with its bytes, or None to delete it


@dataclass
class Chunk:
    """One method's cells in one block, flat. Values are NaN wherever the status is not done."""

    status: np.ndarray
    values: dict[str, np.ndarray] = field(default_factory=dict)  # a variable may be absent if no cell is done
    reasons: dict[int, str] = field(default_factory=dict)  # for failed cells, and examples of invalid ones
    lost: list[str] = field(default_factory=list)  # variables whose done cells must be computed again


@dataclass(frozen=True)
class Cube:
    """A store and its layout: reads and writes whole chunks."""

    storage: Storage
    layout: Layout

    def read(self, array: Array, index: Index) -> np.ndarray | None:
        return array.decode(self.storage.get(array.key(index)), array.extent(index))

    def write(self, array: Array, index: Index, values: np.ndarray) -> None:
        self.storage.put(array.key(index), array.encode(values.reshape(array.extent(index))))

    def reasons_key(self, method: str, index: Index) -> str:
        return f"{REASONS}/{self.layout.status_array(method).key(index).replace('/', '.')}.json"

    def read_reasons(self, method: str, index: Index) -> dict[int, str]:
        try:
            grouped = json.loads(self.storage.get(self.reasons_key(method, index)) or b"{}")
            return {position: reason for reason, positions in grouped.items() for position in positions}
        except ValueError:
            return {}

    def read_chunk(self, method: str, index: Index) -> Chunk:
        """The stored chunk, with whatever is damaged in it marked to be computed again."""
        status = self.read(self.layout.status_array(method), index)
        if status is None:
            return self._salvage(method, index)
        chunk = Chunk(status.reshape(-1))
        if chunk.status.max() >= Status.INVALID:
            chunk.reasons = self.read_reasons(method, index)
        if (done := chunk.status == Status.DONE.value).any():
            for name in self.layout.methods[method].written:
                if (values := self.read(self.layout.arrays[name], index)) is None:
                    chunk.lost.append(name)
                else:
                    chunk.values[name] = np.where(done, values.reshape(-1), np.nan)
        return chunk

    def _salvage(self, method: str, index: Index) -> Chunk:
        """Without its status, a cell is known to be done only if every variable holds a number for it."""
        extent = self.layout.status_array(method).extent(index)
        values = {}
        for name in self.layout.methods[method].written:
            found = self.read(self.layout.arrays[name], index)
            values[name] = np.full(extent, np.nan).reshape(-1) if found is None else found.reshape(-1)
        known = ~np.isnan(list(values.values()))
        status = np.select(
            [known.all(axis=0), known.any(axis=0)], [Status.DONE, Status.PENDING], Status.SKIPPED
        )
        kept = {name: np.where(status == Status.DONE.value, each, np.nan) for name, each in values.items()}
        return Chunk(status.astype(np.uint8), kept)

    def write_chunk(self, method: str, index: Index, chunk: Chunk) -> None:
        self.apply(self.writes_for(method, index, chunk))

    def writes_for(self, method: str, index: Index, chunk: Chunk) -> Writes:
        """The status goes last. Until it lands the older one stands, and the new values hold all that it promised."""

        def encoded(array: Array, values: np.ndarray) -> tuple[str, bytes]:
            return array.key(index), array.encode(values.reshape(array.extent(index)))

        writes: Writes = []
        if chunk.values and (chunk.status == Status.DONE.value).any():
            writes += [encoded(self.layout.arrays[name], values) for name, values in chunk.values.items()]
        grouped: dict[str, list[int]] = {}
        for position, reason in sorted(chunk.reasons.items()):
            if chunk.status[position] >= Status.INVALID:
                grouped.setdefault(reason, []).append(position)
        if grouped:
            writes.append((self.reasons_key(method, index), json.dumps(grouped).encode()))
        writes.append(encoded(self.layout.status_array(method), chunk.status))
        if chunk.reasons and not grouped:
            writes.append((self.reasons_key(method, index), None))
        return writes

    def apply(self, writes: Writes) -> None:
        for key, data in writes:
            if data is None:
                self.storage.delete(key)
            else:
                self.storage.put(key, data)


def is_unfinished(status: np.ndarray) -> np.ndarray:
    return (status == Status.PENDING.value) | (status == Status.FAILED.value)


def read_state(storage: Storage) -> dict[str, str | int]:
    """The cube's id, the newest generation begun, and the token of the run that may write."""
    try:
        return json.loads(storage.get(STATE) or b"{}")
    except ValueError:
        return {}


def _stored_layout(storage: Storage) -> Layout | None:
    return next(
        filter(None, (Layout.parse(storage.get(key), storage.location) for key in (METADATA, BACKUP))), None
    )


def _is_foreign(storage: Storage) -> bool:
    is_begun = storage.get(f"{PRIVATE}/{METADATA}") is not None and storage.get(METADATA) is None
    return not is_begun and any(not key.startswith(f"{PRIVATE}/") for key, _ in storage.sizes())


def find_layout(storage: Storage) -> Layout | None:
    """For a writer: the stored layout, or None if the place is free. Raises `InputError` if it holds something else."""
    layout = _stored_layout(storage)
    if layout is None and _is_foreign(storage):
        raise InputError(
            f"{storage.location} exists and is not a lampost cube. It was left untouched: name another store."
        )
    return layout


def load_cube(location: str | os.PathLike[str]) -> Cube:
    storage = open_storage(location)
    if layout := _stored_layout(storage):
        return Cube(storage, layout)
    if _is_foreign(storage):
        raise InputError(
            f"{storage.location} is not a lampost cube. "
            "To make one from a table or another tool's runs, use `lampost import`."
        )
    raise InputError(
        f"there is no cube at {storage.location}. Check the path, or make one with `lampost run`."
    )
