"""Reading a law's keys one by one, with a message for each that is wrong."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lampost.errors import InputError, unknown
from lampost.expression import UserExpression
from lampost.names import find_name
from lampost_analysis.laws.definitions import Definitions
from lampost_analysis.laws.formula.syntax import NAMED_NUMBERS, Formula

_OBJECTIVES = ("squares", "log_squares", "huber_log")
_SHARED = ("where", "by", "expect", "tolerance", "run", "noise", "define", "holdout", "bootstrap")
_KEYS = {
    "fit": "objective optimal predict constants start bounds shared minimise maximise over error repeats",
    "series": "size limit power precision predict error repeats",
    "collapse": "of curves rivals start",
}


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def kind_of(keys: Collection[str], prefix: str) -> str:
    """The kind of the law that has these keys. Raises `InputError` for a key that this kind lacks."""
    kinds = [kind for kind in _KEYS if kind in keys]
    place = f" in {prefix[:-1]}" if prefix else ""
    allowed = {*_SHARED, *(key for kind in kinds or _KEYS for key in (kind, *_KEYS[kind].split()))}
    for key in sorted(set(keys) - allowed, key=str):
        raise unknown(f"key of a {' or '.join(kinds) or 'law'}{place}:", key, allowed)
    if len(kinds) != 1:
        raise InputError(
            f"a law{place} needs exactly one of fit, series and collapse, such as fit='loss ~ A / N**alpha'."
        )
    return kinds[0]


class KeyReader:
    """Each method gives one key's value, checked. `prefix` goes before a key in messages."""

    def __init__(self, keys: Mapping[str, Any], known: Collection[str], prefix: str) -> None:
        self._keys, self._prefix = keys, prefix
        if not isinstance(given := keys.get("define", {}), Mapping):
            raise self._refuse("define", "a number or an expression for each name, such as {C: 6 * N * D}")
        texts = {str(name): self._text(f"define.{name}", value) for name, value in given.items()}
        self.definitions = Definitions(texts, known, prefix)

    def _refuse(self, key: str, wanted: str) -> InputError:
        return InputError(f"{self._prefix}{key} must be {wanted}, not {self._keys.get(key)!r}.")

    def _words(self, key: str) -> list[str]:
        value = self._keys.get(key, [])
        words = [word.strip() for word in value.split(",")] if isinstance(value, str) else value
        if (
            not _is_list(words)
            or not all(isinstance(word, str) for word in words)
            or len(set(words)) < len(words)
        ):
            raise self._refuse(key, "a name, or a list of different names")
        return list(words)

    def names(self, key: str) -> list[str]:
        return [
            find_name(name, self.definitions, f"name in {self._prefix}{key}:") for name in self._words(key)
        ]

    def _text(self, key: str, value: Any) -> str:
        if not (isinstance(value, str) or _is_number(value)):
            raise InputError(f"{self._prefix}{key} must be a number or an expression, not {value!r}.")
        return str(value)

    def _parse(self, key: str, value: Any, constants: Collection[str] = ()) -> UserExpression:
        return self.definitions.expression(self._text(key, value), self._prefix + key, constants)

    def target(self, key: str, text: Any = None) -> UserExpression:
        """What a law is about. Its names match in any letter case."""
        return self.definitions.target(self._text(key, text or self._keys[key]), self._prefix + key)

    def optional(self, key: str) -> UserExpression | None:
        return self._parse(key, self._keys[key]) if key in self._keys else None

    def goal(self) -> UserExpression | None:
        keys = [key for key in ("minimise", "maximise") if key in self._keys]
        if len(keys) != bool(self._words("over")):
            raise InputError(
                f"{self._prefix}over goes with one of minimise and maximise, as in minimise=loss over=lr."
            )
        return self.target(keys[0]) if keys else None

    def formulas(self, goal: UserExpression | None, over: list[str]) -> list[Formula]:
        texts = list(given) if _is_list(given := self._keys["fit"]) else [given]
        if not texts or not all(isinstance(text, str) for text in texts):
            raise self._refuse("fit", "a formula such as loss ~ A / N**alpha, or a list of them")
        formulas = [self._formula(text, bool(goal)) for text in texts]
        if len({formula.response.canonical for formula in formulas}) > 1:
            raise InputError(f"{self._prefix}fit: rivals must have the same left side. State a law for each.")
        for formula in formulas:
            left = self.definitions.sources(formula.response.names)
            right = [self.definitions.sources([name], ends=False) for name in formula.variables]
            reused = {*over, *goal.names} & set(formula.variables) if goal else set()
            if reused or (not goal and left <= set().union(*(each for each in right if each <= left))):
                raise InputError(
                    f"{formula.key}: {', '.join(sorted(reused or left))} is what {formula.text!r} should predict, "
                    "so it cannot stand on the right. Solve the formula for it, or use another variable."
                )
        return formulas

    def _formula(self, text: str, is_of_optima: bool) -> Formula:
        key, (left, _, right) = f"{self._prefix}fit", text.partition("~")
        if not (left.strip() and right.strip()) or "~" in right:
            raise InputError(
                f"{key}: cannot use {text!r}. Write the variable, a ~ and the formula: loss ~ E + A / N**alpha."
            )
        budget = self.optional("optimal")
        return Formula(
            f"{self.target('fit', left.strip()).text} ~ {self.definitions.spelled(right.strip())}",
            key,
            self.definitions,
            self._words("constants"),
            lambda tree: self.definitions.expanded(tree, budget.names if budget else (), is_of_optima),
        )

    def budget(self, variables: list[str]) -> tuple[UserExpression | None, list[str]]:
        """The budget, and the variables that share it. A budget that is one column is shared by all."""
        if not (budget := self.optional("optimal")):
            return None, []
        budget = self.definitions.in_terms_of(budget, variables)
        names = sorted(budget.names - set(NAMED_NUMBERS))
        names = variables if names == [budget.canonical] else names
        if len(names) < 2 or set(names) - set(variables):
            raise InputError(
                f"{budget.key} is a budget in two or more of the formula's variables ({', '.join(variables)}), "
                f"such as 6 * N * D, or a column that holds one, and not {budget.text!r}."
            )
        return budget, names

    def bound(self, formulas: list[Formula]) -> None:
        given = self._keys.get("bounds", {})
        constants = [name for each in formulas for name in each.constants]
        refusal = self._refuse(
            "bounds", "a rising pair for each constant, with null for no bound: {R: [0, null]}"
        )
        if not isinstance(given, Mapping):
            raise refusal
        for name, ends in given.items():
            if name not in constants:
                raise unknown(f"constant in {self._prefix}bounds:", name, constants)
            if (
                not _is_list(ends)
                or [end is None or isinstance(end, numbers.Real) for end in ends] != [True] * 2
            ):
                raise refusal
            low, high = (
                side * math.inf if end is None else end for end, side in zip(ends, (-1, 1), strict=True)
            )
            if not low < high:
                raise refusal
            for formula in (each for each in formulas if name in each.constants):
                formula.bounds[name] = (float(low), float(high))

    def shared(self, formulas: list[Formula]) -> list[str]:
        if (names := self._words("shared")) and (len(formulas) > 1 or not self._words("by")):
            raise InputError(
                f"{self._prefix}shared takes one formula, and `by` to name the groups that share."
            )
        for name in (name for name in names if name not in formulas[0].constants):
            raise unknown(f"constant in {self._prefix}shared:", name, formulas[0].constants)
        return names

    def sizes(self, kind: str) -> list[str]:
        key = "size" if kind == "series" else "of"
        names = self.names(key)
        if kind == "series" and not names and "width" in self.definitions:
            return ["width"]
        if not names or (kind == "series" and len(names) > 1):
            raise self._refuse(
                key, "the name of the size that grows" if kind == "series" else "one name or more"
            )
        return names

    def rivals(self, count: int) -> list[list[float]]:
        given = self._keys.get("rivals", [])
        if not _is_list(given) or not all(
            _is_list(each) and [*map(_is_number, each)] == [True] * count for each in given
        ):
            raise self._refuse(
                "rivals", f"lists of exponents, one for each name but the last, as in [{[1] * count}]"
            )
        return [[*map(float, each)] for each in given]

    def objective(self) -> str | None:
        if (objective := self._keys.get("objective")) not in (None, *_OBJECTIVES):
            raise unknown(f"{self._prefix}objective", objective, _OBJECTIVES)
        return objective

    def noise(self) -> bool | None:
        if not isinstance(self._keys.get("noise"), bool | None):
            raise self._refuse("noise", "true or false")
        return self._keys.get("noise")

    def amount(self, key: str, default: float = 0.0) -> float:
        if not _is_number(value := self._keys.get(key, default)) or value < 0:
            raise self._refuse(key, "a number that is not negative")
        return float(value)

    def bootstrap(self) -> int:
        count = self.amount("bootstrap", 1000)
        if count != int(count) or 0 < count < 20 or count > 100_000:
            raise self._refuse("bootstrap", "a count of resamples from 20 to 100000, or 0 for no intervals")
        return int(count)

    def numbers(self, key: str, given: Any, names: Collection[str]) -> dict[str, float]:
        if not isinstance(given, Mapping) or not all(map(_is_number, given.values())):
            raise self._refuse(key, f"a number for each name, such as {{{next(iter(names), 'N')}: 1e9}}")
        for name in set(given) - set(names):
            raise unknown(f"name in {self._prefix}{key}:", name, names)
        return {name: float(value) for name, value in given.items()}

    def predict(self, variables: list[str]) -> list[dict[str, float]]:
        """One point, a list of points, or a list of values for each variable."""
        given = self._keys.get("predict", [])
        if isinstance(given, Mapping):
            lengths = {len(value) for value in given.values() if _is_list(value)} or {1}
            if len(lengths) > 1:
                raise self._refuse("predict", "lists of one length")
            given = [
                {name: value[at] if _is_list(value) else value for name, value in given.items()}
                for at in range(lengths.pop())
            ]
        points = [
            self.numbers("predict", self.definitions.completed(point, variables), variables)
            for point in (given if _is_list(given) else [given])
        ]
        if any(len(point) < len(variables) for point in points):
            raise self._refuse("predict", f"a value for each of {', '.join(variables)}")
        return points

    def expect(self, kind: str, names: list[str], formulas: list[Formula]) -> dict[str, UserExpression]:
        """A bare value is for the one constant that it can mean; a list is for a collapse's exponents."""
        given = self._keys.get("expect", {})
        if not isinstance(given, Mapping):
            values = list(given) if _is_list(given) else [given]
            meant = ["limit"] if kind == "series" else names[: max(len(values), len(names) - 1)]
            if formulas:
                meant = [formulas[0].constants[at] for at in formulas[0].nonlinear or formulas[0].linear]
            if len(values) != len(meant):
                meant = meant or ["constant"]
                raise self._refuse(
                    "expect", f"a value for some of {', '.join(names)}, as in {{{meant[-1]}: 1}}"
                )
            given = dict(zip(meant, values, strict=True))
        for name in set(given) - set(names):
            raise unknown(f"constant in {self._prefix}expect:", name, names)
        known = [name for formula in formulas for name in formula.constants]
        return {name: self._parse(f"expect.{name}", value, known) for name, value in given.items()}
