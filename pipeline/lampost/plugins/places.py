"""How a cube points to its study's files without telling where anything lies on its author's machine."""

import contextlib
import os
from pathlib import Path

from lampost.cube.chunks import load_cube
from lampost.errors import InputError
from lampost.plugins.user_code import Locate, locator


def way_to(path: str | Path, start: str | Path) -> str | None:
    """The relative path, unless it would lead through the root and so spell out the absolute one."""
    if "://" in str(start):
        return None
    path, start = os.path.realpath(path), os.path.realpath(start)
    return None if os.path.commonpath([path, start]) == os.sep else os.path.relpath(path, start)


def portable_reference(reference: str, folder: Path) -> str:
    """A model's reference with its absolute path made relative to the folder, or cut to the file's name."""
    file, _, name = reference.rpartition(":")
    if not os.path.isabs(file):
        return reference
    return f"{way_to(file, folder) or os.path.basename(file)}:{name}"


def locator_of(cube: str) -> Locate:
    """Finds the files of the study that made the cube at this location: where they were, or in the working folder."""
    with contextlib.suppress(InputError):  # a dataset that is not stored
        opened = load_cube(cube)
        if opened.layout.folder:
            return locator(Path(opened.storage.location).resolve().joinpath(opened.layout.folder).resolve())
    return locator()
