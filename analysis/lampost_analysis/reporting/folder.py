"""Putting a report's files in a folder without touching anything else in it."""

import re
import shutil
from pathlib import Path

from lampost.errors import InputError

_MANIFEST = ".lampost-report"  # the files that are ours, one a line
_OWN_NAME = re.compile(r"index\.html|results\.json|(figures|tables)/[\w-]+\.(pdf|png|csv|tex)")


def is_own_name(name: str) -> bool:
    """Whether a report could have a file at this relative path."""
    return bool(_OWN_NAME.fullmatch(name))


def _owned(folder: Path) -> set[str]:
    manifest = folder / _MANIFEST
    lines = manifest.read_text(encoding="utf-8", errors="replace").splitlines() if manifest.is_file() else []
    return {line for line in lines if is_own_name(line)}


def check_folder(folder: Path, names: set[str]) -> None:
    """Refuse a folder in which writing these files would harm something that is not a report's."""
    for parent in (folder, *folder.resolve().parents):
        if parent.exists() and not parent.is_dir():
            raise InputError(
                f"{parent} is a file, so the report cannot go in {folder}. Choose another --out."
            )
        if (parent / "zarr.json").exists():
            raise InputError(f"{folder} lies within the cube {parent}. Choose another --out.")
    owned = _owned(folder)
    for name in sorted(names):
        path = folder / name
        is_foreign = path.is_symlink() or (path.exists() and (name not in owned or not path.is_file()))
        if is_foreign or path.parent.is_file():
            raise InputError(
                f"{path if is_foreign else path.parent} exists and is not part of a report, so it is left "
                "alone. Move it, or choose another --out."
            )


def publish(draft: Path, folder: Path) -> None:
    """Move a finished draft into `folder`, in place of the last report there."""
    names = {path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()}
    check_folder(folder, names)
    stale = _owned(folder) - names
    folder.mkdir(parents=True, exist_ok=True)
    _write_manifest(folder, names | stale)  # first, so that an interrupted report is still known as ours
    for name in sorted(names, key=lambda name: "/" not in name):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.move(draft / name, folder / name)
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    _write_manifest(folder, names)


def _write_manifest(folder: Path, names: set[str]) -> None:
    (folder / _MANIFEST).write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
