"""Computing stored cells again, to see whether they still come out as stored. `verify` and the report share it."""

import contextlib
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lampost.contract.variables import variables_of
from lampost.data import PACKAGED
from lampost.engine.compute import Computation, attempt
from lampost.engine.identity import differences, identity_of, stored_sampling
from lampost.engine.outcome import Outcome
from lampost.engine.points import GridPoints
from lampost.engine.problem import Problem
from lampost.errors import InputError, NotConverged
from lampost.plugins import user_code
from lampost.plugins.command import is_command, own_command
from lampost.plugins.fingerprints import essence
from lampost.plugins.loading import load_model
from lampost.plugins.places import locator_of
from lampost.plugins.registry import BUNDLED, place_of

Rows = Mapping[str, np.ndarray]
"""Cells as flat columns: their given parameters, and any of their variables and derived parameters."""

_DIGITS = 25


@dataclass(frozen=True)
class Replay:
    """One stored method, ready to run on any of its cells."""

    computation: Computation

    def points(self, rows: Rows) -> GridPoints:
        problem = self.computation.problem
        given = {name: np.asarray(rows[name]) for name in problem.chosen if name not in problem.derive}
        return problem.points(given, (len(next(iter(rows.values()))),))

    def seconds(self, rows: Rows) -> np.ndarray:
        """What each cell costs by the model's own formula; infinite if it has none."""
        points = self.points(rows)
        seconds = self.computation.seconds(points, np.arange(points.size))
        return np.full(points.size, math.inf) if seconds is None else seconds

    def fresh(self, rows: Rows) -> Outcome:
        """The variables and derived parameters among the rows, computed now. NaN where a cell fails."""
        points, problem = self.points(rows), self.computation.problem
        valid, _ = problem.screen(points, np.arange(points.size), self.computation.method.name)
        values = {each.name: np.full(points.size, np.nan) for each in self.computation.variables}
        errors = dict.fromkeys(np.delete(np.arange(points.size), valid).tolist(), "it is invalid")
        if len(valid):
            outcome = attempt(self.computation, points, valid)
            inner, cell = problem.cells_a_call, np.zeros(len(valid), dtype=int)
            for name, axis in problem.whole.items():  # of all that a call gives, a row is one cell
                cell = cell * len(axis) + (np.asarray(rows[name])[valid, None] == axis).argmax(axis=1)
            cells = np.arange(len(valid)) * inner + cell
            errors |= {int(valid[at // inner]): reason for at, reason in outcome.errors.items()}
            for name, array in values.items():
                array[valid] = outcome.values[name][cells]
        derived = {name: points.flat(problem.coordinate(points, name)) for name in problem.rules}
        found = values | {name: array for name, array in derived.items() if array.dtype.kind in "if"}
        return Outcome({name: array for name, array in found.items() if name in rows}, errors)

    def refine(self, rows: Rows, outcome: Outcome) -> bool:
        """Put arbitrary-precision values in a fresh outcome, wherever the model manages. False if it offers none."""
        problem, points = self.computation.problem, self.points(rows)
        if self.computation.method.name != "exact":
            return False
        for row in set(range(points.size)) - outcome.errors.keys():
            try:
                found = problem.model.precise(problem.cell(points, row), _DIGITS)
            except NotConverged:
                continue  # the usual evaluator still gives a check
            if found is None:
                return False
            for name in outcome.values.keys() & found.keys():
                outcome.values[name][row] = float(found[name])
        return True

    def mismatches(self, rows: Rows, fresh: Rows, slack: float = 0.0) -> Iterator[tuple[str, int]]:
        """The name and row of each stored number beyond both the model's tolerance and this relative slack."""
        for name, found in fresh.items():
            stored = rows[name].astype(float)
            for row in np.flatnonzero(
                ~np.isclose(stored, found, rtol=slack, atol=0, equal_nan=True)
            ).tolist():
                value = float(found[row])
                allowed = self.computation.problem.model.tolerance(name, value)
                if not abs(float(stored[row]) - value) <= allowed < math.inf:
                    yield name, row


def replays(
    attrs: Mapping[str, Any],
    labels: Mapping[str, np.ndarray],
    stored: Mapping[str, Any],
    location: str | None,
) -> tuple[dict[str, Replay], dict[str, str]]:
    """The methods of a cube that can be run here, unchanged, and for each other one the reason.

    `labels` holds the given parameters, and `stored` the variables by method. Without the cube's `location`, nothing
    but registered models is run, and no file that the cube names is opened.
    """
    identities = json.loads(attrs.get("fingerprint", "{}"))
    found, reasons, problems = {}, {}, dict[str, Problem]()
    for name, variables in stored.items():
        identity = identities.get(name, {})
        reference = origin(attrs, identity)
        try:
            if reference.startswith(user_code.LIVE) and location is not None:
                identity = identity | _transcript_identity(reference, attrs, location)
            if reference not in problems:
                check_trusted(reference, identity, labels, location)
                problems[reference] = stored_problem(reference, identity, labels, location)
            computation = stored_computation(problems[reference], name, identity, variables)
            if identity and (changed := differences(identity, identity_of(computation))):
                raise InputError(f"the model has changed ({changed[0]}).")
            found[name] = Replay(computation)
        except InputError as error:
            reasons[name] = str(error)
    return found, reasons


def _transcript_identity(reference: str, attrs: Mapping[str, Any], location: str) -> dict[str, str]:
    """A model from Python is recomputed by the user's own copy of the file that the cube keeps of it."""
    kept = json.loads(attrs.get("sources", "{}"))
    with contextlib.suppress(InputError, SyntaxError, ValueError):
        sources = user_code.read(reference, locator_of(location))
        if all(essence(text) == essence(kept.get(name, "")) for name, text in sources.texts().items()):
            return {"code": sources.digest}
    raise InputError(
        "the model was a Python object. Take its file out of `lampost pack --with-source`, and put it in this folder."
    )


def origin(attrs: Mapping[str, Any], identity: Mapping[str, str]) -> str:
    """The model that a stored method comes from: a bundled one, even if a subclass inherited the method."""
    is_inherited = "code" not in identity and identity.get("model") in BUNDLED
    return identity["model"] if is_inherited else str(attrs.get("model", ""))


def stored_problem(
    reference: str, identity: Mapping[str, str], labels: Mapping[str, np.ndarray], location: str | None
) -> Problem:
    """The problem that made a stored method. It loads the model, so `check_trusted` comes first."""
    locate = locator_of(location or "")
    derive = {
        key.removeprefix("derive."): text for key, text in identity.items() if key.startswith("derive.")
    }
    loaded = own_command(location) if is_command(reference) else load_model(reference, locate)
    return Problem(loaded, labels, derive, locate)


def stored_computation(
    problem: Problem, name: str, identity: Mapping[str, str], variables: Collection[str]
) -> Computation:
    """A stored method with its recorded seed and samples. Raises `InputError` if those are lacking."""
    method, sampling = problem.method(name), stored_sampling(identity)
    if (method.is_sampled and sampling is None) or (problem.experiment.is_random and "seed" not in identity):
        raise InputError("its seed is not recorded.")
    chosen = [each for each in variables_of(problem.model, method) if each.name in variables]
    return Computation(problem, method, chosen, sampling, int(identity.get("seed", 0)))


def check_trusted(
    reference: str, identity: Mapping[str, str], labels: Mapping[str, np.ndarray], location: str | None
) -> None:
    """Raises `InputError` if recomputing would run code, or open a file, on the cube's word alone."""
    if not reference:
        raise InputError("the cube was not computed by a model.")
    if place_of(reference) is None:
        if location is None:
            raise InputError("a report never runs your model, but `lampost verify` does.")
        if not is_command(reference):  # which is never taken from the cube
            user_code.read_unchanged(reference, locator_of(location), {identity.get("code", "")}, location)
    elif location is None:
        for parameter in load_model(reference, user_code.nowhere).model.parameters:
            words = np.ravel(labels.get(parameter.name, [])).tolist() if parameter.kind == "text" else []
            if any(re.search(r"[:./\\]", str(word)) for word in words if word not in PACKAGED):
                raise InputError(f"`{parameter.name}` names a file, which only `lampost verify` opens.")
