"""The layout of a merged cube: its labels, its derived parameters, and how it says that it was made."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lampost.contract.model import Model
from lampost.contract.parameter import Parameter
from lampost.cube.arrays import Array, data_type
from lampost.cube.assembly import CHUNK_CELLS, KINDS, label_arrays, method_arrays
from lampost.cube.blocks import Index, block_shape
from lampost.cube.grid import Grid
from lampost.cube.layout import Layout, StoredMethod
from lampost.engine.problem import Problem
from lampost.errors import InputError
from lampost.expression import UserExpression
from lampost.importing.storing import ORIGIN
from lampost.merging.parts import Part, refusal
from lampost.plugins.loading import LoadedModel
from lampost.plugins.places import locator_of, way_to
from lampost.plugins.user_code import UserCode
from lampost.study.provenance import with_versions
from lampost.study.study import check_size


def _union_of(parts: Sequence[Part]) -> Grid:
    """The least grid that holds every part's. Refuses grids that cannot be joined."""
    grid = parts[0].layout.grid
    for part in parts[1:]:
        try:
            grid = grid.union(part.layout.grid)
        except InputError as error:
            raise refusal(parts[0], part, [str(error)]) from None
    check_size(grid)
    return grid.ending_with(parts[0].layout.whole)


def describe(parts: Sequence[Part], location: str) -> tuple[Layout, Callable[[Array, Index], np.ndarray]]:
    """The layout, and what gives the chunks of its coordinates."""
    grid, whole = _union_of(parts), parts[0].layout.whole
    labels = grid.labels
    # One cube may say more about itself than another, as a subclass does than its parent.
    ranked = sorted(parts, key=lambda each: ("sources" in each.layout.attrs, len(each.models)))
    lead = ranked[-1]

    def attrs(name: str) -> dict[str, Any]:
        return _joined(each.layout.arrays[name].attrs for each in ranked if name in each.layout.arrays)

    given = {name: attrs(name) for name in labels}
    for name, column in labels.items():  # whole numbers may have met fractions, or numbers words
        if lead.is_imported or len({each.layout.grid.labels[name].dtype.kind for each in parts}) > 1:
            given[name] |= {"kind": KINDS[data_type(column)]}
    arrays = label_arrays(grid, given)
    problem = _problem(parts, lead, grid)
    if problem is not None:
        arrays += [_derived(problem, grid, name, attrs(name)) for name in problem.rules]
    coordinates = [array.name for array in arrays]

    methods = {}
    for method in dict.fromkeys(name for each in parts for name in each.layout.methods):
        holders = [each for each in parts if method in each.layout.methods]
        spans: dict[str, set[str]] = {}
        for layout in (each.layout for each in holders):
            for name in layout.methods[method].variables:
                spans.setdefault(name, set()).update(layout.arrays[name].dims)
        for name in spans.keys() & coordinates:
            raise InputError(f"{name} is a result in one cube and a parameter in another. Import them alike.")
        arrays += method_arrays(grid, whole, method, {name: (spans[name], attrs(name)) for name in spans})
        identity = _joined(each.layout.methods[method].identity for each in holders)
        methods[method] = StoredMethod(identity, list(spans))

    def coordinate(array: Array, index: Index) -> np.ndarray:
        if problem is None or array.name in labels:
            return labels[array.name]
        return problem.coordinate_over(
            grid, array.name, dict(zip(array.dims, array.block(index), strict=True))
        )

    home = _at_home(ranked)
    layout = Layout(
        cube_id="",
        generation=0,
        grid=grid,
        derive=lead.layout.derive,
        folder=(home.layout.folder and way_to(_folder(home), location)) or "",
        coordinates=coordinates,
        methods=methods,
        arrays={array.name: array for array in arrays},
        attrs=_provenance(parts, home, methods),
    )
    return layout.with_unwritten({}), coordinate


def _joined(mappings: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for each in mappings for key, value in each.items()}


def _folder(part: Part) -> str:
    return os.path.join(os.path.realpath(part.cube.storage.location), part.layout.folder)


def _at_home(ranked: Sequence[Part]) -> Part:
    """Of the parts that say most, one whose model's file is where it says: the others came from elsewhere."""

    def merit(part: Part) -> tuple[int, bool, bool]:
        file = str(part.layout.attrs.get("model", "")).rpartition(":")[0]
        return (
            len(part.models),
            "sources" in part.layout.attrs,
            os.path.exists(os.path.join(_folder(part), file)),
        )

    return max(ranked, key=merit)


def _problem(parts: Sequence[Part], lead: Part, grid: Grid) -> Problem | None:
    """What derives the other parameters, which the union needs at points that no part has."""
    derived = {
        name: part.layout.arrays[name]
        for part in parts
        for name in part.layout.coordinates
        if name not in grid.labels
    }
    if not derived:
        return None
    derive = {
        name: UserExpression(text, f"derive.{name}", words_as_nan=True)
        for name, text in lead.layout.derive.items()
    }
    if derived.keys() <= derive.keys():  # the study's own expressions need none of the user's code
        stand_in = Model()
        stand_in.parameters = [
            Parameter(name, kind="integer") for name in derived if derived[name].data_type == "int64"
        ]
        return Problem(LoadedModel("", UserCode("", stand_in, "")), grid.labels, derive)
    reasons = []
    for part in (each for each in (lead, *parts) if each.models == lead.models):
        try:
            return Problem(part.model(), grid.labels, derive, locator_of(part.cube.storage.location))
        except InputError as error:
            reasons.append(str(error))
    raise InputError(
        f"the model must derive {min(derived.keys() - derive.keys())} for the merged grid, but {reasons[0]} "
        "Merge in the folder of the study."
    )


def _derived(problem: Problem, grid: Grid, name: str, attrs: dict[str, Any]) -> Array:
    axes = grid.axes_of(problem.sources(name))
    shape, example = tuple(grid.shape[axis] for axis in axes), problem.coordinate_over(grid, name, {})
    dims, chunks = tuple(grid.dims[axis] for axis in axes), block_shape(shape, CHUNK_CELLS)
    return Array(name, dims, shape, chunks, data_type(example), problem.attrs(name, example) | attrs)


def _provenance(parts: Sequence[Part], home: Part, methods: dict[str, StoredMethod]) -> dict[str, Any]:
    def listed(key: str) -> str:
        items = (item for each in parts for item in json.loads(each.layout.attrs.get(key, "[]")))
        return f"[{', '.join(dict.fromkeys(map(json.dumps, items)))}]"

    timings = sum(
        (Counter(json.loads(each.layout.attrs.get("timings", "{}"))) for each in parts), Counter[str]()
    )
    versions = (json.loads(each.layout.attrs.get("versions", "{}")) for each in parts)
    attrs = with_versions(home.layout, versions).attrs | {
        "timings": json.dumps({name: round(total, 3) for name, total in timings.items()})
    }
    if home.is_imported:
        return attrs | {key: listed(key) for key in ("imported", "outputs")} | {ORIGIN: "{}"}
    recipes = (
        json.dumps(study | {"model": attrs["model"]})
        for each in sorted(parts, key=lambda each: each is home)
        for study in json.loads(each.layout.attrs["studies"])
    )
    return attrs | {
        "studies": f"[{', '.join(dict.fromkeys(recipes))}]",
        "commits": listed("commits"),
        "fingerprint": json.dumps({name: stored.identity for name, stored in methods.items()}),
    }
