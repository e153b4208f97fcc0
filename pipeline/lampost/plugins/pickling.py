"""Pickling users' objects for workers that do not have the users' modules."""

import functools
import io
import sys
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle

from lampost.errors import InputError
from lampost.plugins.sources import is_users

_REGISTRY = threading.RLock()  # a model may hold further code of the user's, pickled within it


class _Pickler(cloudpickle.Pickler):
    """mpmath builds its module, types and functions at import, so they cannot be found by their own names."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        members = vars(sys.modules["mpmath"]) if "mpmath" in sys.modules else {}
        self._mpmath_names = {id(value): name for name, value in members.items() if name[0] != "_"}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and not is_users(value) and sys.modules.get(value.__name__) is value:
            return import_module, (value.__name__,)
        if id(value) in self._mpmath_names:
            return getattr, (sys.modules["mpmath"], self._mpmath_names[id(value)])
        return super().reducer_override(value)


@functools.lru_cache(maxsize=2**14)
def _is_users(module: ModuleType) -> bool:
    """Each pickle asks this of every loaded module."""
    return is_users(module)


def dumps(value: Any, has_sources: bool = True) -> bytes:
    """A pickle that holds the user's modules by value. Installed ones go by name, as do those that travel as source."""
    with _REGISTRY:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = {
            module.__name__: module
            for module in list(sys.modules.values())
            if isinstance(module, ModuleType)
            and _is_users(module)
            and not (has_sources and "__lampost_tag__" in vars(module))
            and module.__name__ in sys.modules
            and module.__name__ not in registered
        }
        for module in modules.values():
            cloudpickle.register_pickle_by_value(module)
        try:
            stream = io.BytesIO()
            _Pickler(stream).dump(value)
            return stream.getvalue()
        except Exception as error:
            raise InputError(
                f"the model cannot be sent to the workers: {error}. "
                "Put it in a file of its own and name it as my_file.py:name."
            ) from error
        finally:
            for module in modules.values():
                cloudpickle.unregister_pickle_by_value(module)
