"""Fingerprints of users' files, and a way to hear which files their code runs, reads and writes."""

import ast
import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from lampost.plugins.tracebacks import is_users_file
from lampost.plugins.tracing.sitecustomize import EVENTS, use_of
from lampost.syntax import parse_python

Listener = Callable[[str, Path], None]  # of a file that is "run", "read" or "written"
Threads = Collection[threading.Thread]

_LARGE_BYTES = 2**20
_LISTENERS: dict[Listener, tuple[int, Threads | None]] = {}  # each with its thread, and its strangers
_BUSY_THREADS: set[int] = set()  # a listener opens files too
_RUN: set[Path] = set()


def short_hash(text: str) -> str:
    """Sixteen hexadecimal digits of a text's SHA-256."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def essence(source: str | bytes) -> str:
    """Source without comments, docstrings or layout, none of which can change a result."""
    tree = parse_python(source)
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            and ast.get_docstring(node) is not None
        ):
            node.body = node.body[1:] or [ast.Pass()]
    # `ast.unparse` quotes f-strings differently from one Python version to the next.
    return ast.unparse(tree).replace('"', "'")


def cache_folder() -> Path:
    """Where lampost keeps what it can compute again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lampost")


def stamp(path: Path) -> tuple[int, ...]:
    """What any write to a file changes. Unlike the time of modification, that of the last change cannot be set."""
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def file_digest(path: Path) -> str:
    """A hash of a file's bytes, or of the essence of Python source. A large file is read once, until it changes."""
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):
            return short_hash(essence(path.read_bytes()))
    if path.stat().st_size < _LARGE_BYTES:
        return _read_digest(path)
    return _remembered_digest(path.resolve(), stamp(path))


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@functools.cache
def _remembered_digest(path: Path, state: tuple[int, ...]) -> str:
    note = cache_folder() / "digests" / short_hash(f"{path}{state}")
    with contextlib.suppress(OSError):
        if digest := note.read_text():
            return digest
    digest = _read_digest(path)
    with contextlib.suppress(OSError):  # a home that is read-only
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    return digest


def is_input(path: Path, folder: Path) -> bool:
    """Whether a file that was read below this folder can bear on a result.

    Source counts when it runs. Hidden files are tools' caches and settings, and `_lampost` is a cube's bookkeeping.
    """
    inner = path.relative_to(folder).parts if folder in path.parents[:-1] else ("",)
    return path.suffix not in (".py", ".pyc") and not any(
        part[:1] in "." or part == "_lampost" for part in inner
    )


def digest_of_run(path: Path) -> str:
    """The digest of a file that is about to be used. If it is a module, `forget_modules` drops it."""
    _RUN.add(path)
    return file_digest(path)


def forget_modules(kept: Collection[Path] = ()) -> None:
    """A worker that outlives a run would keep an edited module's old code, and never be heard loading it."""
    unload_files(_RUN.difference(kept))
    _RUN.intersection_update(kept)


def unload_files(files: Collection[Path]) -> None:
    """The modules that were loaded from these will be loaded anew."""
    paths = set(map(str, files))
    for name, module in sys.modules.copy().items() if paths else ():
        if os.path.abspath(str(getattr(module, "__dict__", {}).get("__file__"))) in paths:
            del sys.modules[name]


@contextlib.contextmanager
def listening(listener: Listener, strangers: Threads | None = None) -> Iterator[None]:
    """Tells of each file of the user's that this process is about to use, by Python's audit events.

    Those cover every way to load a module, also the ones that leave no trace in `sys.modules`. The main thread
    hears all threads. Any other shares its process, and hears only itself. If it names the `strangers`, it also
    hears the remaining threads that have no listener of their own, since its code may have started them.
    """
    _install_hook()
    _LISTENERS[listener] = threading.get_ident(), strangers
    try:
        yield
    finally:
        _LISTENERS.pop(listener, None)  # a forked child has none


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_hear)
    os.register_at_fork(after_in_child=_LISTENERS.clear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in EVENTS and _LISTENERS and threading.get_ident() not in _BUSY_THREADS:
        tell_listeners(*use_of(event, arguments))


def tell_listeners(use: str, name: str) -> None:
    """Of a file that this process uses, or one that it has started."""
    _BUSY_THREADS.add(threading.get_ident())
    try:
        if name and (use == "written" or os.path.isfile(name)) and is_users_file(path := Path(name)):
            listeners, current = _LISTENERS.copy(), threading.current_thread()
            is_unheard = all(thread != current.ident for thread, _ in listeners.values())
            for listener, (thread, strangers) in listeners.items():
                is_helper = is_unheard and strangers is not None and current not in strangers
                if is_helper or thread in (current.ident, threading.main_thread().ident):
                    listener(use, path)
    finally:
        _BUSY_THREADS.discard(threading.get_ident())
