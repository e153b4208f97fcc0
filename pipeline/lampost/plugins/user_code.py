"""An object of the user's, with a fingerprint of its code, in a form that can travel to workers."""

import importlib.util
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lampost.errors import InputError, unknown
from lampost.plugins import live_digest, pickling
from lampost.plugins.sources import Sources, module_file
from lampost.plugins.transcript import transcript

Locate = Callable[[str], Path]
LIVE = "<python>"  # stands for the file of an object that was passed in Python


@dataclass(frozen=True)
class UserCode:
    """A user's object, the hash of its code, and its files if it came from any."""

    name: str
    value: Any
    digest: str
    sources: Sources | None = None

    def texts(self) -> dict[str, str]:
        """The source by file name, as it is now. An object from Python is written out as NAME.py."""
        return self.sources.texts() if self.sources else transcript(self.name, self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        pickled = pickling.dumps(self.value, has_sources=self.sources is not None)
        return _arrive, (self.name, pickled, self.digest, self.sources)


def _arrive(name: str, pickled: bytes, digest: str, sources: Sources | None) -> UserCode:
    if sources is not None:
        sources.load(on_worker=True)
    return UserCode(name, pickle.loads(pickled), digest, sources)


def locator(*folders: Path) -> Locate:
    """Finds a file that a study names: in `folders` first, then in the working folder."""
    places = list(dict.fromkeys([*folders, Path.cwd()]))

    def locate(name: str) -> Path:
        for folder in places:
            path = folder / os.path.expanduser(name)
            if path.is_file():
                return path
        raise InputError(f"there is no file {name!r} in {' or '.join(map(str, places))}. Check its path.")

    return locate


def nowhere(name: str) -> Path:
    """A `Locate` for an installed module, which no file in the working folder may stand in for."""
    raise InputError(f"there is no file {name!r}.")


def read_unchanged(reference: str, locate: Locate, digests: set[str], cube: str) -> Sources:
    """A cube may come from anyone. It gets to run only the user's own copy of the code that made it."""
    sources = read(reference, locate)
    if digests != {sources.digest} or (cube and sources.lies_in(Path(cube).resolve())):
        raise InputError(f"{reference} is not known to be the code that made the cube, so it was not run.")
    return sources


def read(reference: str, locate: Locate) -> Sources:
    """The source behind `my_file.py:name` or `my_module:name`, not yet run."""
    place, _, attribute = reference.rpartition(":")
    if place == LIVE:
        place = f"{attribute}.py"  # as `lampost pack --with-source` writes it
    if not place or not attribute.isidentifier():
        raise InputError(f"{reference!r} must have the form my_file.py:name or my_module:name.")
    if place.endswith(".py"):
        path = locate(place)
        return Sources(path, path.parent)
    parts = place.split(".")
    if all(part.isidentifier() for part in parts):
        for root in _roots(parts, locate):
            if found := module_file(root, place):
                return Sources(found, root, place)
    raise InputError(f"there is no module {place!r}. Install it, or name its file as my_file.py:{attribute}.")


def _roots(parts: list[str], locate: Locate) -> list[Path]:
    for tail in (".py", "/__init__.py"):
        try:
            return [locate("/".join(parts) + tail).parents[len(parts) - 1 + tail.count("/")]]
        except InputError:
            continue
    spec = importlib.util.find_spec(parts[0])
    if spec is None:
        return []
    return [Path(place).parent for place in spec.submodule_search_locations or [spec.origin or ""]]


def load(reference: str, locate: Locate) -> UserCode:
    """Import `my_file.py:name` or `my_module:name`."""
    sources = read(reference, locate)
    sources.load()
    # The file may have extended sys.path, and so have more modules of the user's within reach.
    return pick(reference, read(reference, locate) if sources.has_more_within_reach() else sources)


def pick(reference: str, sources: Sources) -> UserCode:
    """Runs the sources, and takes the object that the reference names."""
    place, _, attribute = reference.rpartition(":")
    module = sources.load()
    if not hasattr(module, attribute):
        names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
        raise unknown(f"name in {place}:", attribute, names)
    return UserCode(attribute, getattr(module, attribute), sources.digest, sources)


def wrap(value: Any) -> UserCode:
    """An object that was passed in Python."""
    return UserCode(getattr(value, "__name__", type(value).__name__), value, live_digest.digest(value))
