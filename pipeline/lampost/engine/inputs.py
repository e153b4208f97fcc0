"""The modules that a user's calls really load, and the files that they name or read in the project's folder.

None can be read off the source. So the process that makes the calls writes each one's digest into the cube, before
any result that depends on it, and a later run compares. No name in those notes tells where a file lies.
"""

import contextlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from lampost.cube import logs
from lampost.cube.storage import Storage
from lampost.cube.writer import Writer
from lampost.engine.compute import Computation
from lampost.engine.points import GridPoints
from lampost.engine.problem import Problem
from lampost.errors import SweepError
from lampost.plugins.command import Command
from lampost.plugins.fingerprints import (
    cache_folder,
    digest_of_run,
    file_digest,
    forget_modules,
    is_input,
    listening,
    short_hash,
    stamp,
)
from lampost.plugins.places import way_to
from lampost.plugins.tracebacks import is_installed

_MODULE, _FILE, _OUTPUT = "the module ", "the file ", "the output "
_MOST_IN_FOLDERS = 1000  # files, for each process: a data set may have millions
_WATCHES: dict[str, "_Watch"] = {}  # by the run's token
_STARTING = threading.Lock()


class _Names:
    """From a user's file to its name in the cube, and back."""

    def __init__(self, problem: Problem) -> None:
        sources = problem.loaded.code.sources
        self.homes = [Path.cwd(), *([sources.root.resolve()] if sources else [])]
        self.homes += [Path(problem.model.folder).resolve()] if isinstance(problem.model, Command) else []
        importable = (Path(each).absolute() for each in sys.path)
        self._roots = [*(each for each in importable if not is_installed(each / "_")), *self.homes[::-1]]
        # A default that the cube must not show goes by its parameter's name.
        self._private = {
            f"<{name}{f' {number}' * bool(number)}>": text
            for name, label in problem.loaded.unstored_defaults().items()
            if name not in problem.chosen
            for number, text in enumerate(_texts(label))
        }

    def named_by(self, labels: Mapping[str, np.ndarray]) -> dict[str, Path]:
        """Where each word among these labels would lie, if it were a file."""
        columns = (np.unique(column).tolist() for column in labels.values() if column.dtype.kind == "U")
        words = [*self._private, *(text for column in columns for label in column for text in _texts(label))]
        return {word: self.path_of(_FILE + word) for word in words}

    def path_of(self, name: str) -> Path:
        if (found := re.search(r" \(([0-9a-f]{16})\)$", name)) and _link(found[1]).is_symlink():
            return _link(found[1]).readlink()
        if name.startswith(_MODULE):
            places = [root / name.removeprefix(_MODULE) for root in self._roots]
        else:
            head, slash, rest = name.removeprefix(_FILE).partition("/")
            text = os.path.expanduser(self._private.get(head, head) + slash + rest)
            places = [home / text for home in self.homes]
        return Path(os.path.abspath(next(filter(os.path.exists, places), places[0])))

    def name_of(self, path: Path) -> str:
        """The shortest name that leads back to it. An import then notices another file of that name, too."""
        kind = _MODULE if path.suffix in (".py", ".so") else _FILE
        # A link keeps its own name, wherever it leads.
        inner = [str(path.relative_to(root)) for root in self._roots if root in path.parents]
        ways = (kind + way for way in inner or filter(None, (way_to(path, root) for root in self._roots)))
        good = (name for name in ways if os.path.realpath(self.path_of(name)) == os.path.realpath(path))
        if name := min(good, key=len, default=None):
            return name
        link = _link(short_hash(str(path)))
        with contextlib.suppress(OSError):  # it is there already, or the home is read-only
            link.parent.mkdir(0o700, parents=True, exist_ok=True)
            link.symlink_to(path)
        return f"{kind}{path.name} ({link.name})"


def _link(digest: str) -> Path:
    """To a file that only an absolute path leads to. That stays in the user's home, out of the cube."""
    return cache_folder() / "paths" / digest


