"""What would make stored cells stale, and how to say so."""

from collections.abc import Collection

from lampost.contract.function import argument_of
from lampost.contract.model import Model
from lampost.cube.grid import Grid
from lampost.cube.layout import Layout
from lampost.engine.parameters import defaults_for, find_parameter
from lampost.errors import InputError
from lampost.study.axes import expand
from lampost.study.study import Study


def compatible_grid(study: Study, previous: Layout) -> Grid:
    """The stored grid, if the study can extend it. Otherwise raises `InputError` with the difference."""
    problem, grid = study.problem, previous.grid
    names = [
        (stored.identity.get("model"), problem.loaded.identity(name)["model"])
        for name, stored in previous.methods.items()
    ]
    if not all(stored.identity for stored in previous.methods.values()):
        raise InputError("the cube holds imported runs")
    if all(old != new for old, new in names):
        raise InputError("model: {} in the cube, {} now".format(*names[0]))
    grid = with_defaults(problem.model, grid, study.grid.labels, {*previous.derive, *problem.derive})
    labels = study.grid.labels
    if grid.labels.keys() != labels.keys():
        old_names, new_names = (", ".join(sorted(names)) for names in (grid.labels, labels))
        raise InputError(f"the grid's parameters: {old_names} in the cube; {new_names} now")
    for name, column in grid.labels.items():
        parameter = problem.parameters.get(name)
        kinds = {column.dtype.kind, labels[name].dtype.kind}
        takes_words = argument_of(problem.model, name) or (
            parameter and parameter.is_numeric and parameter.choices
        )
        if len(kinds) > 1 and not (takes_words and "U" in kinds and "b" not in kinds):
            raise InputError(f"{name} has another type in the cube")
    if previous.whole != list(problem.whole):
        raise InputError(f"the whole axes: {previous.whole} in the cube, {list(problem.whole)} now")
    return grid


def with_defaults(model: Model, grid: Grid, wanted: Collection[str], derived: Collection[str]) -> Grid:
    """A parameter that the model has gained since, or that was left out, was at its default in every stored cell."""
    gained = defaults_for(model, {*grid.labels, *derived})
    for name in {*wanted} - {*grid.labels, *derived}:
        if (argument := argument_of(model, name)) and argument.default_label is not None:
            gained[name] = argument.value(argument.default_label)
    defaults = {name: expand(find_parameter(model, name, [value]), [value]) for name, value in gained.items()}
    return Grid(grid.dimensions, grid.scalars | {name: column[0, ...] for name, column in defaults.items()})


def refusal(store: str, found: list[str], effect: str) -> InputError:
    """The error that lists how a study differs from its store, and what `overwrite` would do."""
    lines = "".join(f"\n  {line}" for line in found)
    return InputError(
        f"this study does not match the results in {store}:{lines}\n"
        f"Nothing was changed. Name another store, or add overwrite=true, which {effect}."
    )
