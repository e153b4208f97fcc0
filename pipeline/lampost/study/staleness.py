"""What would make stored cells stale, and how to say so."""

from lampost.cube.grid import Grid
from lampost.cube.layout import Layout
from lampost.engine.compute import Computation, Sampling
from lampost.engine.problem import defaults_for
from lampost.errors import InputError
from lampost.study.axes import expand
from lampost.study.study import Study

_FILE = "contents of "
_SAMPLES, _SEED = "monte_carlo.samples", "monte_carlo.seed"
_WORDS = {"code": "the model's code (by its hash)", "revision": "the model's revision"}


def identity_of(computation: Computation, loaded_files: dict[str, str]) -> dict[str, str]:
    """Everything but its own parameters that a cell's value depends on. lampost's version is not part of it."""
    problem = computation.problem
    identity = problem.loaded.identity(computation.method.name)
    identity |= {f"derive.{name}": expression.canonical for name, expression in problem.derive.items()}
    identity |= {_FILE + name: digest for name, digest in loaded_files.items()}
    if computation.sampling is not None:
        identity |= {_SAMPLES: str(computation.sampling.samples), _SEED: str(computation.sampling.seed)}
    return identity


def stored_sampling(identity: dict[str, str]) -> Sampling | None:
    return Sampling(int(identity[_SAMPLES]), int(identity[_SEED])) if _SEED in identity else None


def differences(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [
        f"{_WORDS.get(key, key)}: {old.get(key, 'none')} in the cube, {new.get(key, 'none')} now"
        for key in old | new
        if old.get(key) != new.get(key)
        and (key in old or not key.startswith(_FILE))  # a further file only extends
    ]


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
