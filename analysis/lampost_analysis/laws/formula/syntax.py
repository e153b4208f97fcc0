"""A formula with unknown constants: `response ~ expression`. It is parsed and walked, never run as code."""

import ast
import copy
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import TypeGuard

from lampost.errors import InputError
from lampost.expression import RUN_ENDS, UserExpression, name_of, parse

NAMED_NUMBERS = {"pi": 3.141592653589793}
GROUP = "group__"
WAVES = ("sin", "cos", "tan")
_OWN_NAMES = {"true", "false", "inf"}  # of every expression
# width0, loss_inf and N_c are constants named after a variable, and no slips.
_SUBSCRIPT = re.compile(r"_?\d|_[A-Za-z]|_?(inf|min|max|crit|star|opt|ref)")


def _is_run_end(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in RUN_ENDS


@lru_cache(4096)
def names_in(node: ast.AST) -> list[str]:
    """The names in a tree, from left to right, without those of functions."""
    if isinstance(node, ast.Name):
        return [] if node.id in _OWN_NAMES else [name_of(node)]
    if _is_run_end(node):
        return [name_of(node)]
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return list(dict.fromkeys(name for child in children for name in names_in(child)))


def _count(node: ast.AST, name: str) -> int:
    return sum(isinstance(each, ast.Name) and each.id == name for each in ast.walk(node))


def substituted(tree: ast.expr, parts: Mapping[str, ast.expr]) -> ast.expr:
    """A copy of the tree, with each of these names replaced by its own tree."""

    class Replace(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return copy.deepcopy(parts.get(node.id, node))

        def visit_Call(self, node: ast.Call) -> ast.expr:
            return node if _is_run_end(node) else ast.Call(node.func, [*map(self.visit, node.args)], [])

    return Replace().visit(copy.deepcopy(tree))


class Formula:
    """Each name on the right that is not among `known`, or is `declared`, is a constant.

    `expand` may rewrite the right side's tree. `linear` and `nonlinear` hold positions in `constants`: the formula
    is affine in the first set, jointly.
    """

    def __init__(
        self,
        text: str,
        key: str,
        known: Collection[str],
        declared: Collection[str] = (),
        expand: Callable[[ast.expr], ast.expr] = lambda tree: tree,
    ) -> None:
        self.key, self.text = key, text
        self.response, right = (UserExpression(side.strip(), key) for side in text.split("~"))
        self.tree = expand(parse(right.text))
        names = names_in(self.tree)
        self.variables = [name for name in names if name in known and name not in declared]
        self.constants = [
            name
            for name in names
            if name not in self.variables and (name not in NAMED_NUMBERS or name in declared)
        ]
        for name in self.constants:
            if name not in declared:
                self._refuse_near_miss(name, known)
        self._refuse_nothing_to_fit(known)
        self.bounds: dict[str, tuple[float, float]] = {}
        self._sort_constants()

    def _sort_constants(self) -> None:
        self.linear = self._linear_in(self.tree, self.constants)
        self.nonlinear = [at for at in range(len(self.constants)) if at not in self.linear]
        self.parts = list(self._parts_of(self.tree, self.linear))

    def _linear_in(self, node: ast.expr, candidates: Collection[str]) -> list[int]:
        linear: set[str] = set()
        for name in candidates:
            if _degree(node, linear | {name}) == 1:
                linear.add(name)
        return [at for at, name in enumerate(self.constants) if name in linear]

    def _parts_of(self, node: ast.expr, taken: list[int]) -> Iterator[tuple[ast.expr, list[int]]]:
        """Inner parts with linear constants of their own beside a nonlinear one, as in exp(a * N**b + c)."""
        for child in (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)):
            inside = [name for name in names_in(child) if name in self.constants]
            own = [
                name
                for name in inside
                if self.constants.index(name) not in taken and _count(child, name) == _count(self.tree, name)
            ]
            linear = self._linear_in(child, own)
            is_part = 0 < len(linear) < len(inside) and len(names_in(child)) > len(inside)
            is_part &= isinstance(node, ast.Call) or isinstance(getattr(node, "op", None), ast.Pow)
            yield from self._parts_of(child, taken + linear * is_part)
            if is_part:
                yield child, linear

    def for_groups(self, count: int, shared: Collection[str]) -> tuple["Formula", list[list[int]]]:
        """One formula for all groups, which the variable `GROUP` numbers; and where each group's constants are."""
        joint = copy.copy(self)
        names = [
            [each if each in shared else f"{each}__{at}" for each in self.constants] for at in range(count)
        ]
        sums = {
            name: parse(" + ".join(f"{own[place]} * ({GROUP} == {at})" for at, own in enumerate(names)))
            for place, name in enumerate(self.constants)
            if name not in shared
        }
        joint.tree, joint.variables = substituted(self.tree, sums), [*self.variables, GROUP]
        joint.constants = list(dict.fromkeys(name for own in names for name in own))
        joint.bounds = {
            mine: self.bounds[name]
            for own in names
            for name, mine in zip(self.constants, own, strict=True)
            if name in self.bounds
        }
        joint._sort_constants()
        return joint, [[joint.constants.index(name) for name in own] for own in names]

    @property
    def has_waves(self) -> bool:
        """Whether a constant may be a phase."""
        return any(isinstance(node, ast.Name) and node.id in WAVES for node in ast.walk(self.tree))

    @property
    def _powers(self) -> list[tuple[set[str], list[str]]]:
        """For each power, the variables in its base and the names in its exponent."""
        return [
            ({*names_in(node.left)} & {*self.variables}, names_in(node.right))
            for node in ast.walk(self.tree)
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)
        ]

    @property
    def bases(self) -> set[str]:
        """The variables that are raised to a power which is to be fitted."""
        return {name for base, power in self._powers if {*power} & {*self.constants} for name in base}

    @property
    def given_powers(self) -> list[str]:
        """The variables that stand alone as the exponent of another, where one expects a constant."""
        return [
            name for name in self.variables if any(base and power == [name] for base, power in self._powers)
        ]

    def _refuse_nothing_to_fit(self, known: Collection[str]) -> None:
        if not any(name in known for name in self.response.names):
            raise InputError(f"{self.key}: the left of {self.text!r} must name a variable.")
        if not self.variables and len(self.constants) > 1:
            raise InputError(
                f"{self.key}: none of {', '.join(self.constants)} is a variable, so {self.text!r} depends on "
                f"nothing. The variables are: {', '.join(sorted(known))}."
            )

    def _refuse_near_miss(self, name: str, known: Collection[str]) -> None:
        for variable in sorted(known, key=lambda variable: _distance(name.lower(), variable.lower())):
            if self._is_slip(name, variable):
                raise InputError(
                    f"{self.key}: {name!r} is no variable. Did you mean {variable!r}? If it is a constant to "
                    f"fit, rename it or add constants: [{name}]."
                )

    def _is_slip(self, name: str, variable: str) -> bool:
        distance = _distance(name.lower(), variable.lower())
        longest = max(len(name), len(variable))
        if longest > 3:
            if name.startswith(variable) and _SUBSCRIPT.fullmatch(name[len(variable) :]):
                return variable not in {*self.variables, *self.response.names} and self._is_stranded(name)
            return distance <= (1 if longest < 7 else 2)
        # Short names all resemble each other, and d is a fair name for the exponent of D.
        is_close = distance == 0 or (distance == 1 and len(name) != len(variable))
        is_close |= sorted(name) == sorted(variable) or (distance == 1 and longest == 3)
        return (
            is_close and variable not in {*self.variables, *self.response.names} and self._is_stranded(name)
        )

    def _is_stranded(self, name: str) -> bool:
        """Whether the name stands where only a variable makes sense: in an operation on constants alone."""
        return any(
            name in (inside := names_in(node)) and not set(inside) & set(self.variables)
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Call) or (isinstance(node, ast.BinOp) and len(names_in(node)) > 1)
        )


def _distance(first: str, second: str) -> int:
    """The fewest insertions, deletions, changes and swaps of neighbours that turn one word into the other."""
    rows = [list(range(len(second) + 1))]
    for i, a in enumerate(first, 1):
        row = [i]
        for j, b in enumerate(second, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (a != b))
            if i > 1 and j > 1 and (a, b) == (second[j - 2], first[i - 2]):
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]


def _degree(node: ast.AST, names: set[str]) -> int:
    """0 if the tree is free of these names, 1 if it is affine in them, and more otherwise."""
    match node:
        case ast.Name(name):
            return int(name in names)
        case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
            return _degree(operand, names)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return max(_degree(left, names), _degree(right, names))
        case ast.BinOp(left, ast.Mult(), right):
            return _degree(left, names) + _degree(right, names)
        case ast.BinOp(left, ast.Div(), right):
            return _degree(left, names) + 2 * _degree(right, names)
    return 2 * bool(names & set(names_in(node)))
