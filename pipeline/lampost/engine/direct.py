"""Evaluating a model at given points in this process, on plain arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lampost.contract.parameter import Parameter
from lampost.contract.variables import Variable, choose_variables
from lampost.engine.compute import Computation, Outcome
from lampost.engine.points import Points
from lampost.engine.problem import Problem, defaults_for, find_parameter
from lampost.engine.settings import MonteCarlo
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
    points: Points
    variables: list[Variable]
    samples: dict[str, int | None]  # by method
    values: dict[str, np.ndarray]
    status: dict[str, np.ndarray]
    failures: list[str]  # one example for each method that failed somewhere


def check_given(loaded: LoadedModel, parameters: Mapping[str, Any]) -> dict[str, np.ndarray]:
    model = loaded.model
    given = {
        name: value
        for name, value in parameters.items()
        if not _is_left_out(find_parameter(model, name), value)
    }
    values = given | defaults_for(model, given)
    return {name: find_parameter(model, name).check_array(value) for name, value in values.items()}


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
) -> Evaluation:
    settings = MonteCarlo.parse(monte_carlo)
    if digits is not None:
        digits, methods = int(_DIGITS.check(digits)), methods or "exact"
    chosen = choose_variables(loaded.model, methods, outputs)
    problem = Problem(loaded, given, locate=locator())
    points = problem.points(given, _common_shape(given))
    result = Evaluation(problem, points, [], {}, {}, {}, [])
    for name, variables in chosen.items():
        method = problem.method(name)
        computation = Computation(problem, method, variables, settings.sampling(method))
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
            outcome = Outcome({variable.name: np.empty(0) for variable in variables}, {})
        elif digits is not None and name == "exact":
            outcome = _precise(computation, points, index, digits)
        else:
            outcome = computation(points.cells(index))
        status[index if len(index) < points.size else slice(None)] = Status.DONE
        for position, reason in list(outcome.errors.items())[:1]:
            where = problem.describe(points, index[position])
            result.failures.append(
                f"{name} failed at {len(outcome.errors):,} of {points.size:,} points. At {where}: {reason}"
            )
        status[index[list(outcome.errors)]] = Status.FAILED
        result.variables += variables
        result.status[name], result.samples[name] = status, computation.samples
        result.values |= {key: _scatter(values, index, points.size) for key, values in outcome.values.items()}
    if digits is not None and "exact" not in chosen:
        raise InputError("digits applies to the method exact. Add it to methods, or leave digits out.")
    return result


def _affordable(computation: Computation, points: Points, index: np.ndarray, cap: float | None) -> np.ndarray:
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


def _precise(computation: Computation, points: Points, index: np.ndarray, digits: int) -> Outcome:
    problem = computation.problem
    outcome = Outcome(
        {each.name: np.full(len(index), np.nan, dtype=object) for each in computation.variables}, {}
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
