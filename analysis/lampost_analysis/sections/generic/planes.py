"""Choosing what to show of a cube about which nothing is known."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from lampost.errors import unknown
from lampost.status import Status
from lampost_analysis.blocks import block_shape, blocks, dimensions, load, read
from lampost_analysis.cube_view import (
    REPEAT,
    Variable,
    estimates,
    is_packaged,
    narrowed,
    over_repeats,
    parameters,
    results,
    status_of,
)
from lampost_analysis.cube_view import variable as meaning
from lampost_analysis.sections import Needs, axes, cached, describe

_MOST_DRAWN = 4


def leading(cube: xr.Dataset) -> list[str]:
    """The variables to draw. Where the model's own sections show the rest, its first output is enough."""
    return [group[0].name for group in estimates(cube).values()][: 1 if is_packaged(cube) else _MOST_DRAWN]


def check_variable(cube: xr.Dataset, variable: str | None) -> str:
    if variable is not None and variable not in results(cube):
        raise unknown("variable", variable, results(cube))
    if not (variable or leading(cube)):
        raise Needs("a variable that holds results")
    return variable or leading(cube)[0]


def with_peers(cube: xr.Dataset, name: str) -> list[Variable]:
    """The variable, and if it leads its output, those in which the other methods give that output."""
    return next((group for group in estimates(cube).values() if group[0].name == name), [meaning(cube, name)])


def ranked_axes(cube: xr.Dataset, variable: str, first: Sequence[str | None] = ()) -> list[str]:
    """A parameter for each dimension worth drawing: those asked for, then a run's own, then numeric ones.

    Among equals the longest is first. Repeats are averaged, unless they are asked for or all that varies.
    """
    known = {name: home for name, home in axes(cube).items() if home in cube[variable].dims}
    for name in filter(None, first):
        if name not in known:
            raise unknown("axis", name, known)

    def rank(name: str) -> tuple[bool, bool, int]:
        is_whole, count = parameters(cube)[name].is_whole, len(set(cube[name].values.tolist()))
        return not is_whole, cube[name].dtype.kind not in "iuf", -count

    if len(known) > 1:
        known = {name: home for name, home in known.items() if name != REPEAT or name in first}
    varying = [name for name, home in known.items() if not _is_flat(cube, variable, home)] or list(known)
    chosen: dict[str, str] = {}
    for name in [*filter(None, first), *sorted(varying, key=rank)]:
        chosen.setdefault(known[name], name)
    return list(chosen.values())


def has_repeats(cube: xr.Dataset, along: str) -> bool:
    """A zip member may take one value in several rows, and a line through them would zigzag."""
    return len(set(cube[along].values.tolist())) < cube[along].size


def naming(cube: xr.Dataset, name: str) -> list[str]:
    """A parameter, and as many other members of its zip as it takes to tell the rows apart."""

    def distinct(names: list[str]) -> int:
        return len(set(zip(*(cube[each].values.tolist() for each in names), strict=True)))

    members = [each for each, home in axes(cube).items() if home == axes(cube)[name]]
    names = [name]
    while distinct(names) < distinct(members):
        names.append(max(members, key=lambda each: distinct([*names, each])))
    return names


@cached
def _is_flat(cube: xr.Dataset, variable: str, dimension: str) -> bool:
    """Whether a variable ignores a dimension, as a limit ignores the size, judged on three lines."""
    others = {name: size for name, size in cube[variable].sizes.items() if name != dimension}
    for fraction in (0.1, 0.5, 0.9):
        line = (
            cube[[variable]]
            .reset_coords(drop=True)
            .isel({name: int(fraction * size) for name, size in others.items()})
        )
        values = load(line)[variable].dropna(dimension).values
        if values.size < 2 or not np.allclose(values, values[0], rtol=1e-13, atol=0):
            return False
    return True


def plane(cube: xr.Dataset, variable: str, free: Sequence[str]) -> tuple[xr.Dataset, str]:
    """The slice along the `free` parameters with the most finished cells, and a line saying where it is.

    Among equals it is the one nearest the middle of the grid. Repeats that are not free are averaged.
    """
    cube = narrowed(cube, [variable])
    kept = {REPEAT, *(axes(cube)[name] for name in free)}
    sizes = {name: size for name, size in dimensions(cube).items() if name not in kept}
    position = {name: (size - 1) // 2 for name, size in sizes.items()}
    status = status_of(cube, variable)
    if status and not (cube[status].isel(position) == Status.DONE).all():
        counts = np.zeros(tuple(sizes.values()), dtype=np.float32)
        for block in blocks(cube, [status]):
            done = np.broadcast_to(read(cube, block, [status])[status] == Status.DONE, block_shape(block))
            summed = tuple(axis for axis, name in enumerate(block) if name in kept)
            counts[tuple(block[name] for name in sizes)] += done.sum(axis=summed)
        if not counts.any():
            raise Needs(f"finished cells of `{variable}`")
        for axis, size in enumerate(sizes.values()):
            offsets = np.abs(np.arange(size) - (size - 1) // 2) / (size * len(sizes))
            counts -= offsets.reshape([-1 if each == axis else 1 for each in range(len(sizes))])
        position = dict(zip(sizes, map(int, np.unravel_index(counts.argmax(), counts.shape)), strict=True))
    cut = cube.isel(position)
    fixed = {name: cut[name].values.tolist() for name, home in axes(cube).items() if home not in kept}
    title = describe(cube, fixed, most=4)
    if REPEAT in free or REPEAT not in cube.dims:
        return cut, title
    title = f"{title}\nmean over {cube.sizes[REPEAT]} repeats".strip()
    return over_repeats(cut, [each.name for each in with_peers(cube, variable)]), title
