"""A model together with the parameters chosen for it: which follow from which, and which cells are valid."""

import contextlib
import graphlib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lampost.contract.experiment import experiment_of
from lampost.contract.function import argument_of
from lampost.contract.model import Method, Rule
from lampost.contract.parameter import Parameter
from lampost.cube.grid import Grid
from lampost.engine.parameters import defaults_for, expression_for, parameters_of
from lampost.engine.points import GridPoints, OneCell
from lampost.errors import InputError, unknown
from lampost.expression import UserExpression
from lampost.plugins.loading import LoadedModel, blamed_on
from lampost.plugins.user_code import Locate

_SHORTEST_SECRET = 6
_WORTH_HIDING = re.compile(r"[^/].{7}")  # in the environment. The folders of a path are hidden later
_KINDS = {"f": "real", "i": "integer", "b": "boolean", "U": "text", "O": "text", "T": "text"}


@dataclass(frozen=True)
class _Derivation:
    expression: UserExpression
    inputs: tuple[str, ...]
    rounded: bool

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        values = self.expression(dict(zip(self.inputs, arrays, strict=True)))
        return np.rint(values) if self.rounded and values.dtype.kind == "f" else values


class Problem:
    """A model with the parameters chosen for it. Every caller of a model goes through one.

    `given` holds each given parameter's values, and `derive` the user's own rules. With `locate`, the model reads
    its files at once, and `files` holds their hashes.
    """

    def __init__(
        self,
        loaded: LoadedModel,
        given: Mapping[str, np.ndarray],
        derive: Mapping[str, UserExpression | str] | None = None,
        locate: Locate | None = None,
    ) -> None:
        self.loaded, self.model = loaded, loaded.model
        self.derive = {
            name: expression_for(self.model, rule, f"derive.{name}") if isinstance(rule, str) else rule
            for name, rule in (derive or {}).items()
        }
        self._labels, self.experiment = dict(given), experiment_of(self.model)
        # These reach the model as any parameter does, but are no labels of the grid.
        self.private = {
            name: np.asarray(loaded.private[name])
            for name in defaults_for(self.model, {*given, *self.derive})
            if name in loaded.private
        }
        self._given = {
            name: values.astype(float) if values.dtype.kind == "i" else values
            for name, values in {**self.private, **given}.items()
        }
        self.parameters = parameters_of(self.model)
        self.integers = {
            name for name, parameter in self.parameters.items() if parameter.kind == "integer"
        } | {
            name
            for name, values in given.items()
            if values.dtype.kind == "i" and argument_of(self.model, name)
        }
        self.whole = {name: self._whole_axis(name) for name in self.experiment.whole}
        self.cells_a_call = math.prod(map(len, self.whole.values()))
        self.chosen = [*given, *self.derive]
        rules = [self._user_rule(name, expression) for name, expression in self.derive.items()]
        with blamed_on(self.model, "rules"):
            rules += self.model.rules(self.named)
        self.rules = self._in_order(rules)
        # Labels whose true values the model derives. A formula must see those, and a user's own names stay theirs.
        self.realised = {
            name.removesuffix("_realised"): name
            for name in self.rules
            if name.endswith("_realised") and name not in self.derive
        }
        with blamed_on(self.model, "prepare"):
            self.files = (locate and self.model.prepare(self.named, locate)) or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.loaded, self._labels, self.derive)

    @property
    def named(self) -> dict[str, np.ndarray | None]:
        """What the model is told about the study: the values of its parameters, or None where derived."""
        named: dict[str, np.ndarray | None] = {**self._given, **dict.fromkeys(self.derive)}
        return {name: values for name, values in named.items() if name in self.parameters}

    def _whole_axis(self, name: str) -> np.ndarray:
        if name not in self._labels:
            raise InputError(
                f"{self.model.name} takes {name} as a whole axis, so the grid must list it: grid.{name}=[...]"
            )
        for other, expression in self.derive.items():
            if name in expression.names:
                raise InputError(f"derive.{other} cannot use {name}: one call covers all of its values.")
        axis = np.ravel(self._labels[name])
        return axis.astype(np.int64) if name in self.integers and axis.dtype.kind == "f" else axis

    def _user_rule(self, name: str, expression: UserExpression) -> Rule:
        inputs = tuple(sorted(expression.names))
        return Rule(name, inputs, _Derivation(expression, inputs, rounded=name in self.integers))

    def _in_order(self, rules: list[Rule]) -> dict[str, Rule]:
        by_name = {rule.name: rule for rule in rules}
        for rule in rules:
            for name in rule.inputs:
                if name not in by_name and name not in self._given:
                    raise unknown(f"name in derive.{rule.name}:", name, [*self._given, *by_name])
        try:
            list(graphlib.TopologicalSorter({rule.name: rule.inputs for rule in rules}).static_order())
        except graphlib.CycleError as error:
            raise InputError(
                f"derive goes in a circle: {' -> '.join(error.args[1])}. Give one of them in grid."
            ) from None
        return {name: self._described(rule) for name, rule in by_name.items()}

    def _described(self, rule: Rule) -> Rule:
        parameter = self.parameters.get(rule.name) or Parameter(rule.name)
        return replace(
            rule,
            description=rule.description or parameter.description,
            symbol=rule.symbol or parameter.symbol,
        )

    def method(self, name: str) -> Method:
        for method in self.model.methods:
            if method.name == name:
                return method
        raise unknown("method", name, (method.name for method in self.model.methods))

    def sources(self, name: str) -> set[str]:
        """The given parameters that a parameter depends on."""
        if name not in self.rules:
            return {name}
        return {source for each in self.rules[name].inputs for source in self.sources(each)}

    def attrs(self, name: str, values: np.ndarray) -> dict[str, Any]:
        """The attributes of a parameter's coordinate, which holds such values."""
        declared = self.parameters.get(name)
        described = self.rules.get(name) or declared or Parameter(name)
        attrs: dict[str, Any] = {
            "long_name": described.description or name,
            "role": "derived" if name in self.rules else "given",
            "kind": declared.kind if declared and declared.choices else _KINDS[values.dtype.kind],
        }
        ends = {"low": declared.low, "high": declared.high} if declared else {}
        return (
            attrs
            | {key: float(end) for key, end in ends.items() if np.isfinite(end)}
            | ({"whole": 1} if name in self.whole else {})
            | ({"symbol": described.symbol} if described.symbol else {})
        )

    def coordinate(self, points: GridPoints, name: str) -> np.ndarray:
        """A parameter's values as they are stored. An integer that could not be derived is stored as -1."""
        values = points[name]
        if name not in self.integers or values.dtype.kind != "f":
            return values
        with contextlib.suppress(FloatingPointError), np.errstate(invalid="raise"):
            return values.astype(np.int64)
        return np.where(np.abs(values) < 2**63, values, -1).astype(np.int64)

    def coordinate_over(self, grid: Grid, name: str, block: Mapping[str, slice]) -> np.ndarray:
        """Its stored values over a block of some dimensions, at the first label of the others."""
        points = self.points(*grid.block([block.get(dim, slice(0, 1)) for dim in grid.dims]))
        return points.flat(self.coordinate(points, name)).reshape(
            [part.stop - part.start for part in block.values()]
        )

    def points(self, given: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> GridPoints:
        return GridPoints({**given, **self.private}, self.rules, shape)

    def cell(self, points: GridPoints, position: int) -> OneCell:
        return OneCell(points.cells(np.array([position])), 0, self.integers)

    def labels(self, points: GridPoints, position: int) -> dict[str, Any]:
        """What tells one call from another."""
        cell = self.cell(points, position)
        return {name: cell[name] for name in self.chosen if name not in self.whole}

    def describe(self, points: GridPoints, position: int) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.labels(points, position).items())

    def without_private(self, text: str) -> str:
        """An error may quote a private default or the environment. A short value might be part of any word."""
        secrets = {each: name for name, each in os.environ.items() if _WORTH_HIDING.match(each)}
        secrets |= {str(label): name for name, label in self.private.items()}
        for secret in sorted(filter(text.__contains__, secrets), key=len, reverse=True):
            text = text.replace(secret, f"<{secrets[secret]}>") if len(secret) >= _SHORTEST_SECRET else text
        return text

    def screen(self, points: GridPoints, index: np.ndarray, method: str) -> tuple[np.ndarray, dict[int, str]]:
        """The valid ones of these flat positions, and for each kind of fault one position with its reason."""
        reasons: dict[int, str] = {}
        for name in self.rules:
            parameter = self.parameters.get(name)
            if parameter is None or not parameter.is_numeric or points[name].dtype.kind != "f":
                continue
            if name not in self.derive and parameter.kind != "integer":
                continue  # a ratio that merely describes the point, such as P/N at depth 0, may be anything
            if parameter.allows_all(points[name]):
                continue
            if (bad := ~points.flat(parameter.allows(points[name]))[index]).any():
                reason = f"{name} comes out as {{{name}}}, but must be {parameter.domain}."
                reasons[int(index[bad][0])] = reason
                index = index[~bad]
        with blamed_on(self.model, "invalid"):
            faults = list(self.model.invalid(points.cells(index), method)) if len(index) else []
        invalid = np.zeros(len(index), dtype=bool)
        for mask, reason in faults:
            if np.any(mask) and (new := np.asarray(mask, dtype=bool) & ~invalid).any():
                reasons[int(index[new.argmax()])] = reason
                invalid |= new
        filled = {
            position: _fill(reason, self.cell(points, position)) for position, reason in reasons.items()
        }
        return index[~invalid] if invalid.any() else index, filled


def _fill(reason: str, cell: OneCell) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in cell:
            return match[0]
        found = cell[match[1]]
        return format(found, match[2] or (".6g" if isinstance(found, float) else ""))

    return re.sub(r"\{(\w+)(?::([^{}]*))?\}", value, reason)
