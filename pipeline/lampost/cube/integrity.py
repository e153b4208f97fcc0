"""Finding missing, cut and corrupt chunks."""

import contextlib
import json
from dataclasses import dataclass

from lampost.cube.arrays import is_intact
from lampost.cube.chunks import PRIVATE, Cube
from lampost.cube.layout import METADATA
from lampost.cube.storage import LocalStorage, Storage
from lampost.cube.threads import in_threads
from lampost.status import Status
from lampost.study.blocks import Index

DAMAGE_NOTE = f"{PRIVATE}/damaged.json"
# Up to these sizes a run reads every checksum. Above them that would hold up each resume, so it looks
# only for missing chunks and for those that `verify` noted.
_CHECKED_BYTES_LOCAL, _CHECKED_BYTES_REMOTE = 10**10, 10**8


@dataclass(frozen=True)
class Inspector:
    storage: Storage
    present: dict[str, int]
    suspects: set[str] | None  # None: all

    @classmethod
    def for_resume(cls, storage: Storage, sizes: dict[str, int]) -> "Inspector":
        limit = _CHECKED_BYTES_LOCAL if isinstance(storage, LocalStorage) else _CHECKED_BYTES_REMOTE
        suspects = None
        if sum(sizes.values()) > limit:
            with contextlib.suppress(ValueError):
                suspects = set(json.loads(storage.get(DAMAGE_NOTE) or b"[]"))
        return cls(storage, sizes, suspects)

    def is_sound(self, key: str) -> bool:
        if not self.present.get(key):
            return False
        if (self.suspects is not None and key not in self.suspects) or is_intact(self.storage.get(key)):
            return True
        self.storage.delete(key)  # so that it is still found if this run is killed before mending it
        return False


def find_damage(cube: Cube) -> tuple[int, dict[str, str]]:
    """Read every chunk that the cube relies on. Returns their number, and the faults by key."""
    layout, storage = cube.layout, cube.storage

    def inspect(name: str, index: Index, dependants: list[str]) -> dict[str, str | None]:
        array = layout.arrays[name]
        raw = storage.get(array.key(index))
        values = array.decode(raw, array.extent(index))
        found = {
            array.key(index): None if values is not None else "missing" if raw is None else "cut or corrupt"
        }
        if dependants and values is not None and (values == Status.DONE.value).any():
            for dependant in dependants:
                found |= inspect(dependant, index, [])
        return found

    roots: dict[str, list[str]] = {name: [] for name in layout.coordinates}
    roots |= {layout.status_array(method).name: stored.variables for method, stored in layout.methods.items()}
    chunks = ((name, index, roots[name]) for name in roots for index in layout.arrays[name].indices())
    found = in_threads(lambda each: inspect(*each), chunks)
    faults = {key: fault for each in found for key, fault in each.items() if fault}
    for key in (METADATA, *(f"{name}/{METADATA}" for name in layout.array_metadata())):
        try:
            json.loads(storage.get(key) or b"")
        except ValueError:
            faults[key] = "missing or corrupt"
    if faults:
        with contextlib.suppress(OSError):  # a read-only cube can still be verified
            storage.put(DAMAGE_NOTE, json.dumps(sorted(faults)).encode())
    return sum(map(len, found)), faults