def _texts(label: Any) -> Iterator[str]:
    """A label's text, or the texts within a list or a mapping."""
    if isinstance(label, str) and label[:1] in ("[", "{"):
        with contextlib.suppress(ValueError):
            label = json.loads(label)
    if isinstance(label, list | dict):
        for each in label.values() if isinstance(label, dict) else label:
            yield from _texts(each)
    elif isinstance(label, str) and label and "\0" not in label:
        yield label


def _is_older(state: tuple[int, ...], moment: float) -> bool:
    """Whether the file with this stamp was there, and last modified before that time."""
    return bool(state) and state[1] / 1e9 < moment


def _key(method: str, name: str) -> str:
    return logs.note_key(method, short_hash(name), logs.INPUT)


def stored_inputs(storage: Storage, method: str) -> dict[str, str]:
    """The digest of each module and file that a method's calls used. A file that they write is no input."""
    notes = logs.notes(storage, method, logs.INPUT)
    found = {name: digest for note in notes for name, digest in note.items()}
    return {name: digest for name, digest in found.items() if digest and _OUTPUT + name not in found}


def changed_inputs(storage: Storage, computation: Computation) -> list[str]:
    """A line for each module or file that is no longer what the stored calls used.

    One that cannot be seen from here is left to the workers, which compare before they store anything.
    """
    names, stored = _Names(computation.problem), stored_inputs(storage, computation.method.name)
    now = {name: file_digest(path) for name in stored if os.path.isfile(path := names.path_of(name))}
    return [
        f"{name}: {stored[name]} in the cube, {now[name]} now" for name in now if now[name] != stored[name]
    ]


def hash_named_files(problem: Problem, labels: Mapping[str, np.ndarray]) -> None:
    """On the driver, so that the workers find a large file's digest remembered, and do not all read it."""
    for path in () if problem.loaded.is_bundled else _Names(problem).named_by(labels).values():
        with contextlib.suppress(OSError):
            if os.path.isfile(path):
                file_digest(path)


@contextlib.contextmanager
def watching(
    writer: Writer, computation: Computation, points: GridPoints, index: np.ndarray
) -> Iterator[None]:
    """Around these calls, in their own process. Raises `SweepError` if one used other code or data than the stored."""
    problem, method = computation.problem, computation.method.name
    if "code" not in problem.loaded.identity(method):
        yield
        return
    with _STARTING:
        if writer.token not in _WATCHES:
            _WATCHES[writer.token] = _Watch(writer, computation)
    cells = points.cells(index)
    labels = {name: cells.compact(name) for name in problem.chosen if points[name].dtype.kind == "U"}
    with _WATCHES[writer.token].batch(method, labels):
        yield
    _WATCHES[writer.token].note_packages(
        method, problem.model.versions if isinstance(problem.model, Command) else {}
    )


