"""Opening a cube, and opening it again when a run extends it under a reader."""

import os
from collections.abc import Callable
from typing import TypeVar

import xarray as xr

import lampost
from lampost.cube.mixed_labels import with_text
from lampost.errors import CubeChanged

T = TypeVar("T")
CubeLike = xr.Dataset | str | os.PathLike[str]

MOST_OPENINGS = 20


def as_cube(cube: CubeLike) -> xr.Dataset:
    """The dataset itself, or the cube at a path or URL."""
    return with_text(cube if isinstance(cube, xr.Dataset) else lampost.open_cube(os.fspath(cube)))


def reading(cube: CubeLike, work: Callable[[xr.Dataset], T]) -> T:
    """`work(dataset)`. Given a path, it starts again on the new cube if a run extends it meanwhile."""
    for _ in range(0 if isinstance(cube, xr.Dataset) else MOST_OPENINGS):
        try:
            return work(as_cube(cube))
        except CubeChanged:
            continue
    return work(as_cube(cube))
