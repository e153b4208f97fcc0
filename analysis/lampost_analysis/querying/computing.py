"""`--compute`: new variables from expressions, as lazy as the cube that they are added to."""

import keyword
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import xarray as xr

from lampost.errors import InputError
from lampost.expression import UserExpression
from lampost.status import Status, status_attrs, status_variable
from lampost_analysis.querying.condition import condition
from lampost_analysis.runs import is_status, status_of
from lampost_analysis.runs.blocks import as_text, dimensions
from lampost_analysis.runs.states import STATES

Formulas: TypeAlias = str | Sequence[str] | Mapping[str, str] | None

_KEY = "--compute"
# A number made from several methods' cells takes the last of these states that any of them has.
_GRAVITY = np.array(
    [Status.DONE, Status.DIVERGED, Status.PENDING, Status.FAILED, Status.INVALID, Status.SKIPPED],
    dtype=np.uint8,
)
_CHUNK_CELLS = 2**20


def formulas_of(given: Formulas) -> dict[str, str]:
    """The expressions by name, from a mapping or from `NAME = EXPRESSION` texts."""
    texts = (
        [f"{name} = {text}" for name, text in given.items()] if isinstance(given, Mapping) else given or []
    )
    formulas: dict[str, str] = {}
    for text in [texts] if isinstance(texts, str) else texts:
        match = re.fullmatch(r"\s*(\w+)\s*=(?!=)(.*)", str(text), re.DOTALL)
        if not match or not match[1].isidentifier() or keyword.iskeyword(match[1]):
            raise InputError(
                f"{_KEY} takes NAME = EXPRESSION, such as 'gap = loss - 1.7', but got {text!r:.80}."
            )
        if match[1] in formulas:
            raise InputError(f"{_KEY} defines {match[1]} twice. Keep one.")
        formulas[match[1]] = match[2].strip()
    return formulas


def with_computed(cube: xr.Dataset, formulas: Mapping[str, str], notes: list[str]) -> xr.Dataset:
    """An expression of parameters alone gives a derived parameter. Each may use those before it."""
    for name, text in formulas.items():
        if name in cube.variables or name in cube.dims:
            raise InputError(f"{_KEY}: the cube has {name} already. Choose another name.")
        expression = condition(text, cube, cube, notes, _KEY)
        inputs = sorted(expression.names)
        states = [each for each in inputs if is_status(cube, each)]
        values = combined(cube, inputs, partial(_evaluated, expression, inputs, states), float)
        if any(each in cube.data_vars for each in inputs):
            cube = with_result(cube, name, values, [each for each in inputs if each not in states], text)
        else:
            values.attrs = {"long_name": text, "role": "derived", "kind": "real"}
            cube = cube.assign_coords({name: values})
    return cube


def _evaluated(
    expression: UserExpression, names: list[str], states: list[str], *arrays: np.ndarray
) -> np.ndarray:
    inputs = {
        name: STATES[array] if name in states else as_text(np.asarray(array))
        for name, array in zip(names, arrays, strict=True)
    }
    return expression(inputs).astype(float)


def combined(
    cube: xr.Dataset, names: Sequence[str], function: Callable[..., np.ndarray], dtype: type
) -> xr.Variable:
    """A function of these variables, cell by cell. No piece of it is much larger than a chunk of the cube."""
    inputs = [cube.variables[name].to_base_variable() for name in names]
    dims = [dim for dim in dimensions(cube) if any(dim in each.dims for each in inputs)]
    if np.prod([cube.sizes[dim] for dim in dims], dtype=float) > _CHUNK_CELLS or any(
        each.chunks for each in inputs
    ):
        chunks = max((each.chunksizes for each in cube.variables.values()), key=len)
        inputs = [
            each if each.chunks else each.chunk({dim: chunks.get(dim, -1) for dim in each.dims})
            for each in inputs
        ]
    if not inputs:
        return xr.Variable((), function())
    options = {
        "dask": "parallelized",
        "output_dtypes": [dtype],
        "dask_gufunc_kwargs": {"allow_rechunk": True},
    }
    return xr.apply_ufunc(function, *inputs, keep_attrs=False, **options).transpose(*dims)  # type: ignore[arg-type]


def with_result(
    cube: xr.Dataset, name: str, values: xr.Variable, inputs: Iterable[str], meaning: str
) -> xr.Dataset:
    """The variable is done where all of its inputs are."""
    statuses = sorted({status for each in inputs if (status := status_of(cube, each))})
    method = "_and_".join(each.removeprefix(status_variable("")) for each in statuses)
    values.attrs = {"long_name": meaning, "method": method, "output": name, "estimates": name}
    cube = cube.assign({name: values})
    if len(statuses) > 1:
        states = combined(cube, statuses, gravest, np.uint8)
        states.attrs = status_attrs(method)
        cube = cube.assign({status_variable(method): states})
    return cube


def gravest(*states: np.ndarray) -> np.ndarray:
    """The states of numbers that are made from cells in these states."""
    ranks = np.argsort(_GRAVITY).astype(np.uint8)
    return np.asarray(_GRAVITY[np.maximum.reduce(np.broadcast_arrays(*(ranks[each] for each in states)))])
