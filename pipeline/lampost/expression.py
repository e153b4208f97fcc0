"""Arithmetic that users write in `where`, `derive` and laws. It is parsed and walked, never run as code."""

import ast
import contextlib
import importlib
import itertools
import keyword
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from lampost.errors import InputError, unknown
from lampost.names import plain_name
from lampost.syntax import parse_python

_MAX_LENGTH = 2000

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


def _special(name: str) -> Callable[..., Any]:
    """One of SciPy's functions, imported when first called: most commands never need it."""
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "arccos": np.arccos,
    "arcsin": np.arcsin,
    "arctan": np.arctan,
    "atan": np.arctan,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "round": np.rint,
    "sigmoid": _special("expit"),
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": lambda x: np.logaddexp(0.0, x),
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
_EXTREMES: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}
_CONSTANTS = {"true": True, "false": False, "inf": np.inf}
_OPERATOR_WORDS = ("and", "or", "not", "in", "True", "False", "None")
_QUOTED = r"'[^']*'|\"[^\"]*\"|`[^`]+`"
# In a law, first(x) and last(x) are names: of x at either end of its run.
RUN_ENDS = ("first", "last")
_ROUNDING = 4 * np.finfo(float).eps

Values = Mapping[str, Any]
_Step = Callable[[Values], Any]


def parse(text: str) -> ast.expr:
    """The syntax tree of an expression. Raises `SyntaxError` if it is none.

    A name may be one of Python's reserved words, such as lambda, or any column's heading in backticks.
    """
    hidden: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        word = match[0]
        if word[0] == "`":
            word = plain_name(word[1:-1])
            word = f"`{word}`" if word in (*_OPERATOR_WORDS, *_CONSTANTS) else word
        elif not keyword.iskeyword(word) or word in _OPERATOR_WORDS:
            return word
        hidden[mask := f"name__{len(hidden)}"] = word
        return mask

    tree = parse_python(
        re.sub(rf"{_QUOTED}|\w+", hide, " ".join(text.splitlines())).strip(), mode="eval"
    ).body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = hidden.get(node.id, node.id)
    return tree


def name_of(node: ast.expr) -> str:
    """The key under which the values of a name, or of first(x) or last(x), are looked up."""
    return ast.unparse(node).strip("`")


def with_column_names(text: str, known: Collection[str]) -> str:
    """The text, with a heading such as val/loss in backticks wherever it can only mean that column."""

    def spell(match: re.Match[str]) -> str:
        pieces = re.split(r"([/.:@-])", match[0]) if match[0][0] not in "'\"`" else [match[0]]
        for first, last in itertools.combinations(range(0, len(pieces), 2), 2):
            heading = "".join(pieces[first : last + 1])
            if plain_name(heading) in known and not all(
                each in known for each in pieces[first : last + 1 : 2]
            ):
                return "".join([*pieces[:first], f"`{heading}`", *pieces[last + 1 :]])
        return match[0]

    return re.sub(rf"{_QUOTED}|\w+(?:[/.:@-]\w+)+", spell, text)


