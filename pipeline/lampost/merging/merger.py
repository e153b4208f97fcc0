"""`lampost.merge_cubes`: from several cubes to the one that holds them all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lampost.cube.assembly import Contents, assemble, check_free
from lampost.cube.chunks import Cube
from lampost.cube.logs import log_keys
from lampost.cube.storage import open_storage
from lampost.errors import InputError
from lampost.merging.cells import Joiner
from lampost.merging.description import describe
from lampost.merging.parts import Part, check_alike, with_same_parameters
from lampost.merging.scattering import is_scattered, scattered

if TYPE_CHECKING:
    import xarray as xr

Location = str | os.PathLike[str]


def merge_cubes(
    cubes: "Sequence[Location | xr.Dataset]", store: Location, *, overwrite: bool = False
) -> "xr.Dataset":
    """Join stored cubes by label into a new one, and return it, opened lazily.

    A cell that no cube has is skipped. Different models, seeds or values for the same cell raise `InputError`,
    and nothing is written. With `overwrite`, `store` may be a cube already, even one of those that are merged.
    """
    from lampost.cube.reading import open_cube

    given = [cubes] if isinstance(cubes, str | os.PathLike) else list(cubes)
    return open_cube(merge([_location(each) for each in given], store, overwrite).storage.location)


def _location(cube: "Location | xr.Dataset") -> str:
    if isinstance(cube, str | os.PathLike):
        return os.fspath(cube)
    from lampost.cube.reading import open_cube

    source = getattr(cube, "encoding", {}).get("source")
    if (
        not source
        or (whole := open_cube(source)).sizes != cube.sizes
        or {*whole.variables} != {*cube.variables}
    ):
        raise InputError("only whole, stored cubes can be merged. Give their paths.")
    return str(source)


def merge(names: Sequence[str], store: Location, overwrite: bool) -> Cube:
    """Writes the cube that holds all the named ones, or refuses them by name."""
    if len(names) < 2:
        raise InputError("name two or more cubes to merge.")
    storage = open_storage(store)
    check_free(storage, overwrite)
    parts = [Part.open(name) for name in names]
    with tempfile.TemporaryDirectory(prefix="lampost-") as scratch:
        if all(each.is_imported for each in parts) and any(map(is_scattered, parts)):
            parts = _all_scattered(parts, scratch)
        check_alike(parts)
        parts = with_same_parameters(parts)
        layout, coordinate = describe(parts, storage.location)
        joiner = Joiner(parts, Cube(storage, layout))
        return assemble(storage, Contents(layout, coordinate, joiner.chunk, _logs(parts)), overwrite)


def _all_scattered(parts: list[Part], scratch: str) -> list[Part]:
    whole = [name for name in parts[0].layout.whole if all(name in each.layout.whole for each in parts)]
    return [
        part
        if is_scattered(part) and {*part.layout.whole} == {*whole}
        else scattered(part, whole, f"{scratch}/{number}")
        for number, part in enumerate(parts)
    ]


def _logs(parts: Sequence[Part]) -> Iterator[tuple[str, bytes | None]]:
    """Their keys hold the time of their run, and their entries the labels of their calls."""
    for part in parts:
        for method in part.layout.methods:
            for key in log_keys(part.cube.storage, method):
                yield key, part.cube.storage.get(key)
