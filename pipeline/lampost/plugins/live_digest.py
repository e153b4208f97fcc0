"""A fingerprint of an object that was handed over in Python, from a script or a notebook."""

import contextlib
import hashlib
import inspect
import logging
import sys
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from lampost.contract.model import Method
from lampost.plugins.sources import is_users

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, np.generic, logging.Logger)
_RELEASED: dict[int, tuple[Any, Any]] = {}
Declared = TypeVar("Declared")


def hashed_as(declaration: Declared, released: Declared) -> Declared:
    """For a bundled `Method`, `Output` or `Parameter` that has changed since it was released.

    Users' subclasses list their parent's declarations, and their cubes must not go stale when ours gain something.
    """
    _RELEASED[id(declaration)] = declaration, released
    return declaration


def digest(value: Any) -> str:
    """A hash of an object's code and of the user's functions and data that the code refers to."""
    hashed, waiting = hashlib.sha256(), [value]
    seen: dict[int, tuple[int, Any]] = {}  # each object is held, so that its id is not reused
    while waiting:
        each = waiting.pop()
        if isinstance(each, _PLAIN):
            text = repr(each)
        elif id(each) in seen:
            text = f"again {seen[id(each)][0]}"
        else:
            seen[id(each)] = len(seen), each
            text, parts = _open(_RELEASED[id(each)][1] if id(each) in _RELEASED else each)
            text += f" of {len(parts)}"
            waiting += parts
        hashed.update(text.encode(errors="backslashreplace") + b"\0")
    return hashed.hexdigest()[:16]


def _open(value: Any) -> tuple[str, list[Any]]:
    """What identifies an object itself, and the objects that it leads to."""
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}", []
    if type(value) in (list, tuple):
        return "sequence", list(value)
    if type(value) is dict:
        return "mapping", [part for item in value.items() for part in item]
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    if isinstance(value, ModuleType):
        return value.__name__, [_members(value)] if is_users(value) else []
    if isinstance(value, FunctionType | type):
        return _open_definition(value)
    if isinstance(value, property):
        return "property", [value.fget]
    if inspect.ismethod(value):
        return "method", [value.__func__, value.__self__]
    # What a cache or a compiler holds beside it is not code.
    if wrapped := getattr(value, "__wrapped__", None):
        return "wrapper", [wrapped]
    if type(value).__module__.startswith("mpmath") and hasattr(value, "prec"):
        return f"mpmath at {value.prec} bits", []
    try:
        # Whatever a pickle would carry to the workers is what the result can depend on.
        reduced = value.__reduce_ex__(4)
    except Exception:
        return "object", [type(value), getattr(value, "__dict__", None)]
    if isinstance(reduced, str):
        return reduced, []
    if isinstance(value, Method) and value.agrees is True:  # a claim that is not made changes no hash
        state = {key: part for key, part in vars(value).items() if key != "agrees"}
        reduced = (*reduced[:2], state, *reduced[3:])
    return "object", [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _open_definition(value: FunctionType | type) -> tuple[str, list[Any]]:
    home = sys.modules.get(value.__module__)
    if home is not None and not is_users(home):
        # A library's decorator may hold the user's function.
        enclosed = _enclosed(value) if isinstance(value, FunctionType) else []
        return value.__qualname__, [each for each in enclosed if isinstance(each, FunctionType)]
    if isinstance(value, type):
        return "class", [_members(value), value.__bases__]
    used = [value.__globals__[name] for name in names_in(value.__code__) if name in value.__globals__]
    # The bytecode is what runs. The source file may have been edited since it was loaded.
    code = _bytecode(value.__code__, value.__doc__)
    return code, [value.__defaults__, value.__kwdefaults__, *_enclosed(value), *used]


def _members(holder: ModuleType | type) -> Mapping[str, Any]:
    members = vars(holder).items()
    return {name: part for name, part in members if name[:2] != "__" or isinstance(part, FunctionType)}


def _enclosed(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            contents.append(cell.cell_contents)
    return contents


def names_in(code: CodeType) -> list[str]:
    """Every global name and attribute that this code, or code within it, mentions."""
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in names_in(part)]
    return sorted({*code.co_names, *inner})


def _bytecode(code: CodeType, docstring: str | None = None) -> str:
    def constant(value: Any) -> str:
        if isinstance(value, CodeType):
            return _bytecode(value)
        return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)

    constants = ["None" if value is docstring else constant(value) for value in code.co_consts]
    return f"{code.co_code.hex()}{code.co_names}{code.co_varnames}{constants}"