class UserExpression:
    """An expression over named arrays. `key` says where the user wrote it, for messages.

    An axis of numbers and words is held as text. In arithmetic its words are NaN; `words_as_nan` allows that even
    where no number is among the values at hand.
    """

    def __init__(self, text: str, key: str, words_as_nan: bool = False) -> None:
        self.text, self.key, self._words_as_nan = text, key, words_as_nan
        self.names: set[str] = set()
        if len(text) > _MAX_LENGTH:
            raise InputError(f"{key} is longer than {_MAX_LENGTH} characters. Shorten it.")
        bare = re.sub(_QUOTED, "", text)
        if re.search(r"(?<![\w.+-])0\d", bare) or (re.search(r"\d,\d{3}\b", bare) and ", " in bare):
            raise self._error("write numbers without leading zeros or commas, and put a space after a comma")
        try:
            tree = parse(text)
            self._evaluate = self._compile(tree)
            self.canonical = ast.unparse(tree)
        except InputError:
            raise
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise self._error("it is not an expression. Use == to compare and ** for powers") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return UserExpression, (self.text, self.key, self._words_as_nan)

    def with_labels(self, label: Callable[[str, str], str]) -> str:
        """The text, with each word that is compared with a name replaced by `label(name, word)`."""
        tree = parse(self.canonical)
        for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
            names = [
                side.id for side in (comparison.left, *comparison.comparators) if isinstance(side, ast.Name)
            ]
            for node in ast.walk(comparison) if len(names) == 1 else ():
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    node.value = label(names[0], node.value)
        return self.text if ast.unparse(tree) == self.canonical else ast.unparse(tree)

    def __call__(self, values: Values) -> np.ndarray:
        for name in self.names:
            if name not in values:
                raise unknown(f"name in {self.key}:", name, values)
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluate(values))

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self.key}: cannot use {self.text!r}: {problem}.")

    def _compile(self, node: ast.expr) -> _Step:
        match node:
            case ast.Constant(bool() | str() as value):
                return lambda _: value
            case ast.Constant(int() | float() as value):
                number = np.float64(value)
                return lambda _: number
            case ast.Name(name) if name in _CONSTANTS:
                return lambda _: _CONSTANTS[name]
            case ast.Name() | ast.Call(ast.Name("first" | "last"), [_], []):
                self.names.add(name := name_of(node))
                return lambda values: values[name]
            case ast.UnaryOp(ast.Not(), operand):
                return self._apply(np.logical_not, [operand], self._truth)
            case ast.BoolOp(operator, operands):
                join = np.logical_and if isinstance(operator, ast.And) else np.logical_or
                return self._apply(lambda *parts: reduce(join, parts), operands, self._truth)
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return self._apply(_OPERATORS[type(operator)], [operand], self._number)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._apply(_OPERATORS[type(operator)], [left, right], self._number)
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as operator], [ast.List(items) | ast.Tuple(items)]
            ):
                tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [item]) for item in items]
                found = ast.BoolOp(ast.Or(), [ast.Constant(False), *tests])
                return self._compile(found if isinstance(operator, ast.In) else ast.UnaryOp(ast.Not(), found))
            case ast.Compare(left, operators, rest) if all(type(each) in _OPERATORS for each in operators):
                return self._apply(lambda *sides: self._chain(operators, sides), [left, *rest], np.asarray)
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return self._apply(FUNCTIONS[name], [argument], self._number)
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _EXTREMES:
                return self._apply(lambda *parts: reduce(_EXTREMES[name], parts), arguments, self._number)
            case ast.BinOp(_, ast.BitXor(), _):
                raise self._error(f"{ast.unparse(node)!r} is not allowed. Write powers with **")
        raise self._error(
            f"{ast.unparse(node)!r} is not allowed. Expressions have + - * / // % **, comparisons, "
            f"and, or, not, min(a, b), max(a, b) and the functions {', '.join(FUNCTIONS)}"
        )

    def _apply(
        self, function: Callable[..., Any], operands: list[ast.expr], cast: Callable[..., Any]
    ) -> _Step:
        steps = [self._compile(operand) for operand in operands]
        return lambda values: function(*(cast(step(values)) for step in steps))

    def _number(self, value: Any) -> np.ndarray:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array.astype(np.float64, copy=False)  # integers would overflow silently
        labels, places = np.unique(array.astype(str), return_inverse=True)
        numbers = np.full(len(labels), np.nan)
        for position, label in enumerate(labels):
            with contextlib.suppress(ValueError):
                numbers[position] = float(label)
        if np.isnan(numbers).all() and not self._words_as_nan:
            raise self._error("it uses text as a number. Compare text only with == or != to a quoted word")
        return numbers[places].reshape(array.shape)

    def _truth(self, value: Any) -> np.ndarray:
        array = np.asarray(value)
        if array.dtype.kind != "b":
            raise self._error("and, or and not need comparisons on each side")
        return array

    def _chain(self, operators: list[ast.cmpop], sides: tuple[np.ndarray, ...]) -> np.ndarray:
        results = [self._compare(*triple) for triple in zip(operators, sides, sides[1:], strict=False)]
        return reduce(np.logical_and, results)

    def _compare(self, operator: ast.cmpop, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        compare = _OPERATORS[type(operator)]
        if isinstance(operator, ast.Eq | ast.NotEq) and all(
            side.dtype.kind in "UOT" for side in (left, right)
        ):
            return compare(left.astype(object), right.astype(object))
        left, right = self._number(left), self._number(right)
        # Sides that differ by rounding alone are equal, as labels are: 0.1 * 3 <= 0.3.
        tie = np.abs(left - right) < _ROUNDING * np.abs(right)
        return np.where(tie, compare(0, 0), compare(left, right))
