"""Fingerprinting and pickling objects that were handed over in Python, from a script or a notebook."""

import functools
import hashlib
import inspect
import sys
import textwrap
import threading
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from lampost.errors import InputError
from lampost.models.sources import essence, is_users

_REGISTRY = threading.RLock()  # a model can hold users' code of its own, such as an activation
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, np.generic)


def digest(value: Any) -> str:
    """A hash of an object's code and of the user's functions and data that the code refers to."""
    return hashlib.sha256("\0".join(_describe(value, {})).encode()).hexdigest()[:16]


def dumps(value: Any) -> bytes:
    """Pickle with the user's own modules included by value, since workers may not have them."""
    with _REGISTRY:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = {
            module.__name__: module
            for module in list(sys.modules.values())
            if isinstance(module, ModuleType)
            and is_users(module)
            and "__lampost_digest__" not in vars(module)  # those travel as source
            and module.__name__ in sys.modules
            and module.__name__ not in registered
        }
        for module in modules.values():
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(value)
        except Exception as error:
            raise InputError(
                f"the model cannot be sent to the workers: {error}. "
                "Put it in a file of its own and name it as my_file.py:name."
            ) from error
        finally:
            for module in modules.values():
                cloudpickle.unregister_pickle_by_value(module)


def _describe(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield repr(value)
        return
    if id(value) in seen:
        return
    seen[id(value)] = value  # held, so that its id is not reused
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        return
    text, parts = _open(value)
    yield text
    for part in parts:
        yield from _describe(part, seen)


def _open(value: Any) -> tuple[str, list[Any]]:
    """What identifies an object itself, and the objects that it leads to."""
    if isinstance(value, Mapping):
        return "mapping", [part for item in value.items() for part in item]
    if isinstance(value, list | tuple | np.ndarray):
        return "sequence", list(value)
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    if isinstance(value, functools.partial):
        return "partial", [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return "property", [value.fget]
    if inspect.ismethod(value):
        return "method", [value.__func__, value.__self__]
    if isinstance(value, ModuleType):
        return (_source(value) or value.__name__) if is_users(value) else value.__name__, []
    if isinstance(value, FunctionType | type):
        home = sys.modules.get(value.__module__)
        if home is not None and not is_users(home):
            enclosed = _enclosed(value) if isinstance(value, FunctionType) else []
            return value.__qualname__, enclosed
        if isinstance(value, type):
            members = {
                name: part
                for name, part in vars(value).items()
                if name in ("__init__", "__call__") or name[:2] != "__"
            }
            return "class", [members, value.__bases__]
        used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        text = _source(value) if value.__name__ != "<lambda>" else None
        return text or _bytecode(value.__code__), [
            value.__defaults__,
            value.__kwdefaults__,
            *_enclosed(value),
            *used,
        ]
    if wrapped := getattr(value, "__wrapped__", None):
        return "wrapper", [wrapped]
    if isinstance(value, np.ufunc) or inspect.isbuiltin(value):
        return value.__name__, []
    if hasattr(value, "to_numpy"):
        return "table", [value.to_numpy()]
    return "object", [type(value), getattr(value, "__dict__", None)]


def _enclosed(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        try:
            contents.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return contents


def _source(value: Any) -> str | None:
    try:
        return essence(textwrap.dedent(inspect.getsource(getattr(value, "__code__", value))))
    except (OSError, TypeError, SyntaxError):
        return None


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    return sorted({*code.co_names, *inner})


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(part) if isinstance(part, CodeType) else repr(part) for part in code.co_consts]
    return f"{code.co_code.hex()}{code.co_names}{constants}"
