"""The cubes to be merged, and whether they hold results of the same computation."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lampost.contract.experiment import REPEAT
from lampost.cube.chunks import Cube, load_cube
from lampost.cube.grid import Grid
from lampost.cube.integrity import find_damage
from lampost.cube.layout import Layout
from lampost.engine.identity import disagreements
from lampost.engine.inputs import stored_inputs
from lampost.engine.replay import check_trusted, origin
from lampost.errors import DamagedCube, InputError
from lampost.plugins.command import is_command
from lampost.plugins.loading import LoadedModel, load_model
from lampost.plugins.places import locator_of
from lampost.study.staleness import with_defaults

_OF_ONE_METHOD = "monte_carlo."


@dataclass(frozen=True)
class Part:
    """One of the cubes, under the name that the user gave it."""

    name: str
    cube: Cube

    @classmethod
    def open(cls, name: str) -> "Part":
        cube = load_cube(name)
        if faults := find_damage(cube)[1]:
            raise DamagedCube(
                f"{name} is damaged: {next(iter(faults))} is {next(iter(faults.values()))}. "
                "Run its study again, or import it again, and then merge it."
            )
        return cls(name, cube)

    @property
    def layout(self) -> Layout:
        return self.cube.layout

    @property
    def is_imported(self) -> bool:
        return not any(stored.identity for stored in self.layout.methods.values())

    @property
    def models(self) -> set[str]:
        """A subclass's cube names the bundled model too, for the methods that it inherits."""
        return {stored.identity.get("model", "imported runs") for stored in self.layout.methods.values()}

    def on(self, grid: Grid) -> "Part":
        return Part(self.name, replace(self.cube, layout=replace(self.layout, grid=grid)))

    def model(self) -> LoadedModel:
        """Like `verify`, it runs only a registered model, or the user's own copy of the code that made the cube."""
        identity = max(
            (each.identity for each in self.layout.methods.values()), key=lambda each: "code" in each
        )
        reference, location = origin(self.layout.attrs, identity), self.cube.storage.location
        check_trusted(reference, identity, self.layout.grid.labels, location)
        return load_model(reference, locator_of(location))


def refusal(first: Part, second: Part, found: list[str]) -> InputError:
    """The error that lists how two cubes disagree."""
    lines = "".join(f"\n  {line}" for line in dict.fromkeys(found))
    return InputError(f"{first.name} and {second.name} cannot be merged:{lines}\nNothing was written.")


def check_alike(parts: list[Part]) -> None:
    """Raises `InputError` unless every two parts hold the same computation."""
    distinct = {
        repr((each.layout.methods, each.layout.derive, each.layout.whole)): each for each in parts[::-1]
    }
    for first, second in itertools.combinations(reversed(distinct.values()), 2):
        found = disagreements(*_descriptions(first, second), (first.name, second.name))
        if found:
            raise refusal(first, second, found)
    seen: dict[tuple[str, str], tuple[str, Part]] = {}
    for part in (each for each in parts if not each.is_imported):
        for method in part.layout.methods:
            for name, value in _given_to_calls(part, method).items():
                earlier, other = seen.setdefault((method, name), (value, part))
                if earlier != value:
                    raise refusal(
                        other, part, [f"{name}: {earlier:.80} in {other.name}, {value:.80} in {part.name}"]
                    )


def _given_to_calls(part: Part, method: str) -> dict[str, str]:
    """A call may depend on all of a whole axis, as a schedule does on the run's length."""
    whole = () if is_command(part.layout.attrs.get("model", "")) else part.layout.whole
    axes = {f"the whole axis {name}": str(part.layout.grid.labels[name].tolist()) for name in whole}
    return axes | stored_inputs(part.cube.storage, method)


def _descriptions(first: Part, second: Part) -> tuple[dict[str, Any], dict[str, Any]]:
    if not first.models & second.models:
        return {"model": ", ".join(sorted(first.models))}, {"model": ", ".join(sorted(second.models))}
    ours, theirs = (
        {"the whole axes": ", ".join(sorted(each.layout.whole)) or "none"}
        | {f"derive.{name}": text for name, text in each.layout.derive.items()}
        for each in (first, second)
    )
    pairs = itertools.product(first.layout.methods.items(), second.layout.methods.items())
    for (name, one), (other_name, other) in pairs:
        if name == other_name or one.identity.get("model") == other.identity.get("model"):
            for key in one.identity | other.identity:
                is_comparable = name == other_name or not key.startswith(_OF_ONE_METHOD)
                if is_comparable and one.identity.get(key) != other.identity.get(key):
                    ours |= {key: one.identity[key]} if key in one.identity else {}
                    theirs |= {key: other.identity[key]} if key in other.identity else {}
    return ours, theirs


def with_same_parameters(parts: list[Part]) -> list[Part]:
    """A parameter that a cube lacks was at its default there."""
    names = list(dict.fromkeys(name for each in parts for name in each.layout.grid.labels))
    everywhere = {
        name: np.concatenate(
            [np.ravel(each.layout.grid.labels.get(name, [])).astype(object) for each in parts]
        )
        for name in names
        if any(name not in each.layout.grid.labels for each in parts)
    }
    completed = []
    for part in parts:
        grid = part.layout.grid
        if part.is_imported and REPEAT.name in {*names} - grid.labels.keys():
            grid = Grid(grid.dimensions, grid.scalars | {REPEAT.name: np.array(REPEAT.default)})
        elif not part.is_imported and (missing := [name for name in names if name not in grid.labels]):
            holder = next(each for each in parts if missing[0] in each.layout.grid.labels)
            try:
                grid = with_defaults(holder.model(), part.layout, everywhere, part.layout.derive)
            except InputError as error:
                lacks = (
                    f"{missing[0]} is a parameter only in {holder.name}, and its default is unknown: {error}"
                )
                raise refusal(part, holder, [lacks]) from None
        if missing := [name for name in names if name not in grid.labels]:
            holder = next(each for each in parts if missing[0] in each.layout.grid.labels)
            raise refusal(part, holder, [f"{missing[0]} is a parameter only in {holder.name}"])
        completed.append(part.on(grid))
    for name in names:
        truths = [each.layout.grid.labels[name].dtype == bool for each in completed]
        if any(truths) and not all(truths):
            first, second = (completed[truths.index(each)] for each in (True, False))
            raise refusal(first, second, [f"{name} is true or false only in {first.name}"])
    return completed
