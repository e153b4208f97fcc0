"""Evaluating a model at given points in this process, on plain arrays."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lampost.contract.experiment import experiment_of
from lampost.contract.function import argument_of
from lampost.contract.parameter import Parameter
from lampost.contract.variables import StoredVariable, choose_variables
from lampost.engine.compute import Computation
from lampost.engine.outcome import Outcome
from lampost.engine.parameters import defaults_for, find_parameter, parameters_of
from lampost.engine.points import GridPoints
from lampost.engine.problem import Problem
from lampost.engine.settings import REPEATS, SEED, MonteCarlo
from lampost.errors import InputError, NotConverged
from lampost.plugins.loading import LoadedModel
from lampost.plugins.user_code import locator
from lampost.status import Status

MAX_POINTS = 10**9
_PATIENCE_SECONDS = 600
_DIGITS = Parameter("digits", kind="integer", low=1, high=1000)


@dataclass
class Evaluation:
    """Flat arrays, with one entry for each of `points`."""

    problem: Problem
    points: GridPoints
    variables: list[StoredVariable]
    samples: dict[str, int | None]  # by method
    values: dict[str, np.ndarray]
    status: dict[str, np.ndarray]
    failures: list[str]  # one example for each method that failed somewhere
    divergences: list[str]

    def along(self, variable: StoredVariable) -> np.ndarray:
        """A variable in the shape of the points, less the whole axes that it does not run along."""
        values, whole = self.values[variable.name].reshape(self.points.shape), list(self.problem.whole)
        span = self.problem.experiment.span(variable.output)
        lacking = tuple(at - len(whole) for at, name in enumerate(whole) if name not in span)
        return np.fmax.reduce(values, axis=lacking) if lacking else values


def check_given(loaded: LoadedModel, parameters: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The values as arrays that broadcast. Each whole axis is sorted, and gets a last dimension of its own."""
    model, given = loaded.model, {}
    for name, value in parameters.items():
        argument = argument_of(model, name)
        if argument and not argument.type_name and isinstance(value, list | tuple):
            with contextlib.suppress(ValueError):  # without a type, nested lists of numbers are an array
                value = array if (array := np.asarray(value)).dtype.kind in "if" else value
        parameter = find_parameter(model, name, value)
        if not (_is_left_out(parameter, value) or (value is None and argument and argument.is_optional)):
            array = parameter.check_array(value)
            is_whole_number = argument and argument.is_free and parameter.kind == "integer"
            given[name] = array.astype(np.int64) if is_whole_number else array
    defaults = defaults_for(model, given)
    given |= {name: parameters_of(model)[name].check_array(value) for name, value in defaults.items()}
    for name in experiment_of(model).whole:
        if name in given:
            axis = np.unique(given[name])
            given = {
                key: axis if key == name else each[..., None] if each.ndim else each
                for key, each in given.items()
            }
    return given


def experiment_options(loaded: LoadedModel, parameters: dict[str, Any]) -> tuple[int, int | None]:
    """Takes a random model's `seed` and `repeats` out of the user's keys, unless they are its own parameters."""
    model = loaded.model
    seed, repeats = (
        field.check(parameters.pop(field.name))
        if experiment_of(model).is_random and field.name in parameters.keys() - parameters_of(model).keys()
        else None
        for field in (SEED, REPEATS)
    )
    return int(seed or 0), None if repeats is None else int(repeats)


def _is_left_out(parameter: Parameter, value: Any) -> bool:
    """None leaves a parameter out, unless it is one of that parameter's values."""
    if value is not None:
        return False
    try:
        parameter.check(None)
    except InputError:
        return True
    return False


