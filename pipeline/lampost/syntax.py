"""Parsing Python source, from any thread."""

import ast
import contextlib
import gc
import threading
from collections.abc import Iterator
from typing import Any

_PARSING = threading.RLock()


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Holds off the garbage collector, unless it is off already."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


def parse_python(source: str | bytes, name: str = "<unknown>", mode: str = "exec") -> Any:
    """`ast.parse`, which before Python 3.11.8 raises `SystemError` if another thread parses meanwhile.

    Only a garbage collection lets another thread in (CPython's gh-106905).
    """
    with _PARSING, no_collection():
        return ast.parse(source, name, mode)
