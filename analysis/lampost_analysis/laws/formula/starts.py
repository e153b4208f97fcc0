"""Starting values for the search."""

import ast

import numpy as np

from lampost_analysis.laws.formula.derivatives import Evaluator
from lampost_analysis.laws.formula.solver import FitProblem, solve_for
from lampost_analysis.laws.formula.syntax import WAVES, names_in

_UNBOUNDED = ("log", "log2", "log10", "sqrt", "abs")


class Starts:
    """Starting values that suit the formula and the units of the data. `draw()` gives `count` new sets.

    Each part of the formula is asked to come out at some size at a randomly chosen point: the argument of `exp` near
    1, a term near the one that it is added to. That size is handed down the tree until it reaches a constant.
    """

    def __init__(self, problem: FitProblem, count: int, rng: np.random.Generator) -> None:
        self._problem, self._count, self._rng = problem, count, rng
        self._names = problem.formula.constants
        self._trials = np.ones((count, len(self._names)))
        self._open: set[str] = set()

    def draw(self) -> np.ndarray:
        self._open = set(self._names)
        self._trials = np.ones_like(self._trials)
        with np.errstate(all="ignore"):
            self._aim(self._problem.formula.tree, self._rng.choice(self._problem.values, self._count))
        return self._trials

    def _sizes(self, low: float, high: float, negative: float = 0.0) -> np.ndarray:
        sizes = np.exp(self._rng.uniform(np.log(low), np.log(high), self._count))
        return self._mix(negative, -sizes, sizes)

    def _mix(self, share: float, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(self._rng.random(self._count) < share, first, second)

    def _free(self) -> np.ndarray:
        return self._mix(0.7, self._sizes(0.1, 10, 0.3), self._sizes(1e-6, 1e6, 0.3))

    def _within_bounds(self, name: str, values: np.ndarray) -> np.ndarray:
        if name not in self._problem.formula.bounds:
            return values
        low, high = self._problem.formula.bounds[name]
        inside = low + np.abs(values) if np.isfinite(low) else high - np.abs(values)
        if np.isfinite(high - low):
            inside = self._rng.uniform(low, high, self._count)
        return np.where((low <= values) & (values <= high), values, inside)

    def _is_open(self, node: ast.expr) -> bool:
        return bool(self._open.intersection(names_in(node)))

    def _value(self, node: ast.expr) -> np.ndarray:
        """The node's value in each trial, at a point of that trial's own."""
        rows = self._rng.integers(len(self._problem.values), size=(self._count, 1))
        variables = {name: column[rows] for name, column in self._problem.variables.items()}
        return Evaluator(self._problem.formula, variables, node)(self._trials)[:, 0]

    def _aim(self, node: ast.expr, size: np.ndarray) -> None:
        """Choose the node's open constants so that it comes out near `size`."""
        if not self._is_open(node):
            return
        match node:
            case ast.Name(name):
                size = self._mix(0.04, self._free(), size)
                is_usable = np.isfinite(size) & (size != 0)
                self._trials[:, self._names.index(name)] = self._within_bounds(
                    name, np.where(is_usable, size, self._free())
                )
                self._open.remove(name)
            case ast.UnaryOp(ast.USub(), operand):
                self._aim(operand, -size)
            case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
                self._balance([left, right], size, 1 if isinstance(operator, ast.Sub) else -1)
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                self._share(left, right, size, isinstance(operator, ast.Div))
            case ast.BinOp(base, ast.Pow(), exponent):
                self._raise(base, exponent, size)
            case ast.Call(ast.Name("min" | "max"), sides):
                self._balance(sides, size, 1)
            case ast.Compare(left, _, rest):
                self._balance([left, *rest], size, 1)
            case ast.Call(ast.Name(name), [argument]) if name in _UNBOUNDED:
                self._aim(
                    argument, self._mix(0.5, self._sizes(0.1, 100), size**2 if name == "sqrt" else size)
                )
            case ast.Call(ast.Name("exp"), [argument]) if argument in self._problem.parts:
                self._aim_gently(argument, self._mix(0.8, np.log(np.abs(size)), self._sizes(0.1, 40, 0.7)))
            case ast.Call(ast.Name(name), [argument]):
                most = 2 * len(self._problem.values) if name in WAVES else 40
                usual = self._sizes(0.1, most, 0.7 if name == "exp" else 0.3)
                self._aim(argument, self._mix(0.15 * (name == "exp"), np.log(np.abs(size)), usual))
            case _:
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self._aim(child, self._free())

    def _aim_gently(self, part: ast.expr, size: np.ndarray) -> None:
        """An exponential of a power overflows or vanishes for most starts, so let most vary little over the data."""
        self._aim(part, size)
        linear, evaluate = self._problem.parts[part]
        shape = evaluate(self._trials)
        shape = (shape - shape.mean(axis=1, keepdims=True)) / np.ptp(shape, axis=1, keepdims=True)
        goal = size[:, None] + self._sizes(0.01, 1, 0.5)[:, None] * shape
        gentle = solve_for(linear, evaluate, self._problem, self._trials, goal)[0]
        self._trials = np.where(self._rng.random((self._count, 1)) < 0.8, gentle, self._trials)

    def _rank(self, node: ast.expr) -> tuple[bool, bool]:
        """Parts that are settled come first, then those that hold data, and bare constants last."""
        return self._is_open(node), not set(names_in(node)) & set(self._problem.variables)

    def _balance(self, terms: list[ast.expr], size: np.ndarray, cancelling: int) -> None:
        """A term cancels the first somewhere in the data, as a peak's place does; or is of its size, or the sum's."""
        first, *others = sorted(terms, key=self._rank)
        was_open = self._is_open(first)
        self._aim(first, size * self._sizes(0.3, 3, 0.25))
        for term in others:
            alike = self._mix(0.5 if was_open else 0.1, size, self._value(first)) * self._sizes(
                0.02, 30, 0.25
            )
            share = 0.5 if self._rank(term)[1] and cancelling > 0 else 0.15
            between = self._value(first) + self._rng.normal(0, 0.05, self._count) * (
                self._value(first) - self._value(first)
            )
            self._aim(term, self._mix(share, cancelling * between, alike))

    def _share(self, left: ast.expr, right: ast.expr, size: np.ndarray, divides: bool) -> None:
        if self._rank(right) <= self._rank(left):
            self._aim(right, self._free())
            self._aim(left, size * self._value(right) ** (1 if divides else -1))
        else:
            self._aim(left, self._free())
            self._aim(right, (size / self._value(left)) ** (-1 if divides else 1))

    def _raise(self, base: ast.expr, exponent: ast.expr, size: np.ndarray) -> None:
        if self._rank(exponent)[1] or not self._rank(base)[1]:
            self._aim(exponent, self._mix(0.8, self._sizes(0.05, 3, 0.4), self._sizes(0.01, 20, 0.4)))
            root = np.abs(size) ** (1 / self._value(exponent))
            self._aim(base, self._mix(0.5, root, self._sizes(0.1, 10)) if names_in(exponent) else root)
        else:  # r**x is an exponential
            self._aim(exponent, self._sizes(0.1, 30, 0.5))
            self._aim(base, np.exp(self._sizes(0.1, 30, 0.5) / self._value(exponent)))
