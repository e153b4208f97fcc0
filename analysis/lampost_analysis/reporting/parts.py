"""What a report is made of."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import pandas as pd
import xarray as xr

from lampost.errors import InputError
from lampost_analysis.tidy import axes

F = TypeVar("F", bound=Callable[..., Any])


class Needs(InputError):
    """The cube lacks what a section or figure needs. `what` completes "This needs ..."."""

    def __init__(self, what: str) -> None:
        super().__init__(f"this needs {what}.")
        self.what = what


@dataclass(frozen=True)
class Check:
    """A claim and its verdict. `rule` says in a few words what passing means."""

    name: str
    predicted: float
    measured: float
    uncertainty: float
    passed: bool
    rule: str = ""

    def __post_init__(self) -> None:
        for name in ("predicted", "measured", "uncertainty"):
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "passed", bool(self.passed) and not math.isnan(self.measured))

    @classmethod
    def within(
        cls,
        name: str,
        predicted: float,
        measured: float,
        uncertainty: float,
        tolerance: float,
        rule: str = "",
    ) -> "Check":
        """Passes if the measured value is within a finite `tolerance` of the predicted one."""
        passed = abs(measured - predicted) <= tolerance < math.inf
        return cls(name, predicted, measured, uncertainty, passed, rule or f"within {tolerance:.2g}")


@dataclass(frozen=True)
class Figure:
    """`draw(cube, ax=ax, **options)` is one of `lampost_analysis.figures`, and returns the data drawn."""

    draw: Callable[..., pd.DataFrame]
    caption: str
    options: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # of its files; default: the function's


@dataclass(frozen=True)
class Table:
    """Shown in the page and saved as LaTeX and CSV. Headers are prose; cells are text or numbers."""

    name: str
    caption: str
    data: pd.DataFrame
    prose: Sequence[str] = ()  # columns whose cells are prose too, and so may hold formulas
    digits: int = 6


Part = str | Check | Figure | Table | Needs


@dataclass(frozen=True)
class Section:
    title: str
    build: Callable[[xr.Dataset], Iterable[Part]]


def section(title: str) -> Callable[[Callable[[xr.Dataset], Iterable[Part]]], Section]:
    """Make a section of a generator that yields its parts in order."""
    return functools.partial(Section, title)


def require(cube: xr.Dataset, *names: str, along: str | None = None) -> None:
    """Raise `Needs` unless the cube has these variables or coordinates, and `along` varies in it."""
    missing = [f"`{name}`" for name in names if name not in cube.variables]
    if along is not None and along not in axes(cube):
        missing.append(f"an axis of `{along}`")
    if missing:
        raise Needs(" and ".join(missing))


_memory: ContextVar[dict[Any, Any] | None] = ContextVar("memory", default=None)


@contextmanager
def remembering() -> Iterator[None]:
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
