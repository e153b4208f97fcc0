"""Choosing what to show of a cube about which nothing is known."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from lampost.errors import unknown
from lampost.plugins.loading import load_model
from lampost.plugins.registry import BUNDLED
from lampost.plugins.user_code import locator
from lampost.status import Status
from lampost_analysis.blocks import block_shape, blocks, dimensions, load, read
from lampost_analysis.cube_view import results, status_of
from lampost_analysis.sections import Needs, axes, cached, describe

_MOST_DRAWN = 4


def estimates(cube: xr.Dataset) -> dict[str, list[str]]:
    """For each output, the variable in which each method gives it, the exact one first."""
    found: dict[str, dict[str, str]] = {}
    # A method's errors and extras have longer names than the output itself.
    for name in sorted(results(cube), key=len):
        if output := cube[name].attrs.get("output", name):
            found.setdefault(output, {}).setdefault(cube[name].attrs.get("method", ""), name)
    ordered: dict[str, list[str]] = {}
    for name in results(cube):
        output = cube[name].attrs.get("output", name)
        if name in found.get(output, {}).values():
            ordered.setdefault(output, []).append(name)
    return {
        output: sorted(names, key=lambda name: is_sampled(cube, name)) for output, names in ordered.items()
    }


def is_sampled(cube: xr.Dataset, name: str) -> bool:
    return f"{name}_se" in cube.data_vars


def leading(cube: xr.Dataset) -> list[str]:
    """The variables to draw. A bundled model has sections of its own, so its first output is enough."""
    stored = estimates(cube)
    if cube.attrs.get("model") not in BUNDLED:
        return [names[0] for names in stored.values()][:_MOST_DRAWN]
    declared = [output.name for output in load_model(cube.attrs["model"], locator()).model.outputs]
    return [stored[output][0] for output in (*declared, *stored) if output in stored][:1]


def check_variable(cube: xr.Dataset, variable: str | None) -> str:
    if variable is not None and variable not in results(cube):
        raise unknown("variable", variable, results(cube))
    return variable or leading(cube)[0]


def ranked_axes(cube: xr.Dataset, variable: str, first: Sequence[str | None] = ()) -> list[str]:
    """A parameter for each dimension worth drawing: those asked for, then numeric ones, longest first."""
    known = axes(cube)
    for name in filter(None, first):
        if name not in known:
            raise unknown("axis", name, known)

    def rank(name: str) -> tuple[bool, int]:
        return cube[name].dtype.kind not in "iuf", -len(set(cube[name].values.tolist()))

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
    others = {name: size for name, size in dimensions(cube).items() if name != dimension}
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

    Among equals it is the one nearest the middle of the grid.
    """
    kept = {axes(cube)[name] for name in free}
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
    return cut, describe(cube, fixed, most=4)
