"""How lampost compiles a function: no GIL, IEEE arithmetic, and a cache that is never stale."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _sources_digest(folder: Path) -> str:
    """A hash of this file, and of those in the folder that compile something."""
    digest = hashlib.sha256()
    for path in (Path(__file__), *sorted(folder.glob("*.py"))):
        source = path.read_bytes()
        if b"theory.compile" in source or path == Path(__file__):
            digest.update(source)
    return digest.hexdigest()


class _FolderCache(FunctionCache):
    """numba checks only a function's own file, and so misses an edit to a callee in the file beside it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._digest = _sources_digest(Path(inspect.getfile(function)).parent)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return (*super()._index_key(sig, codegen), self._digest)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:  # a full disk costs the next process a compilation, and no more
            self.disable()


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. With nowhere to write a cache, each process compiles afresh."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = _FolderCache(function)
    return dispatcher


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls, and that allocates nothing. Its callers cache it."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """As `inner`, for a small function that must vanish into a loop so that the loop vectorises."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)(function)
