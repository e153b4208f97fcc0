"""What would make stored cells stale, and how to say so."""

from lampost.cube.grid import Grid
from lampost.cube.layout import Layout
from lampost.engine.problem import defaults_for
from lampost.errors import InputError
from lampost.study.axes import expand
from lampost.study.study import Study


def compatible_grid(study: Study, previous: Layout) -> Grid:
    """The stored grid, if the study can extend it. Otherwise raises `InputError` with the difference."""
    problem, grid = study.problem, previous.grid
    names = [
        (stored.identity["model"], problem.loaded.identity(name)["model"])
        for name, stored in previous.methods.items()
    ]
    if all(old != new for old, new in names):
        raise InputError("model: {} in the cube, {} now".format(*names[0]))
    # A parameter that the model has gained since was at its default in every stored cell.
    gained = defaults_for(problem.model, {*grid.labels, *previous.derive, *problem.derive})
    grid = Grid(
        grid.dimensions,
        grid.scalars | {name: expand(problem.parameters[name], value) for name, value in gained.items()},
    )
    labels = study.grid.labels
    if grid.labels.keys() != labels.keys():
        old_names, new_names = (", ".join(sorted(names)) for names in (grid.labels, labels))
        raise InputError(f"the grid's parameters: {old_names} in the cube; {new_names} now")
    for name, column in grid.labels.items():
        parameter = problem.parameters.get(name)
        if column.dtype.kind != labels[name].dtype.kind and not (
            parameter and parameter.is_numeric and parameter.choices
        ):
            raise InputError(f"{name} has another type in the cube")
    return grid


def refusal(store: str, found: list[str], effect: str) -> InputError:
    lines = "".join(f"\n  {line}" for line in found)
    return InputError(
        f"this study does not match the results in {store}:{lines}\n"
        f"Nothing was changed. Name another store, or add overwrite=true, which {effect}."
    )
