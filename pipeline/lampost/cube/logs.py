"""What calls printed, and the tracebacks of those that failed. Kept by label, they outlast an extension."""

import contextlib
import json
import time
from dataclasses import asdict, dataclass
from typing import Any

from lampost.cube.chunks import LOGS
from lampost.cube.storage import Storage
from lampost.cube.writes import Writes

_FILE_BYTES = 2**20  # the newest file is written anew at each save
MOST_BYTES = 2**27  # of one method in one run; as much again is kept for calls that fail


@dataclass(frozen=True)
class Entry:
    """The record of one call."""

    parameters: dict[str, Any]
    output: str = ""
    traceback: str = ""

    def matches(self, parameters: dict[str, Any]) -> bool:
        """A label that has become text in an extension still matches."""
        return all(
            str(self.parameters[name]) == str(parameters[name])
            for name in self.parameters.keys() & parameters
        )


class Log:
    """One run's entries for one method, in few files."""

    def __init__(self, method: str) -> None:
        self._stem = f"{LOGS}/{method}.{time.time_ns():020}"
        self._files = {0: bytearray()}  # those not yet stored in full
        self._size, self._is_saved = 0, True
        self.count = self.dropped = 0

    def add(self, entry: Entry) -> None:
        if self._size > MOST_BYTES * (2 if entry.traceback else 1):
            self.dropped += 1
            return
        line = json.dumps(asdict(entry)).encode() + b"\n"
        self._files.setdefault(self._size // _FILE_BYTES, bytearray()).extend(line)
        self._size, self._is_saved = self._size + len(line), False
        self.count += bool(entry.output)

    def writes(self) -> Writes:
        files = {} if self._is_saved else self._files
        return [(f"{self._stem}.{number:04}.jsonl", bytes(data)) for number, data in files.items()]

    def note_saved(self) -> None:
        newest = max(self._files)
        self._files, self._is_saved = {newest: self._files[newest]}, True


def log_keys(storage: Storage, method: str) -> list[str]:
    """The keys of a method's log files, oldest first."""
    keys = (key for key, _ in storage.sizes(LOGS))
    return sorted(key for key in keys if key.startswith(f"{LOGS}/{method}.") and key.endswith(".jsonl"))


def latest_entries(storage: Storage, method: str) -> list[Entry]:
    """The last entry of each call, in order of labels."""
    entries = {}
    for key in log_keys(storage, method):
        for line in (storage.get(key) or b"").splitlines():
            with contextlib.suppress(ValueError, TypeError):  # damage here costs no result
                entry = Entry(**json.loads(line))
                entries[tuple((isinstance(each, str), each) for each in entry.parameters.values())] = entry
    return [entries[labels] for labels in sorted(entries)]