def evaluate_points(
    loaded: LoadedModel,
    given: dict[str, np.ndarray],
    methods: Sequence[str] | str | None = None,
    outputs: Sequence[str] | str | None = None,
    monte_carlo: Mapping[str, Any] | None = None,
    digits: int | None = None,
    invalid: Literal["raise", "flag"] = "raise",
    seed: int = 0,
) -> Evaluation:
    """The chosen methods at the given points. `invalid` says whether one outside the domain raises."""
    settings = MonteCarlo.parse(monte_carlo)
    if digits is not None:
        digits, methods = int(_DIGITS.check(digits)), methods or "exact"
    chosen = choose_variables(loaded.model, methods, outputs)
    problem = Problem(loaded, given, locate=locator())
    shape, inner = _common_shape(given), problem.cells_a_call
    result = Evaluation(problem, problem.points(given, shape), [], {}, {}, {}, [], [])
    calls = given | {name: axis[:1] for name, axis in problem.whole.items()}
    points = problem.points(calls, _common_shape(calls)) if problem.whole else result.points
    for name, variables in chosen.items():
        method = problem.method(name)
        computation = Computation(problem, method, variables, settings.sampling(method), seed)
        index, reasons = problem.screen(points, np.arange(points.size), name)
        if reasons and invalid == "raise":
            position, reason = next(iter(reasons.items()))
            raise InputError(
                f"{reason} (At {problem.describe(points, position)}.)" if points.size > 1 else reason
            )
        status = np.full(points.size, Status.INVALID, dtype=np.uint8)
        if method.is_sampled and len(index):
            status[index] = Status.SKIPPED
            index = _affordable(computation, points, index, (monte_carlo or {}).get("max_seconds"))
        if not len(index):
            outcome = Outcome({variable.name: np.empty(0) for variable in variables})
        elif digits is not None and name == "exact":
            outcome = _precise(computation, points, index, digits)
        else:
            outcome = computation(points.cells(index))
        status[index if len(index) < points.size else slice(None)] = Status.DONE
        for position, reason in list(outcome.errors.items())[:1]:
            where = problem.describe(points, index[position // inner])
            result.failures.append(
                f"{name} failed at {len(outcome.errors):,} of {points.size:,} points. At {where}: {reason}"
            )
        for position, place in list(outcome.diverged.items())[:1]:
            where = problem.describe(points, index[position // inner])
            result.divergences.append(
                f"{len(outcome.diverged):,} of {points.size:,} runs diverged. At {where}: {place}"
            )
        if problem.whole:
            status, index = status.repeat(inner), (index[:, None] * inner + np.arange(inner)).ravel()
        if outcome.errors or outcome.diverged:
            status[index] = outcome.states(inner)
        result.variables += variables
        result.status[name], result.samples[name] = status, computation.samples
        result.values |= {key: _scatter(values, index, len(status)) for key, values in outcome.values.items()}
    if digits is not None and "exact" not in chosen:
        raise InputError("digits applies to the method exact. Add it to methods, or leave digits out.")
    return result


def _affordable(
    computation: Computation, points: GridPoints, index: np.ndarray, cap: float | None
) -> np.ndarray:
    """Points asked for by name are sampled unless the caller sets a cap, or one would take very long."""
    index, seconds = computation.affordable(points, index, math.inf if cap is None else cap)
    if seconds is None or cap is not None:
        return index
    if (longest := seconds[np.isfinite(seconds)].max(initial=0)) > _PATIENCE_SECONDS:
        raise InputError(
            f"{computation.method.name} would take about {longest / 3600:.2g} hours for one point. Lower "
            "monte_carlo.samples, or set monte_carlo.max_seconds to the most that a point may take."
        )
    return index


def _common_shape(given: Mapping[str, np.ndarray]) -> tuple[int, ...]:
    try:
        shape = np.broadcast_shapes(*(values.shape for values in given.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {values.shape}" for name, values in given.items() if values.ndim)
        raise InputError(
            f"the parameters do not broadcast together: {shapes}. For a grid, give each a dimension of its own."
        ) from None
    if math.prod(shape) > MAX_POINTS:
        raise InputError(f"{math.prod(shape):,} points do not fit in memory. Use lampost.sweep.")
    return shape


def _precise(computation: Computation, points: GridPoints, index: np.ndarray, digits: int) -> Outcome:
    problem = computation.problem
    outcome = Outcome(
        {each.name: np.full(len(index), np.nan, dtype=object) for each in computation.variables}
    )
    for row, position in enumerate(index):
        try:
            found = problem.model.precise(problem.cell(points, position), digits)
        except NotConverged as error:
            outcome.errors[row] = str(error)
            continue
        if found is None:
            raise InputError(
                f"digits: {problem.model.name} has no arbitrary-precision evaluator. Leave digits out."
            )
        for name, values in outcome.values.items():
            values[row] = found[name]
    return outcome


def _scatter(values: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    if len(index) == size:
        return values
    full = np.full(size, np.nan, dtype=values.dtype)
    full[index] = values
    return full
