"""Work that the sections and figures of one report share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_memory: ContextVar[dict[Any, Any] | None] = ContextVar("memory", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Within this, `cached` functions keep their results."""
    token = _memory.set({})
    try:
        yield
    finally:
        _memory.reset(token)


def cached(function: F) -> F:
    """Compute `function(cube, ...)`, or `function()`, once a report: a section and its figures share the work."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        memory = _memory.get()
        if memory is None:
            return function(*args, **kwargs)
        key = (function, *map(id, args[:1]), repr((args[1:], kwargs)))
        if key not in memory:
            memory[key] = (args, function(*args, **kwargs))  # holding the cube keeps its id unique
        return memory[key][1]

    return cast(F, wrapper)