class _Watch:
    """What one process has used in one run."""

    def __init__(self, writer: Writer, computation: Computation) -> None:
        problem = computation.problem
        self._ours = {
            Path(writer.storage.location),
            *([computation.workdirs.parent] if computation.workdirs else []),
        }
        self._writer, self._names, sources = writer, _Names(problem), problem.loaded.code.sources
        self._shipped = sources.paths if sources else set()
        self._modules = dict(sources.run_on_import) if sources else {}
        self._noted: set[tuple[str, str, str]] = set()
        self._in_folders: dict[Path, str] = {}
        self._module_count, self._strangers = 0, set(threading.enumerate())
        forget_modules(kept=self._modules)
        key = logs.note_key(computation.method.name, "first", logs.BEGUN)
        if not (begun := logs.read_note(writer.storage, key)):
            writer.save([(key, json.dumps(begun := {"time": str(time.time())}).encode())])
        self._begun = float(begun["time"])  # when the cube's first call did

    @contextlib.contextmanager
    def batch(self, method: str, labels: Mapping[str, np.ndarray]) -> Iterator[None]:
        named = {path: _FILE + word for word, path in self._names.named_by(labels).items()}
        folders = [*filter(os.path.isdir, named), *self._names.homes]
        absent = [path for path in named if not os.path.exists(path)]
        read: dict[Path, tuple[int, ...]] = {}
        written: set[Path] = set()
        faults: list[Exception] = []
        began = time.time() - 1  # a file system's clock is coarse

        def name_of(path: Path) -> str | None:
            anywhere = (
                path.parents[-2:-1] if path.suffix in (".yaml", ".yml") else ()
            )  # a config is like code
            folder = next((each for each in (*folders, *anywhere) if is_input(path, each)), None)
            if path in named or folder is None or not self._ours.isdisjoint(path.parents):
                return named.get(path)
            return (
                f"{named[folder]}/{path.relative_to(folder)}"
                if folder in named
                else self._names.name_of(path)
            )

        def take_up(path: Path) -> bool:
            has_room = path in self._in_folders or len(self._in_folders) < _MOST_IN_FOLDERS
            if has_room and (name := self._in_folders.get(path) or name_of(path)):
                named[path] = self._in_folders[path] = name
            return path in named

        def hear(use: str, path: Path) -> None:
            try:
                if use == "run" and path not in self._shipped and path not in written:
                    self._modules[path] = digest_of_run(path)
                    self._note(method, self._names.name_of(path), self._modules[path])
                elif use == "written":
                    written.add(path)
                    if (name := name_of(path)) and (path in named or self._stored(method, name)):
                        self._note(method, _OUTPUT + name, "")
                elif use == "read" and path not in named and path not in read:
                    read[path] = stamp(path)  # empty if another thread has just deleted it
                    # A file from before the cube is none of its calls' making. Any other may be a checkpoint.
                    if _is_older(read[path], self._begun) and take_up(path):
                        self._note_files(method, {path: named[path]})
            except (SweepError, OSError) as error:
                faults.append(error)  # the model may catch it
                raise

        for path, digest in self._modules.copy().items():
            self._note(method, self._names.name_of(path), digest)
        self._note_files(method, named)
        with listening(hear, self._strangers):
            yield
        if faults:
            raise faults[0]
        for path in filter(os.path.exists, absent):
            self._note(method, _OUTPUT + named[path], "")
        for path in [each for each in read.keys() - written if read[each] and stamp(each) == read[each]]:
            # Compiled code, such as torch.save, writes unheard. So a fresh file counts only if it did before.
            if _is_older(read[path], began) or self._stored(method, name_of(path) or ""):
                take_up(path)
        self._note_files(method, named)

    def _note_files(self, method: str, named: Mapping[Path, str]) -> None:
        for path, name in [*named.items()]:
            is_output = (method, _OUTPUT + name, "") in self._noted
            if not is_output and os.path.isfile(path) and os.access(path, os.R_OK):
                self._note(method, name, file_digest(path))

    def _note(self, method: str, name: str, digest: str) -> None:
        if (method, name, digest) in self._noted:
            return
        if (earlier := self._stored(method, name)) is None:
            self._writer.save([(_key(method, name), json.dumps({name: digest}).encode())])
        elif earlier != digest and self._stored(method, _OUTPUT + name) is None:
            raise SweepError(
                f"{name} has changed since this cube's other calls used it, so the run stopped. "
                "Put it back as it was, or compute the cube again with overwrite=true or in another store."
            )
        self._noted.add((method, name, digest))

    def _stored(self, method: str, name: str) -> str | None:
        return logs.read_note(self._writer.storage, _key(method, name)).get(name)

    def note_packages(self, method: str, of_scripts: Mapping[str, str]) -> None:
        if self._module_count == (count := len(sys.modules) + len(of_scripts)):
            return
        self._module_count, versions = count, {}
        for name, module in sys.modules.copy().items():
            members = getattr(module, "__dict__", {})
            is_package = name.isidentifier() and name[0] != "_" and name not in sys.stdlib_module_names
            if is_package and is_installed(Path(members.get("__file__") or ".")):
                with contextlib.suppress(metadata.PackageNotFoundError):
                    version = members.get("__version__")
                    versions[name] = str(version) if isinstance(version, str) else metadata.version(name)
        text = json.dumps({**versions, **of_scripts}, sort_keys=True)
        self._writer.save([(logs.note_key(method, short_hash(text), logs.PACKAGES), text.encode())])
