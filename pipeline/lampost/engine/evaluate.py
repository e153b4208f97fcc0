"""`lampost.evaluate`: a model at given points, as a labelled dataset."""

import contextlib
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from lampost.contract.experiment import REPEAT, experiment_of
from lampost.contract.parameter import Parameter
from lampost.engine.direct import Evaluation, check_given, evaluate_points, experiment_options
from lampost.errors import InputError
from lampost.plugins.hosting import noting_files
from lampost.plugins.loading import load_model
from lampost.plugins.sections import section_references
from lampost.plugins.user_code import locator
from lampost.status import status_attrs, status_variable


def evaluate(
    model: Any,
    /,
    *,
    methods: Sequence[str] | str | None = None,
    outputs: Sequence[str] | str | None = None,
    monte_carlo: Mapping[str, Any] | None = None,
    digits: int | None = None,
    invalid: Literal["raise", "flag"] = "raise",
    **parameters: Any,
) -> xr.Dataset:
    """Evaluate a model here and now, with no cluster. The result has the variables that a cube would have.

    Parameters are scalars, arrays (broadcast by position) or DataArrays (broadcast by name). `methods`
    defaults to the model's deterministic ones, and `digits` gives the exact method as mpmath numbers.
    `monte_carlo` takes `samples`, `seed` and `max_seconds`, above which a point is skipped. Without that,
    a point that would take over ten minutes is refused. A function with a random generator also takes `seed`,
    and `repeats` or `repeat`.

    Bad input raises `InputError`; with `invalid="flag"`, a bad combination only marks its point in
    `status_<method>`. A point that did not converge is NaN, is marked there too, and gives a warning.
    """
    Parameter("invalid", kind="text", choices=["raise", "flag"]).check(invalid)
    loaded = load_model(model, locator())
    seed, repeats = experiment_options(loaded, parameters)
    whole = experiment_of(loaded.model).whole
    parameters |= {
        name: np.asarray(parameters[name]) for name in whole if isinstance(parameters.get(name), xr.DataArray)
    }
    labelled = _align({name: value for name, value in parameters.items() if isinstance(value, xr.DataArray)})
    dims = list(dict.fromkeys(str(dim) for array in labelled.values() for dim in array.dims))
    for name, array in labelled.items():
        sizes = [array.sizes.get(dim, 1) for dim in dims] if array.ndim else []
        parameters[name] = array.transpose(*dims, missing_dims="ignore").values.reshape(sizes)
    given = check_given(loaded, parameters)
    if repeats is not None:
        given, dims = _with_repeats(given, repeats, len(whole)), [*dims, REPEAT.name]
    dims += whole
    with noting_files() if loaded.code.sources else contextlib.nullcontext():
        result = evaluate_points(loaded, given, methods, outputs, monte_carlo, digits, invalid, seed)
    for text in (*result.failures, *result.divergences):
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    dataset = _dataset(result, _name_dimensions(given, result.points.shape, dims))
    labels = {
        name: coordinate.variable
        for array in labelled.values()
        for name, coordinate in array.coords.items()
        if name in dims and name not in dataset.variables
    }
    return dataset.assign_coords(labels) if labels else dataset


def _with_repeats(given: dict[str, np.ndarray], repeats: int, whole: int) -> dict[str, np.ndarray]:
    """The repeats get a dimension of their own, just before the whole axes."""
    wider = {
        name: np.expand_dims(each, -1 - whole) if each.ndim > whole else each for name, each in given.items()
    }
    return wider | {REPEAT.name: np.arange(float(repeats)).reshape(-1, *[1] * whole)}


def _align(arrays: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    try:
        return dict(zip(arrays, xr.align(*arrays.values(), join="exact", copy=False), strict=True))
    except ValueError as error:
        raise InputError(f"the DataArrays for {', '.join(arrays)} do not align: {error}") from None


def _name_dimensions(given: Mapping[str, np.ndarray], shape: tuple[int, ...], named: list[str]) -> list[str]:
    """A dimension along which a single 1-D parameter runs is named after that parameter."""
    names: list[str] = []
    for axis in range(len(shape) - len(named)):
        along = [
            name
            for name, values in given.items()
            if values.ndim and _padded(values, shape).shape[axis] == shape[axis]
        ]
        is_own = len(along) == 1 and given[along[0]].size == shape[axis] and along[0] not in names + named
        names.append(along[0] if is_own else "point" if len(shape) == 1 else f"dim_{axis}")
    return names + named


def _padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return values.reshape((1,) * (len(shape) - values.ndim) + values.shape)


def _dataset(result: Evaluation, dims: list[str]) -> xr.Dataset:
    problem, points = result.problem, result.points
    coords = {}
    for name in points:
        values = _padded(problem.coordinate(points, name), points.shape)
        kept = [axis for axis, size in enumerate(values.shape) if size != 1 or dims[axis] == name]
        shape = [values.shape[axis] for axis in kept]
        coords[name] = xr.Variable(
            [dims[axis] for axis in kept], values.reshape(shape), problem.attrs(name, values)
        )
    data: dict[str, Any] = {}
    for each in result.variables:
        lacking = [name for name in problem.whole if name not in problem.experiment.span(each.output)]
        along = [dim for dim in dims if dim not in lacking]
        data[each.name] = (along, result.along(each), each.attrs(result.samples[each.method]))
    for method, status in result.status.items():
        data[status_variable(method)] = (dims, status.reshape(points.shape), status_attrs(method))
    reference = problem.loaded.reference
    attrs = {
        "model": reference,
        "code": problem.loaded.code.digest,
        "outputs": json.dumps([output.name for output in problem.model.outputs]),
        "sections": json.dumps(section_references(problem.loaded, reference)),
    }
    return xr.Dataset(data, coords, attrs)
