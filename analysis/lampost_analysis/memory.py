"""Work that the sections and figures of one report share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import xarray as xr

T = TypeVar("T")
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
    """Compute `function(cube, ...)` once a report, so that a section and its figures share the work."""

    @functools.wraps(function)
    def wrapper(cube: xr.Dataset, *args: Any, **kwargs: Any) -> Any:
        memory = _memory.get()
        if memory is None:
            return function(cube, *args, **kwargs)
        key = (function, id(cube), repr((args, kwargs)))
        if key not in memory:
            memory[key] = (cube, function(cube, *args, **kwargs))  # holding the cube keeps its id unique
        return memory[key][1]

    return cast(F, wrapper)


def once(function: Callable[[], T]) -> T:
    """`function()`, computed once a report."""
    memory = _memory.get()
    if memory is None:
        return function()
    if function not in memory:
        memory[function] = function()
    return cast(T, memory[function])
