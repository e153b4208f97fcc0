"""A process holds one user's model at a time.

A notebook and a user's own workers outlive a sweep. The modules that a model left there, with all that they have
cached, must not serve a later one that uses the same names.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lampost.errors import InputError
from lampost.plugins import user_code
from lampost.plugins.fingerprints import listening, stamp, unload_files
from lampost.plugins.sources import forget_sources, path_without_models

_MOST_READ = 1000  # files: a data set may have millions


@dataclass
class _Held:
    """The model that this process last loaded for itself."""

    place: tuple[str, Path, Path] | None = None  # its file, that file's root, and the working folder
    stamps: dict[Path, tuple[int, ...]] = field(default_factory=dict)  # of the files that it has used
    run: set[Path] = field(default_factory=set)


_HELD = _Held()
_SWEEPS: dict[object, str] = {}  # the sweep's token, by each worker here that holds a user's model
_CHANGING = threading.RLock()


def load_alone(reference: str, locate: user_code.Locate) -> user_code.UserCode:
    """As `user_code.load`. The modules stay for the next time, while the model and the files that it used do."""
    sources = user_code.read(reference, locate)
    place = (reference.rpartition(":")[0], sources.root.resolve(), Path.cwd())
    with _CHANGING:
        if _SWEEPS and (names := sources.clashes()):
            raise InputError(
                f"{reference} needs its own module {names[0]}, but a sweep that is running in this process uses "
                "another of that name. Wait for that sweep, or start the cluster with processes=True."
            )
        is_same = place == _HELD.place and all(stamp(at) == was for at, was in _HELD.stamps.copy().items())
        if not (is_same or _SWEEPS):
            _forget()
            _HELD.place = place
    with noting_files():
        return user_code.load(reference, locate)


@contextlib.contextmanager
def noting_files() -> Iterator[None]:
    """Around code of the model that `load_alone` gave."""

    def hear(use: str, path: Path) -> None:
        if use == "run":
            _HELD.run.add(path)
        if use == "run" or (use == "read" and len(_HELD.stamps) < _MOST_READ):
            _HELD.stamps.setdefault(path, stamp(path))

    with listening(hear):
        yield


def admit(holder: object, token: str, is_forced: bool) -> bool:
    """Whether a worker may hold a sweep's model in this process, which it may if none holds another's."""
    with _CHANGING:
        if not _SWEEPS:
            _forget()
        if is_forced or not _SWEEPS or token in _SWEEPS.values():
            _SWEEPS[holder] = token
        return holder in _SWEEPS


def dismiss(holder: object) -> None:
    """The model goes with its last holder. Its folder stays on the path, for a driver that shares the process."""
    with _CHANGING:
        if _SWEEPS.pop(holder, None) and not _SWEEPS:
            forget_sources()


def _forget() -> None:
    forget_sources()
    sys.path[:] = path_without_models()
    unload_files(_HELD.run)
    vars(_HELD).update(vars(_Held()))
