"""Parsing Python source, from any thread."""

import ast
import gc
import threading
from typing import Any

_PARSING = threading.RLock()


def parse_python(source: str | bytes, name: str = "<unknown>", mode: str = "exec") -> Any:
    """`ast.parse`, which before Python 3.11.8 raises `SystemError` if another thread parses meanwhile.

    Only a garbage collection lets another thread in, so none runs during the parse (CPython's gh-106905).
    """
    with _PARSING:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source, name, mode)
        finally:
            if was_enabled:
                gc.enable()
