"""Where a cube's bytes live: a folder, S3 or a zip file. Every write is atomic, and durable when it returns."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from lampost.cube.lease import Lease, Release, Tagged
from lampost.cube.writes import Writes, pieces_of
from lampost.errors import InputError

PARTIAL = ".partial"
_CACHED_BYTES = 2**20
_RIVAL_SECONDS = 1.0


class Storage(Protocol):
    """Keys and their bytes."""

    location: str

    def get(self, key: str) -> bytes | None:
        """None if there is no such key."""

    def put(self, key: str, data: bytes) -> None: ...

    def put_all(self, writes: Writes, guard: Callable[[], None]) -> None:
        """Apply the writes in order, unless `guard` raises. It is called as late as possible."""

    def discard_staged(self, keys: Sequence[str]) -> None:
        """Stop writes to these keys that have passed their guard and not yet landed, where that is possible."""

    def delete(self, key: str) -> None: ...

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """Every key below a folder, with its size."""

    def free_bytes(self) -> float: ...

    def lock(self, key: str) -> Release:
        """Become the only writer, or raise `InputError`. A dead holder is no obstacle."""


def open_storage(location: str | os.PathLike[str]) -> Storage:
    """The storage that a location names: `s3://`, a zip file that exists, or else a folder."""
    text = os.fspath(location).removeprefix("file://")
    if text.startswith("s3://"):
        from lampost.cube.s3 import S3Storage

        return S3Storage(text)
    if scheme := re.match(r"\w+://", text):
        raise InputError(f"store: {scheme[0]} is not supported. Use a folder or s3://bucket/prefix.")
    if not text or "\0" in text:
        raise InputError("store must be the path of a folder, or s3://bucket/prefix.")
    if text.lower().endswith(".zip") and os.path.isfile(path := os.path.expanduser(text)):
        from lampost.cube.archive import ZipStorage

        return ZipStorage(path)
    return LocalStorage(text)


def is_disk_full(error: OSError) -> bool:
    """Whether the disk or the user's quota has run out."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class LocalStorage:
    """A folder."""

    def __init__(self, path: str) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(path)))
        self.location = str(self.root)

    def get(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def put(self, key: str, data: bytes) -> None:
        self.put_all([(key, data)], lambda: None)

    def put_all(self, writes: Writes, guard: Callable[[], None]) -> None:
        """A new writer deletes staged files, so one that was frozen after its guard has nothing left to rename."""
        staged = {
            key: self.root / f"{key}.{uuid.uuid4().hex}{PARTIAL}" for key, data in writes if data is not None
        }
        try:
            for key, data in writes:
                if data is not None:
                    self._stage(staged[key], pieces_of(data))
            guard()
            for key, data in writes:
                if data is None:
                    self.delete(key)
                else:
                    self._publish(key, staged[key])
        except BaseException:
            for partial in staged.values():
                with contextlib.suppress(OSError):
                    partial.unlink()
            raise

    def discard_staged(self, keys: Sequence[str]) -> None:
        for path in map(self.root.joinpath, keys):
            for partial in path.parent.glob(f"{path.name}.{'?' * 32}{PARTIAL}"):
                partial.unlink(missing_ok=True)

    def _stage(self, partial: Path, pieces: list[bytes]) -> None:
        _make_folder(partial.parent)
        with open(partial, "wb") as stream:
            stream.writelines(pieces)
            stream.flush()
            os.fsync(stream.fileno())
            if stream.tell() > _CACHED_BYTES and hasattr(os, "posix_fadvise"):
                # The next chunk then reuses these pages, and a large sweep evicts nothing from the cache.
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _publish(self, key: str, partial: Path) -> None:
        os.replace(partial, self.root / key)
        sync_folder(partial.parent)

    def delete(self, key: str) -> None:
        path = self.root / key
        path.unlink(missing_ok=True)
        # An emptied folder goes too: a later layout may need its name for a file.
        for folder in path.parents:
            try:
                if folder == self.root:
                    break
                folder.rmdir()
            except OSError:
                break

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        if self.root.is_file():
            yield self.root.name, 0
        for parent, _, names in os.walk(self.root / folder):
            prefix = os.path.relpath(parent, self.root)
            for name in names:
                try:
                    yield name if prefix == "." else f"{prefix}/{name}", os.lstat(f"{parent}/{name}").st_size
                except FileNotFoundError:  # renamed by a writer since it was listed
                    continue

    def free_bytes(self) -> float:
        return shutil.disk_usage(next(path for path in (self.root, *self.root.parents) if path.exists())).free

    def lock(self, key: str) -> Release:
        try:
            return Lease(self, key).release
        except OSError as error:
            if is_disk_full(error):
                raise
            raise InputError(
                f"store: cannot write to {self.location}: {error.strerror}. Choose another place."
            ) from None

    def fetch(self, key: str) -> Tagged | None:
        data = self.get(key)
        return None if data is None else (data, data.hex())

    def swap(self, key: str, data: bytes, tag: str | None, is_renewal: bool) -> str:
        """Rests on exclusive creation and on renaming, which are atomic on shared file systems too."""
        path = self.root / key
        if is_renewal:  # in place: it needs no free space, and cannot touch a successor's file
            with open(path, "r+b") as stream:
                _expect(stream.read(), tag)
                stream.seek(0)
                stream.write(data)
        elif tag is None:
            _make_folder(path.parent)
            with open(path, "xb") as stream:
                stream.write(data)
        else:
            _take_over(path, data, tag)
        return data.hex()


def _expect(found: bytes, tag: str | None) -> None:
    if found.hex() != tag:
        raise FileExistsError


def _take_over(path: Path, data: bytes, tag: str) -> None:
    """Of the runs that find the same dead lease, only the one that creates its successor may put that in place."""
    for attempt in itertools.count():
        successor = path.with_name(f"{path.name}.{zlib.crc32(tag.encode())}-{attempt}{PARTIAL}")
        try:
            successor.touch(exist_ok=False)
            break
        except FileExistsError:
            time.sleep(_RIVAL_SECONDS)  # if the lease is then unchanged, the rival died at this very step
    try:
        successor.write_bytes(data)
        _expect(path.read_bytes(), tag)
        os.replace(successor, path)
    except FileNotFoundError:  # a rival has won, and has tidied up or finished
        raise FileExistsError from None
    finally:
        successor.unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Makes a folder's renamed and new entries survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
