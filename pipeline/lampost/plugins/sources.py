"""A user's source files as text, so that workers can import them without seeing the files."""

import ast
import contextlib
import importlib
import importlib.abc
import importlib.util
import linecache
import os
import sys
import threading
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from lampost.errors import InputError
from lampost.plugins.fingerprints import (
    cache_folder,
    digest_of_run,
    essence,
    file_digest,
    forget_modules,
    is_input,
    listening,
    short_hash,
)
from lampost.plugins.tracebacks import describe_error, is_installed
from lampost.syntax import parse_python

_IMPORTING = threading.RLock()
_RUN_ON_IMPORT: dict[str, dict[Path, str]] = {}  # by the tag of the sources
_LOADED: dict[str, ModuleType] = {}
_OURS = ("lampost", "lampost_analysis")


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own work, and not a library that workers can be expected to have."""
    if module is None or module.__name__.partition(".")[0] in _OURS:
        return False
    file = vars(module).get("__file__")
    return module.__name__ == "__main__" or (isinstance(file, str) and not is_installed(Path(file)))


@dataclass(frozen=True)
class _File:
    path: Path
    text: str


class Sources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """One module and the user's modules that it imports, read once. Later edits do not reach a running sweep."""

    def __init__(self, entry: Path, root: Path, name: str | None = None) -> None:
        self.root = root
        self._files: dict[str, _File] = {}
        self._roots: dict[str, Path] = {}  # by top-level name
        self._not_found: set[str] = set()
        self._installed_package = name.partition(".")[0] if name and is_installed(entry) else None
        if name:
            self._roots[name.partition(".")[0]] = root
        self._collect(name or "", entry)
        for parent in _parents(name or ""):
            self._collect_import(parent)
        # A lone file gets a name of its own: its stem might be `model` or `random`.
        self.entry = name or f"lampost_user_{self.digest}"
        self._files[self.entry] = self._files.pop(name or "")

    @cached_property
    def digest(self) -> str:
        return short_hash("\0".join(essence(file.text) for _, file in sorted(self._files.items())))

    @property
    def _tag(self) -> str:
        """The same text in another folder reads other files."""
        return f"{self.digest} {self._files[self.entry].path}"

    @property
    def paths(self) -> set[Path]:
        return {file.path for file in self._files.values()}

    @property
    def run_on_import(self) -> dict[Path, str]:
        """The digests of the user's other modules and files that loading these used, in this process."""
        return _RUN_ON_IMPORT.setdefault(self._tag, {})

    def texts(self) -> dict[str, str]:
        """Each file's text, under its path from its package's root."""
        named = {}
        for name, file in self._files.items():
            parts = name.count(".") + 1 + (file.path.name == "__init__.py")
            named["/".join(file.path.parts[-parts:])] = file.text
        return named

    @property
    def is_installed(self) -> bool:
        return self._installed_package is not None

    def has_module(self, name: str) -> bool:
        return name in self._files

    def clashes(self) -> list[str]:
        """Those of its modules whose names another project's model has taken on a worker in this process."""
        return [
            name
            for other in sys.meta_path
            if isinstance(other, Sources)
            for name, file in other._files.items()
            if (own := self._files.get(name)) and own.path != file.path and own.text != file.text
        ]

    def lies_in(self, folder: Path) -> bool:
        return any(folder in path.parents for path in self.paths)

    def _collect(self, name: str, path: Path) -> None:
        try:
            with tokenize.open(path) as stream:
                text = stream.read()
            tree = parse_python(text, str(path))
        except SyntaxError as error:
            raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read as Python source: {error}.") from None
        self._files[name] = _File(path.resolve(), text)
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for imported in _imports(tree, package):
            for each in (*_parents(imported), imported):
                self._collect_import(each)

    def _collect_import(self, name: str) -> None:
        top = name.partition(".")[0]
        if name in self._files or top in sys.stdlib_module_names or top in _OURS:
            return
        if top not in self._roots and self._installed_package is None:
            root = self.root if module_file(self.root, name) else _users_root(top)
            if root is None:
                self._not_found.add(top)
            else:
                self._roots[top] = root
        if top in self._roots and (path := module_file(self._roots[top], name)):
            self._collect(name, path)

    def has_more_within_reach(self) -> bool:
        return any(map(_users_root, self._not_found - self._roots.keys()))

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        file = self._files.get(fullname)
        if file is None and not any(name.startswith(f"{fullname}.") for name in self._files):
            return None
        spec = ModuleSpec(fullname, self, origin=str(file.path) if file else None)
        spec.has_location = file is not None
        if file is None or file.path.name == "__init__.py":
            parts = fullname.split(".")
            spec.submodule_search_locations = [str(self._roots.get(parts[0], self.root).joinpath(*parts))]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lampost_tag__"] = self._tag
        if not self.is_installed:
            _LOADED[module.__name__] = module
        if file := self._files.get(module.__name__):
            path = str(file.path)
            linecache.cache[path] = (len(file.text), None, file.text.splitlines(True), path)
            with _own_numba_cache(self.digest) if "numba" in file.text else contextlib.nullcontext():
                exec(compile(file.text, path, "exec"), vars(module))

    def load(self, on_worker: bool = False) -> ModuleType:
        """Import the entry module from the text held here."""
        with _IMPORTING:
            others = self.run_on_import
            is_outdated = any(not path.is_file() or file_digest(path) != others[path] for path in others)
            # An installed package is left as it is: running it twice can break it.
            for name in () if self._installed_package else self._files.keys() & sys.modules.keys():
                if is_outdated or vars(sys.modules[name]).get("__lampost_tag__") != self._tag:
                    del sys.modules[name]
            if self.entry not in sys.modules:
                forget_modules()
                others.clear()
            if on_worker:  # a worker may have served other versions of the same modules
                sys.meta_path[:] = [
                    each
                    for each in sys.meta_path
                    if not isinstance(each, Sources) or each.digest != self.digest
                ]
            sys.meta_path.insert(len(sys.meta_path) if self._installed_package else 0, self)
            # As for a script, its folder serves modules that are loaded by name. Other models' folders come later.
            ours = dict.fromkeys([_Folder(self.root), *(each for each in sys.path if type(each) is _Folder)])
            theirs = [
                each for each in sys.path if type(each) is not _Folder and each != _PathEntry.text(self)
            ]
            sys.path[:] = [*theirs, *(each for each in ours if each not in theirs), _PathEntry(self)]
            try:
                with listening(self._hear):
                    return importlib.import_module(self.entry)
            except (Exception, SystemExit) as error:
                raise InputError(f"importing the model failed: {describe_error(error)}") from error
            finally:
                # Imports inside functions come later. A worker has only this text for them; on the user's
                # side the folder serves, so that their own imports and reloads keep seeing the real files.
                if not on_worker:
                    sys.meta_path.remove(self)

    def _hear(self, use: str, path: Path) -> None:
        is_read = use == "read" and any(is_input(path, home) for home in (self.root.absolute(), Path.cwd()))
        if is_read or (use == "run" and path not in self.paths):
            self.run_on_import[path] = digest_of_run(path)


