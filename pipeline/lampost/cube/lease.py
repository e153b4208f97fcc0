"""One writer at a time, with no file lock: S3 has none, and a cluster's may be missing or local to a node.

A lease is a small text that its holder keeps rewriting. Watching for that needs no agreement between clocks.
"""

import contextlib
import os
import re
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from lampost.errors import InputError

RENEWAL_SECONDS = 1.5
LEASE_SECONDS = 10.0
_GLANCE_SECONDS = 0.25
_HELD: set[str] = set()  # the names of this process's leases

Release = Callable[[], None]
Tagged = tuple[bytes, str]  # a value, and what tells it from every other version


class Swapping(Protocol):
    """A store that can change a key on condition that nobody else has."""

    location: str

    def fetch(self, key: str) -> Tagged | None: ...

    def swap(self, key: str, data: bytes, tag: str | None, is_renewal: bool) -> str:
        """Replace the version `tag`, or create the key if that is None. Else raises `FileExistsError`."""

    def delete(self, key: str) -> None: ...


class Lease:
    """Held from its creation until `release`. Raises `InputError` if another run has it.

    After each renewal, `on_renewal` hears whether it is still held.
    """

    def __init__(
        self, store: Swapping, key: str, on_renewal: Callable[[bool], None] = lambda _: None
    ) -> None:
        self._on_renewal = on_renewal
        self._store, self._key, self._name = store, key, uuid.uuid4().hex
        self._stop = threading.Event()
        vacant = self._await_vacancy()
        _HELD.add(self._name)
        try:
            self._tag = self._write(vacant, is_renewal=False)
        except BaseException as error:
            _HELD.discard(self._name)
            if isinstance(error, FileExistsError):
                raise self._busy(store.fetch(key)) from None
            raise
        self._thread = threading.Thread(target=self._keep, name="lampost-lease", daemon=True)
        self._thread.start()

    def release(self) -> None:
        self._stop.set()
        self._thread.join(timeout=5)  # a store that does not answer must not hold up the exit
        _HELD.discard(self._name)

    def _await_vacancy(self) -> str | None:
        first = current = self._store.fetch(self._key)
        if first is None:
            return None
        is_held = _is_held_here(first[0], self._store.location)
        if is_held:
            raise self._busy(first)
        # An empty lease is nobody's, unless its holder is writing it at this moment.
        patience = 0 if is_held is False else LEASE_SECONDS if first[0] else _GLANCE_SECONDS
        deadline = time.monotonic() + patience
        while current is not None and time.monotonic() < deadline:
            time.sleep(_GLANCE_SECONDS)
            current = self._store.fetch(self._key)
            if current not in (None, first):
                raise self._busy(current)
        return current[1] if current else None

    def _write(self, tag: str | None, is_renewal: bool) -> str:
        pid = os.getpid()
        lines = (f"process {pid} on {os.uname().nodename}", _process_space(), _birth(pid), self._name)
        text = "\n".join((*lines, uuid.uuid4().hex, self._store.location))
        try:
            return self._store.swap(self._key, os.fsencode(text), tag, is_renewal)
        except FileExistsError:
            # A request that landed, and was sent again for want of an answer, conflicts with itself.
            if (found := self._own_tag()) is None:
                raise
            return found

    def _own_tag(self) -> str | None:
        found = self._store.fetch(self._key)
        return found[1] if found and self._name.encode() in found[0] else None

    def _keep(self) -> None:
        """A lease that was taken over is left alone, and the writer's token stops this run."""
        while not self._stop.wait(RENEWAL_SECONDS):
            with contextlib.suppress(OSError, InputError):
                try:
                    self._tag = self._write(self._tag, is_renewal=True)
                except (FileExistsError, FileNotFoundError):
                    self._on_renewal(False)
                else:
                    self._on_renewal(True)
        with contextlib.suppress(OSError, InputError):
            if self._own_tag() is not None:
                self._store.delete(self._key)

    def _busy(self, found: Tagged | None) -> InputError:
        who = f" ({found[0].decode(errors='replace').splitlines()[0]})" if found and found[0] else ""
        return InputError(
            f"{self._store.location} is being written by another run{who}. "
            "Wait for it, stop it, or use another store."
        )


def end_stopped_holder(store: Swapping, key: str) -> None:
    """Kills a holder on this machine that is frozen, with its children. It would hold for ever, and might wake."""
    import psutil

    if (found := store.fetch(key)) and _is_held_here(found[0], store.location):
        with contextlib.suppress(psutil.Error):
            holder = psutil.Process(int(found[0].split()[1]))
            if holder.status() == psutil.STATUS_STOPPED:
                for process in (*holder.children(recursive=True), holder):
                    process.kill()


def _is_held_here(lease: bytes, location: str) -> bool | None:
    """Whether a process of this machine holds the lease, even a stopped one. None if only watching can tell."""
    found = re.fullmatch(r"process ([1-9]\d{0,8}) on .*\n(.*)\n(.*)\n(.*)\n.*\n((?s:.*))", os.fsdecode(lease))
    if found is None or found[2] != _process_space():
        return None
    pid, birth, name, place = int(found[1]), found[3], found[4], found[5]
    if _birth(pid) not in (birth, "alive") or (pid == os.getpid() and name not in _HELD):
        return False
    return True if place == location else None  # a copy of a cube has a copy of its lease


def _process_space() -> str:
    """Names the set of processes that this one can see."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return os.uname().nodename


def _birth(pid: int) -> str:
    """When a process began, since numbers are reused. Just "alive" if the system does not tell, or "dead"."""
    try:
        os.kill(pid, 0)
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except ProcessLookupError:
        return "dead"
    except OSError:
        return "alive"
    return "dead" if state in (b"Z", b"X") else fields[18].decode()
