"""A composed config, checked from top to bottom."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lampost.config.compose import StudySource, compose
from lampost.config.experiments import check_experiment, check_workdirs
from lampost.config.refinement import check_refinement
from lampost.contract.experiment import experiment_of
from lampost.contract.function import argument_of
from lampost.contract.model import Model
from lampost.contract.parameter import Parameter
from lampost.contract.variables import NAME, choose_variables, variables_of
from lampost.cube.grid import Grid, GridDimension
from lampost.engine.parameters import defaults_for, expression_for, find_parameter, parameters_of
from lampost.engine.problem import Problem
from lampost.engine.settings import MonteCarlo, as_mapping, check_block
from lampost.errors import InputError, unknown
from lampost.expression import UserExpression
from lampost.plugins.command import load_command
from lampost.plugins.loading import load_model
from lampost.plugins.places import portable_reference
from lampost.plugins.registry import BUNDLED, bundled_model
from lampost.plugins.user_code import locator
from lampost.status import status_variable
from lampost.study.axes import expand
from lampost.study.study import Study, check_size

_MAX_CHUNK_SIZE = 2**22

_BLOCKS = (
    "model",
    "grid",
    "zip",
    "derive",
    "where",
    "methods",
    "outputs",
    "monte_carlo",
    "cluster",
    "laws",
    "repeats",
    "seed",
    "timeout",
    "refine",
)
_OPTIONS = (
    Parameter("name", kind="text", parse=str, default="study"),
    Parameter("description", kind="text", parse=str, default=""),
    Parameter("store", kind="text"),
    Parameter("workdirs", kind="text"),
    Parameter("report", kind="boolean", default=True),
    Parameter("overwrite", kind="boolean", default=False),
    Parameter("stop_early", kind="boolean", default=True),
    Parameter("keep_source", kind="boolean", default=True),
    Parameter("chunk_size", kind="integer", low=1, high=_MAX_CHUNK_SIZE),
)
KEYS = (*_BLOCKS, *(option.name for option in _OPTIONS))


def load_study(source: StudySource, overrides: Sequence[str] = ()) -> Study:
    """Composes a config and checks every key. Raises `InputError`, and writes nothing."""
    config = compose(source, [overrides] if isinstance(overrides, str) else overrides)
    values = config.values
    _check_keys(values)
    options = check_block("", {key: value for key, value in values.items() if key not in _BLOCKS}, *_OPTIONS)
    if isinstance(values["model"], Mapping):
        loaded = load_command(values["model"], config.folder)
        for key in (key for key in ("outputs", "refine") if values.get(key) is not None):
            raise InputError(f"{key} does not go with a command, whose outputs come from its log. Remove it.")
    else:
        loaded = load_model(values["model"], locator(config.folder))
    model = loaded.model
    entries, experiment = check_experiment(model, values, as_mapping("grid", values["grid"]))
    derive = {
        name: _expression(text, f"derive.{name}", model)
        for name, text in as_mapping("derive", values.get("derive")).items()
    }
    where = None if values.get("where") is None else _expression(values["where"], "where", model)
    labels = _expand_grid(model, entries, derive, where)
    labels = {
        name: column for name, column in labels.items() if name in entries or name not in loaded.private
    }
    zips = as_mapping("zip", values.get("zip"))
    generated = {
        name
        for name, entry in entries.items()
        if isinstance(entry, Mapping) and labels[name].dtype.kind == "i"
    }
    grid = _build_grid(labels, zips, generated).ending_with(experiment_of(model).whole)
    problem = Problem(loaded, grid.labels, derive)
    _check_names(problem, grid)
    _try_expressions(problem, grid, where)
    variables = choose_variables(model, values.get("methods"), values.get("outputs"))
    monte_carlo = MonteCarlo.parse(values.get("monte_carlo"))
    record = {
        "name": options["name"],
        "description": options["description"],
        "model": loaded.reference,
        "grid": {name: _recorded(model, name, entries.get(name), column) for name, column in labels.items()},
        "zip": zips,
        "derive": {name: expression.text for name, expression in derive.items()},
        "where": where and where.text,
        "methods": list(variables),
        "outputs": values.get("outputs"),
        "monte_carlo": vars(monte_carlo),
    }
    record |= {"seed": experiment["seed"]} if experiment_of(model).is_random else {}
    record |= {"timeout": experiment["timeout"]} if experiment["timeout"] else {}
    options["refine"] = check_refinement(values.get("refine"), problem, grid, variables)
    record |= {"refine": dict(values["refine"])} if options["refine"] else {}
    tag = _tag(record) if isinstance(source, Mapping) and options["name"] == "study" else ""
    record["model"] = portable_reference(loaded.reference, config.folder)
    record |= {"laws": laws} if (laws := as_mapping("laws", values.get("laws"))) else {}
    record |= {} if options["keep_source"] else {"keep_source": False}
    options["store"] = options["store"] or f"results/{options['name']}{tag}.zarr"
    options["workdirs"] = check_workdirs(model, options["workdirs"], options["store"])
    cluster = as_mapping("cluster", values.get("cluster"))
    return Study(
        problem, grid, where, variables, monte_carlo, cluster, config.folder, record, **options, **experiment
    )


def _tag(record: dict[str, Any]) -> str:
    """Keeps apart the cubes of a notebook's unnamed studies, or each would return the others' points too."""
    points = json.dumps([record[key] for key in ("model", "grid", "zip", "derive", "where")], default=str)
    return "-" + hashlib.sha256(points.encode()).hexdigest()[:8]


def _check_keys(values: dict[str, Any]) -> None:
    for key in values:
        if key not in KEYS:
            grid, model = values.get("grid"), values.get("model")
            is_declared = model in BUNDLED and any(
                key == each.name for each in bundled_model(model).parameters
            )
            if is_declared or (isinstance(grid, Mapping) and key in grid):
                raise InputError(
                    f"unknown key {key!r}. A parameter belongs in the grid: write grid.{key}=..."
                )
            raise unknown("key", key, KEYS)
    if values.get("model") is None or not values.get("grid"):
        missing = "model" if values.get("model") is None else "grid"
        raise InputError(f"the study has no `{missing}`. It needs a model (see `lampost list`) and a grid.")


def _expression(text: Any, key: str, model: Model) -> UserExpression:
    if not isinstance(text, str | int | float):
        raise InputError(f"{key} must be one expression, such as `2 * width`, but is {text!r:.80}.")
    return expression_for(model, str(text), key)


def _recorded(model: Model, name: str, entry: Any, labels: np.ndarray) -> Any:
    if labels.dtype.kind == "U" and (argument := argument_of(model, name)):
        values = [argument.value(label) for label in labels.ravel().tolist()]
        return values if labels.ndim else values[0]
    if isinstance(entry, Mapping):
        return {form: np.array(arguments, dtype=object).tolist() for form, arguments in entry.items()}
    return labels.tolist()


def _expand_grid(
    model: Model, entries: dict[str, Any], derive: dict[str, UserExpression], where: UserExpression | None
) -> dict[str, np.ndarray]:
    declared = {*parameters_of(model), *(name for name in entries if argument_of(model, name))}
    # A name that the model lacks is a typo, unless an expression uses it as a variable of the user's own.
    helpers = {name for expression in derive.values() for name in expression.names} - declared
    for name in derive:
        if name in entries:
            raise InputError(f"{name} is in both grid and derive. Remove one: ~grid.{name} or ~derive.{name}")
        if name not in helpers and (where is None or name not in where.names):
            find_parameter(model, name)
    labels = {}
    for name, entry in entries.items():
        parameter = Parameter(name) if name in helpers else find_parameter(model, name, entry)
        labels[name] = expand(parameter, entry)
    defaults = defaults_for(model, {*entries, *derive})
    labels |= {name: expand(find_parameter(model, name, value), value) for name, value in defaults.items()}
    return labels | {
        name: np.atleast_1d(labels[name]) for name in experiment_of(model).whole if name in labels
    }


def _build_grid(labels: dict[str, np.ndarray], zips: dict[str, Any], generated: set[str]) -> Grid:
    axes = [name for name, column in labels.items() if column.ndim]
    zipped: dict[str, str] = {}
    for dimension, members in zips.items():
        if not isinstance(members, list | tuple) or len(members) < 2:
            raise InputError(f"zip.{dimension} must list two or more axes, but is {members!r:.80}.")
        for member in members:
            if member not in axes and member in list(labels):
                raise InputError(
                    f"zip.{dimension} needs {member} as a list. For one row, write {member}: [{labels[member]}]."
                )
            if member not in axes:
                raise unknown(f"axis in zip.{dimension}:", member, axes)
            if member in zipped:
                raise InputError(f"zip names {member} twice. An axis can move with one group only.")
            zipped[member] = dimension
        if len({len(labels[member]) for member in members}) > 1:
            lengths = ", ".join(f"{member} has {len(labels[member])}" for member in members)
            raise InputError(f"zip.{dimension} needs axes of one length, but {lengths} values.")
        if dimension in labels:
            raise InputError(
                f"zip.{dimension}: a parameter has that name already. Choose another, such as `size`."
            )
    dimensions = []
    for name in dict.fromkeys(zipped.get(axis, axis) for axis in axes):
        members = zips.get(name, [name])
        rows = list(zip(*(labels[member].tolist() for member in members), strict=True))
        dimensions.append(GridDimension.of(name, members, rows))
        # Generated integers may coincide once rounded; a value that was typed twice is a slip.
        if len(dimensions[-1]) < len(rows) and not generated.issuperset(members):
            repeated = ", ".join(map(str, Counter(rows).most_common(1)[0][0]))
            raise InputError(
                f"{'zip' if name in zips else 'grid'}.{name} has {repeated} more than once. Remove the repeat."
            )
    grid = Grid(tuple(dimensions), {name: column for name, column in labels.items() if not column.ndim})
    check_size(grid)
    return grid


def _check_names(problem: Problem, grid: Grid) -> None:
    model = problem.model
    taken = {status_variable(method.name) for method in model.methods}
    taken |= {variable.name for method in model.methods for variable in variables_of(model, method)}
    for name in (*grid.dims, *problem.chosen):
        if not NAME.fullmatch(str(name)) or name in taken or (name in grid.dims and name in problem.rules):
            raise InputError(
                f"{name!r} cannot name an axis: it is taken, or is not a plain word. Choose another."
            )


def _try_expressions(problem: Problem, grid: Grid, where: UserExpression | None) -> None:
    points = problem.points(*grid.block([slice(0, 1)] * len(grid.shape)))
    for name in problem.derive:
        parameter = problem.parameters.get(name)
        if parameter is not None and points[name].dtype.kind not in {"text": "U", "boolean": "b"}.get(
            parameter.kind, "f"
        ):
            raise InputError(f"derive.{name} must give {parameter.domain}.")
        if parameter is not None and not problem.derive[name].names:
            replace(parameter, name=f"derive.{name}").check(problem.derive[name]({}).item())
    if where is not None and where(points).dtype.kind != "b":
        raise InputError(f"where must be a comparison, such as `n_data < width`, but is {where.text!r}.")