def forget_sources() -> None:
    """Unloads every user's model, and the text that served its modules. An installed package cannot be run twice."""
    with _IMPORTING:
        sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, Sources)]
        for name, module in _LOADED.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        _LOADED.clear()
        _RUN_ON_IMPORT.clear()
        forget_modules()


def path_without_models() -> list[str]:
    """`sys.path`, less what loading a model has added."""
    return [each for each in sys.path if not isinstance(each, _Folder | _PathEntry)]


class _Folder(str):
    """An entry of `sys.path` that is a model's folder."""


class _PathEntry(str):
    """An entry of `sys.path` that names no folder. It lets a model's own child processes import the model.

    multiprocessing and joblib pickle `sys.path` for a child that is not forked, and this arrives as the sources.
    """

    sources: Sources

    def __new__(cls, sources: Sources) -> Self:
        entry = super().__new__(cls, cls.text(sources))
        entry.sources = sources
        return entry

    @staticmethod
    def text(sources: Sources) -> str:
        return f"<lampost model {sources.entry}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self.sources,)


def _inherit(sources: Sources) -> _PathEntry:
    sys.meta_path.insert(len(sys.meta_path) if sources.is_installed else 0, sources)
    return _PathEntry(sources)


def _users_root(top: str) -> Path | None:
    """The folder on the import path that holds this top-level module, if it is plain Python of the user's own."""
    finders = [finder for finder in sys.meta_path if not isinstance(finder, Sources)]
    spec = next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)
    if spec is None:
        return None
    place = Path(next(iter(spec.submodule_search_locations or []), spec.origin or ""))
    if not place.exists() or is_installed(place) or place.suffix == ".so" or any(place.glob("**/*.so")):
        return None
    return place.parent


@contextlib.contextmanager
def _own_numba_cache(digest: str) -> Iterator[None]:
    """numba's cache beside the file would record our name for the module, and miss edits to its helpers."""
    config = importlib.import_module("numba").config
    previous = config.CACHE_DIR
    config.CACHE_DIR = os.path.join(os.path.join(previous, "lampost") if previous else cache_folder(), digest)
    try:
        yield
    finally:
        config.CACHE_DIR = previous


def module_file(root: Path, name: str) -> Path | None:
    """The file of a dotted module's name below a folder, or None."""
    base = root.joinpath(*name.split("."))
    return next((path for path in (base / "__init__.py", Path(f"{base}.py")) if path.is_file()), None)


def _parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue  # the import itself will fail, with a better message
            yield from (f"{base}.{alias.name}" for alias in node.names)
