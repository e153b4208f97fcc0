"""How lampost compiles a function: no GIL, IEEE arithmetic, and a cache that is never stale."""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from lampost.syntax import no_collection

_PATIENCE_SECONDS = 120  # with another process's compiling, which may be frozen


class _WideCompiler(Compiler):
    """Uses the widest vectors that the processor has. On Intel's, LLVM would use only half of AVX-512's."""

    def compile_extra(self, func: Any) -> Any:
        context = self.state.targetctx  # a copy, made for this function
        declare = context.declare_function

        def declare_wide(module: Any, description: Any) -> Any:
            declared = declare(module, description)
            set.add(declared.attributes, '"prefer-vector-width"="512"')  # llvmlite's `add` does not know it
            return declared

        context.declare_function = declare_wide
        return super().compile_extra(func)


class _Unbuilt(JITCodeLibrary):
    """Code that waits to be linked into its caller, and is optimised and made into machine code only there."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InnerCompiler(_WideCompiler):
    """numba would build each function by itself, and again within every caller above it."""

    def compile_extra(self, func: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _Unbuilt(context.codegen(), func.__qualname__)
        # There is no entry point for Python, but numba files the function under one: any built-in of its own.
        context.get_executable = lambda *_: object().__sizeof__
        return super().compile_extra(func)


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _WideCompiler}
_INNER = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False, "pipeline_class": _InnerCompiler}


@functools.cache
def _digest(folder: Path, processor: Any) -> str:
    """A hash of the processor, of this file, and of the files in the folder that compile something."""
    digest = hashlib.sha256(repr(processor).encode() + Path(__file__).read_bytes())
    for path in sorted(folder.glob("*.py")):
        if b"theory.compile" in (source := path.read_bytes()):
            digest.update(source)
    return digest.hexdigest()[:16]


class _FolderCache(FunctionCache):
    """A cache whose file names hold all that the machine code depends on.

    numba checks only a function's own file, and so misses an edit to a callee beside it. It also numbers its
    files as it goes, so unlike processors that start together on a shared disk can swap their code.
    """

    def __init__(self, function: Callable[..., Any], processor: Any) -> None:
        super().__init__(function)
        name = f"{self._impl.filename_base}-{_digest(Path(inspect.getfile(function)).parent, processor)}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, self._impl.locator.get_source_stamp())
        self._stem = Path(self._cache_path, name)

    def is_filled(self) -> bool:
        return os.path.exists(f"{self._stem}.1.nbc")

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait while another process fills the cache. If the folder has no locks, each compiles for itself."""
        with contextlib.ExitStack() as stack:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            with contextlib.suppress(OSError, ImportError):
                import fcntl

                lock = None
                while not self.is_filled() and time.monotonic() < deadline:
                    lock = lock or stack.enter_context(open(f"{self._stem}.lock", "a"))
                    try:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    except BlockingIOError:
                        time.sleep(0.1)
            yield

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (OSError, EOFError, pickle.UnpicklingError):  # a file cut short is compiled again
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # a full disk, say
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, once for all the processes that can write to one cache."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        cache = _FolderCache(function, dispatcher.targetctx.codegen().magic_tuple())
    except (RuntimeError, OSError):
        return dispatcher
    load_or_compile = dispatcher.compile

    def in_turn(signature: Any) -> Any:
        # Locks in this order, as when a compiled caller asks. The compiler keeps most of what it makes, so looking
        # for garbage meanwhile only costs time.
        with global_compiler_lock, cache.turn(), no_collection():
            return load_or_compile(signature)

    dispatcher._cache, dispatcher.compile = cache, in_turn
    return dispatcher


def is_ready(dispatcher: Any) -> bool:
    """Whether a `compiled` function can be called without waiting for the compiler."""
    cache = dispatcher._cache
    return bool(dispatcher.overloads) or (isinstance(cache, _FolderCache) and cache.is_filled())


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls, and that allocates nothing. Its callers cache it."""
    return numba.njit(**_INNER)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """As `inner`, for a small function that must vanish into a loop so that the loop vectorises."""
    return numba.njit(forceinline=True, **_INNER)(function)
