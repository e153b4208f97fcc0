"""Opening a cube, and opening it again when a run extends it under a reader."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import xarray as xr

import lampost
from lampost.errors import CubeChanged

T = TypeVar("T")
CubeLike = xr.Dataset | str | os.PathLike[str]

_MOST_OPENINGS = 20


def as_cube(cube: CubeLike) -> xr.Dataset:
    """The dataset itself, or the cube at a path or URL."""
    # A law on a table does not pay for the cube's reader.
    from lampost.cube.call_seconds import with_call_seconds
    from lampost.cube.mixed_labels import with_text

    if isinstance(cube, xr.DataArray):
        cube = cube.to_dataset(name=cube.name or "value")
    cube = _disowned(cube) if isinstance(cube, xr.Dataset) else lampost.open_cube(os.fspath(cube))
    return with_text(with_call_seconds(cube))


def _disowned(cube: xr.Dataset) -> xr.Dataset:
    """Arithmetic keeps attributes, so a variable that a user computed from another would pass for it."""
    seen: list[dict[Any, str]] = []
    copies = {}
    for name, each in cube.data_vars.variables.items():
        attrs = {key: str(value) for key, value in each.attrs.items()}
        if attrs.get("estimates") and any(attrs.items() <= other.items() for other in seen):
            copies[name] = each.copy(deep=False)
            copies[name].attrs = {key: value for key, value in attrs.items() if key == "method"}
        seen.append(attrs)
    return cube.assign(copies) if copies else cube


def reading(cube: CubeLike, work: Callable[[xr.Dataset], T]) -> T:
    """`work(dataset)`. Given a path, it starts again on the new cube if a run extends it meanwhile."""
    for _ in range(0 if isinstance(cube, xr.Dataset) else _MOST_OPENINGS):
        try:
            return work(as_cube(cube))
        except CubeChanged:
            continue
    return work(as_cube(cube))
