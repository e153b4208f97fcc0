"""The one run that may change a cube: its lock, its token, and the commit of a layout."""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lampost.cube.arrays import CHUNK_KEY
from lampost.cube.chunks import BACKUP, OWED, PRIVATE, REASONS, STATE, read_state
from lampost.cube.layout import METADATA, Layout
from lampost.cube.storage import PARTIAL, Storage
from lampost.cube.threads import in_threads
from lampost.cube.writes import Writes
from lampost.errors import SweepError

_LOCK = f"{PRIVATE}/lock"
_GROUP = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}}).encode()


class Withdrawn(Exception):
    """A task's chunks have been given to another."""


@dataclass(frozen=True)
class Writer:
    """Workers can outlive their driver, so each checks the token before it writes."""

    storage: Storage
    token: str
    task: int | None = None  # the number of the task that writes through this

    def save(self, writes: Writes) -> None:
        self.storage.put_all(writes, self.check)

    def withdraw(self, task: int, keys: Sequence[str]) -> None:
        """Take these keys from a task whose worker is silent. Should it wake, it can no longer write them."""
        self.check()
        state = read_state(self.storage)
        self.storage.put(
            STATE, json.dumps(state | {"withdrawn": [*state.get("withdrawn", ()), task]}).encode()
        )
        self.storage.discard_staged(keys)

    def check(self) -> None:
        state = read_state(self.storage)
        found = state.get("writer")
        if found is None:
            raise SweepError(
                f"{self.storage.location} is gone, or a worker cannot see it. "
                "Workers need a store on a shared file system, or on s3://."
            )
        if found != self.token:
            raise SweepError(f"another run has taken over {self.storage.location}, so this one stopped.")
        if self.task in state.get("withdrawn", ()):
            raise Withdrawn

    def begin(self, layout: Layout) -> None:
        """Shut out the workers of earlier runs, and warn readers of older generations, before any chunk changes."""
        self._put_if_changed(f"{PRIVATE}/{METADATA}", _GROUP, lambda: None)
        state = {"cube_id": layout.cube_id, "generation": layout.generation, "writer": self.token}
        self.storage.put(STATE, json.dumps(state).encode())

    def end(self) -> None:
        """Withdraw the token, which stops any task that is still running."""
        with contextlib.suppress(OSError):
            if (state := read_state(self.storage)).get("writer") == self.token:
                self.storage.put(STATE, json.dumps(state | {"writer": ""}).encode())

    def commit(self, layout: Layout) -> None:
        """The root's one write is the commit. The rest repeats it, for readers that ignore consolidated metadata."""
        self.check()
        root = layout.root_metadata()
        self._put_if_changed(METADATA, root, self.check)
        documents = layout.array_metadata().items()
        copies = [
            (BACKUP, root),
            *((f"{name}/{METADATA}", json.dumps(each).encode()) for name, each in documents),
        ]
        in_threads(lambda each: self._put_if_changed(*each, self.check), copies)

    def _put_if_changed(self, key: str, data: bytes, guard: Callable[[], None]) -> None:
        if self.storage.get(key) != data:
            self.storage.put_all([(key, data)], guard)

    def tidy(self, layout: Layout | None) -> dict[str, int]:
        """Delete what earlier layouts and killed runs left behind. Returns the sizes of the keys that remain."""
        sizes = dict(self.storage.sizes())
        litter = [key for key in sizes if is_litter(key, layout, sizes)]
        in_threads(self.storage.delete, litter)
        for key in litter:
            del sizes[key]
        return sizes


def is_litter(key: str, layout: Layout | None, keys: dict[str, int]) -> bool:
    """Whether a key was left by a killed run or an earlier layout. What the user added never is."""
    arrays = layout.arrays if layout else {}
    if key.endswith(PARTIAL):
        return True
    if key.startswith(f"{OWED}/"):
        return layout is None or not key.startswith(f"{OWED}/{layout.generation}.")
    if key.startswith(f"{REASONS}/"):
        name, _, rest = key.removeprefix(f"{REASONS}/").partition(".")
        return name not in arrays or rest.startswith("c") == arrays[name].flipped
    name, _, rest = key.partition("/")
    if layout and name in layout.retired:
        return True
    if not CHUNK_KEY.fullmatch(rest):
        return False
    if name in arrays:
        return rest.startswith("c") == arrays[name].flipped
    return f"{name}/{METADATA}" not in keys  # an array with metadata is one that the user added


@contextlib.contextmanager
def writing(storage: Storage) -> Iterator[Writer]:
    """Holds the cube's lease, with a fresh token that is withdrawn at the end."""
    with contextlib.ExitStack() as stack:
        stack.callback(storage.lock(_LOCK))
        writer = Writer(storage, uuid.uuid4().hex)
        stack.callback(writer.end)
        yield writer
