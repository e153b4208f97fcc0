"""The names that a law may use: the columns, those under `define`, and first(x) and last(x) of a run."""

import ast
import copy
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from lampost.errors import InputError, unknown
from lampost.expression import RUN_ENDS, UserExpression, parse, with_column_names
from lampost.names import find_name, fold, plain_name
from lampost_analysis.laws.formula.syntax import NAMED_NUMBERS, names_in, substituted

_RUN_END = re.compile(rf"({'|'.join(RUN_ENDS)})\((.*)\)")


def run_end(name: str) -> str:
    """The word first or last, if the name is first(x) or last(x)."""
    return match[1] if (match := _RUN_END.fullmatch(name)) else ""


class Definitions(Collection[str]):
    """A name is in here if it has a value at each point. One that is defined hides a column of that name.

    A definition that holds a constant to be fitted has no value, and serves only within a formula.
    """

    def __init__(self, texts: Mapping[str, str], columns: Collection[str], prefix: str) -> None:
        self._columns, self._key = set(columns) - set(texts), f"{prefix}define"
        self.stated = {
            name: UserExpression(with_column_names(text, {*columns, *texts}), f"{self._key}.{name}")
            for name, text in texts.items()
        }
        self._defined = dict(self.stated)
        # The words that the data hold, for each column that a formula compares with one.
        self.words: dict[str, set[str]] = {}
        for name in self.stated:
            if not name.isidentifier():
                raise InputError(f"{self._key}: {name!r} is no name. Use letters, digits and underscores.")
            self._refuse_circles(name, ())

    def _refuse_circles(self, name: str, path: tuple[str, ...]) -> None:
        if name in path:
            raise InputError(
                f"{self._key}: {name} is defined by itself. Give the new column a name of its own."
            )
        for each in meaning.names if (meaning := self.meaning(name)) else ():
            self._refuse_circles(each, (*path, name))

    def __contains__(self, name: object) -> bool:
        return self.sources([str(name)]) <= self._columns and name not in set(NAMED_NUMBERS) - self._columns

    def __iter__(self) -> Iterator[str]:
        return (name for name in [*sorted(self._columns), *self._defined] if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def meaning(self, name: str) -> UserExpression | None:
        """What a name stands for, or None for a column. For first(x) and last(x) it is x."""
        match = _RUN_END.fullmatch(name)
        return UserExpression(match[2], name) if match else self._defined.get(name)

    def sources(self, names: Iterable[str], ends: bool = True) -> set[str]:
        """The columns behind these names. Without `ends`, first(x) and last(x) count as columns."""
        found = set()
        for name in names:
            if (meaning := self.meaning(name)) and (ends or not run_end(name)):
                found |= self.sources(meaning.names, ends)
            elif name not in NAMED_NUMBERS or name in self._columns:
                found.add(name)
        return found

    def uses_ends(self, names: Iterable[str]) -> bool:
        return any(map(run_end, self.sources(names, ends=False)))

    def spelled(self, text: str) -> str:
        return with_column_names(text, self)

    def expression(self, text: str, key: str, constants: Collection[str] = ()) -> UserExpression:
        """Raises `InputError` if the text uses a name that has no value, and is none of the `constants`."""
        expression = UserExpression(self.spelled(text), key)
        for name in sorted(self.sources(expression.names - set(constants)) - self._columns):
            raise unknown(f"name in {key}:", name, self)
        return expression

    def target(self, text: str, key: str) -> UserExpression:
        """An expression whose names match in any letter case. A whole heading needs no backticks."""
        if re.fullmatch(r"[\w\s/.:@-]+", text) and not text.isidentifier() and self._is_heading(text):
            text = text if self.spelled(text) != text else f"`{text}`"
        written = UserExpression(self.spelled(text), key)
        strange = self.sources(name for name in written.names if name not in self._defined) - self._columns
        right = {name: ast.Name(find_name(name, self, f"name in {key}:")) for name in sorted(strange)}
        return self.expression(
            ast.unparse(substituted(parse(written.text), right)) if right else written.text, key
        )

    def _is_heading(self, text: str) -> bool:
        is_column = fold(plain_name(text)) in map(fold, self._columns)
        return is_column and not all(each in self for each in re.findall(r"\w+", text))

    def expanded(self, tree: ast.expr, budget: Collection[str], keeps_columns: bool) -> ast.expr:
        """A formula's right side, in variables that can be set independently.

        A definition is written out if it is a number, holds a constant, or overlaps another variable or the budget.
        A comparison with a word becomes a variable that is 1 or 0.
        """

        def is_written_out(name: str, names: list[str]) -> bool:
            own = self.sources([name], ends=False)
            others = self.sources((each for each in [*names, *budget] if each != name), ends=False)
            is_entangled = bool(own & others) or (name in budget and len(own) > 1 and len(budget) > 1)
            return name not in self or not own or (is_entangled and not keeps_columns)

        while written := {
            name: parse(self.stated[name].text)
            for name in names_in(tree)
            if name in self.stated and is_written_out(name, names_in(tree))
        }:
            tree = substituted(tree, written)
        return _WordsAsFlags(self).visit(copy.deepcopy(tree))

    def flag(self, comparison: ast.Compare) -> ast.Name:
        text = ast.unparse(comparison)
        name = plain_name(text.replace("==", "is").replace("!=", "is not"))
        self._defined[name] = self.expression(text, self._key.replace("define", "fit"))
        return ast.Name(name)

    @property
    def flags(self) -> dict[str, UserExpression]:
        """The comparisons with words in the formulas."""
        return {name: each for name, each in self._defined.items() if name not in self.stated}

    def in_terms_of(self, expression: UserExpression, kept: Collection[str]) -> UserExpression:
        """The expression with each defined name written out, but for the `kept` ones."""
        while written := {
            name: parse(self.stated[name].text) for name in expression.names & {*self.stated} - {*kept}
        }:
            expression = UserExpression(
                ast.unparse(substituted(parse(expression.text), written)), expression.key
            )
        return expression

    def completed(self, point: Any, variables: Collection[str]) -> Any:
        """A point, with those `variables` worked out whose sources it gives in their place."""
        if not isinstance(point, Mapping):
            return point
        for name in point.keys() & self.words:
            for word in sorted({*map(str, np.ravel(point[name]))} - self.words[name]):
                raise unknown(f"value of {name} to predict at:", word, self.words[name])
        found, used = dict(point), set[str]()
        for name in (name for name in variables if name in self._defined and name not in point):
            if (meaning := self.in_terms_of(self._defined[name], point)).names <= {*point, *NAMED_NUMBERS}:
                found[name] = (meaning(NAMED_NUMBERS | dict(point)) + 0.0).tolist()
                used |= meaning.names
        return {name: value for name, value in found.items() if name in variables or name not in used}

    def refuse_unused_constants(self, constants: Collection[str]) -> None:
        """A name in a definition that is neither a column nor fitted is a slip."""
        for name, each in self.stated.items():
            for strange in sorted(self.sources([name]) - self._columns - set(constants)):
                raise unknown(f"name in {each.key}:", strange, self)


class _WordsAsFlags(ast.NodeTransformer):
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        has_words = any(isinstance(getattr(each, "value", None), str) for each in ast.walk(node))
        return self._definitions.flag(node) if has_words else node
