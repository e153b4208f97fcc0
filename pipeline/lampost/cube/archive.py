"""A packed cube: one zip file, which can only be read."""

import errno
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from lampost.cube.lease import Release
from lampost.cube.writes import Writes
from lampost.errors import InputError


class ZipStorage:
    """The cube's keys are the archive's names, below the one folder that holds them all, if there is one."""

    def __init__(self, path: str) -> None:
        self.location = os.path.abspath(path)

    def _opened(self) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
        # A forked process must not share a file position, and a replaced file is opened anew.
        found = os.stat(self.location)
        return _open(self.location, os.getpid(), found.st_ino, found.st_mtime_ns)

    def get(self, key: str) -> bytes | None:
        archive, entries = self._opened()
        try:
            return archive.read(entries[key]) if key in entries else None
        except zipfile.BadZipFile:
            return b""  # which is a corrupt chunk to any reader

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        entries = self._opened()[1]
        return (
            (key, each.file_size)
            for key, each in entries.items()
            if not folder or key.startswith(f"{folder}/")
        )

    def put(self, key: str, data: bytes) -> None:
        raise OSError(errno.EROFS, "a packed cube cannot be changed", self.location)

    def put_all(self, writes: Writes, guard: Callable[[], None]) -> None:
        self.put("", b"")

    def discard_staged(self, keys: Sequence[str]) -> None:
        """Nothing is ever staged."""

    def delete(self, key: str) -> None:
        self.put(key, b"")

    def free_bytes(self) -> float:
        return float("inf")

    def lock(self, key: str) -> Release:
        raise InputError(
            f"{self.location} is a packed cube, which can only be read. To resume or extend it, unzip it into a folder."
        )


@lru_cache(maxsize=8)
def _open(path: str, *_: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise InputError(
            f"{path} is not a whole zip file. If its copy was cut short, copy it again."
        ) from None
    files = [each for each in archive.infolist() if not each.is_dir()]
    roots = [each.filename for each in files if each.filename.rpartition("/")[2] == "zarr.json"]
    prefix = min(roots, key=len, default="").removesuffix("zarr.json")
    return archive, {
        each.filename.removeprefix(prefix): each for each in files if each.filename.startswith(prefix)
    }
