"""Checking stored cells by computing them again, in arbitrary precision where the model offers it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lampost.contract.variables import variables_of
from lampost.cube.chunks import Cube
from lampost.engine.compute import Computation
from lampost.engine.points import Points
from lampost.engine.problem import Problem, expression_for
from lampost.errors import InputError, NotConverged
from lampost.execution.task import attempt_here
from lampost.plugins import user_code
from lampost.plugins.registry import BUNDLED, load_model
from lampost.status import Status
from lampost.study.staleness import differences, identity_of, stored_sampling

_DIGITS = 25


@dataclass
class Recomputed:
    cells: dict[str, int] = field(default_factory=dict)  # by method
    precise: bool = False
    mismatches: list[str] = field(default_factory=list)


def stored_computations(cube: Cube) -> dict[str, Computation]:
    """Raises `InputError` if the model that made the cube is not at hand, unchanged."""
    layout = cube.layout
    reference, locate = layout.attrs["model"], user_code.locator(Path(layout.folder))
    identities = [stored.identity for stored in layout.methods.values()]
    if all("code" not in identity and identity["model"] in BUNDLED for identity in identities):
        reference = identities[0]["model"]  # even if they were inherited by a subclass
    else:
        _check_before_import(cube, reference, locate)
    loaded = load_model(reference, locate)
    derive = {
        name: expression_for(loaded.model, text, f"derive.{name}") for name, text in layout.derive.items()
    }
    problem = Problem(loaded, layout.grid.labels, derive)
    loaded_files = problem.prepare(locate)
    computations = {}
    for name, stored in layout.methods.items():
        method = problem.method(name)
        variables = [each for each in variables_of(problem.model, method) if each.name in stored.variables]
        computations[name] = Computation(problem, method, variables, stored_sampling(stored.identity))
        if changed := differences(stored.identity, identity_of(computations[name], loaded_files)):
            raise InputError(f"the model has changed ({changed[0]}).")
    return computations


def _check_before_import(cube: Cube, reference: str, locate: user_code.Locate) -> None:
    """A cube may come from anyone. It gets to run only the user's own copy of the code that made it."""
    if reference.startswith("<"):
        raise InputError("the model was a Python object, and has no file to load it from.")
    sources = user_code.read(reference, locate)
    digests = {
        stored.identity["code"] for stored in cube.layout.methods.values() if "code" in stored.identity
    }
    if digests != {sources.digest} or sources.lies_in(Path(cube.storage.location).resolve()):
        raise InputError(f"{reference} is not known to be the code that made the cube, so it was not run.")


def recompute(cube: Cube, computations: dict[str, Computation], cells: int, seed: int | None) -> Recomputed:
    """Up to `cells` random done cells of each deterministic method, and a quarter as many of each sampled one."""
    random, result = np.random.default_rng(seed), Recomputed()
    for method, computation in computations.items():
        array = cube.layout.status_array(method)
        indices = list(array.indices())
        counts = [
            0 if (status := cube.read(array, index)) is None else np.count_nonzero(status == Status.DONE)
            for index in indices
        ]
        wanted = min(sum(counts), -(-cells // 4) if computation.sampling else cells)
        ends = np.cumsum(np.array(counts))
        picks = random.choice(ends[-1], wanted, replace=False) if wanted else np.empty(0, dtype=int)
        owners = np.searchsorted(ends, picks, side="right")
        result.cells[method] = 0
        for owner in np.unique(owners):
            chunk = cube.read_chunk(method, indices[owner])
            points = computation.problem.points(*cube.layout.grid.block(array.block(indices[owner])))
            for position in np.flatnonzero(chunk.status == Status.DONE)[picks[owners == owner] - ends[owner]]:
                stored = {name: values[position] for name, values in chunk.values.items()}
                faults = _compare(computation, points, position, stored, result)
                result.mismatches += [
                    f"{computation.problem.describe(points, position)}: {fault}" for fault in faults
                ]
                result.cells[method] += 1
    return result


def _compare(
    computation: Computation, points: Points, position: int, stored: dict[str, float], result: Recomputed
) -> list[str]:
    problem, fresh = computation.problem, None
    if computation.method.name == "exact":
        try:
            fresh = problem.model.precise(problem.cell(points, position), _DIGITS)
        except NotConverged:
            fresh = None  # the model's usual evaluator still gives a check
        result.precise |= fresh is not None
    if fresh is None:
        outcome = attempt_here(computation, points, np.array([position]))
        if isinstance(outcome, str) or outcome.errors:
            return [f"it now fails: {outcome if isinstance(outcome, str) else outcome.errors[0]}"]
        fresh = {name: values[0] for name, values in outcome.values.items()}
    faults = []
    for name in (variable.name for variable in computation.variables if variable.name in stored):
        old, new = float(stored[name]), float(fresh[name])
        is_close = np.isfinite(new) and abs(old - new) <= problem.model.tolerance(name, new)
        if not (is_close or np.array_equal(old, new, equal_nan=True)):
            faults.append(f"{name} is {old!r} in the cube, and {new!r} when recomputed")
    return faults
