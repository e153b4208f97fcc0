"""Which of a model's defaults may be stored. One that is computed can hold a key or a path, and a cube travels."""

import ast
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lampost.contract.function import argument_of
from lampost.contract.model import Model
from lampost.plugins.sources import is_users
from lampost.syntax import parse_python


def private_defaults(model: Model, texts: Callable[[], Mapping[str, str]]) -> dict[str, Any]:
    """The defaults, as labels, that are absolute paths, or are no plain literals in the model's source."""
    libraries = [each for each in type(model).__mro__ if not is_users(sys.modules.get(each.__module__))]
    inherited = [each for holder in libraries for each in vars(holder).get("parameters", ())]
    found, labellers = {}, {}
    for parameter in (each for each in model.parameters if each not in inherited):
        name, argument = parameter.name, argument_of(model, parameter.name)
        if parameter.default is not None:
            found[name], labellers[name] = parameter.check(parameter.default), parameter.check
        elif argument and argument.default_label not in (None, "null"):
            found[name], labellers[name] = argument.default_label, argument.label
    trees = [parse_python(text) for text in texts().values()] if found else []
    if not trees:  # as at Python's prompt, where a number is taken to be what it seems
        return {name: label for name, label in found.items() if isinstance(label, str)}
    for name, default in (each for tree in trees for each in _written_defaults(tree)):
        with contextlib.suppress(Exception):  # it is another function's argument of that name
            if (
                name in found
                and _is_plain(default)
                and labellers[name](eval(ast.unparse(default))) == found[name]
            ):
                del found[name]
    return found


def _written_defaults(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Of functions' arguments, of dataclasses' fields, and in `Parameter(name, default=...)`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.arguments):
            pairs = [
                *zip(node.args[::-1], node.defaults[::-1], strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            yield from ((each.arg, default) for each, default in pairs if default)
        elif isinstance(node, ast.ClassDef):
            for field in node.body:
                if isinstance(field, ast.AnnAssign) and field.value:
                    yield ast.unparse(field.target), _keywords(field.value).get("default", field.value)
        elif isinstance(node, ast.Call) and "default" in (keywords := _keywords(node)):
            with contextlib.suppress(ValueError, KeyError):
                yield (
                    str(ast.literal_eval(node.args[0] if node.args else keywords["name"])),
                    keywords["default"],
                )


def _keywords(node: ast.expr) -> dict[str | None, ast.expr]:
    return {each.arg: each.value for each in getattr(node, "keywords", ())}


def _is_plain(default: ast.expr) -> bool:
    """Arithmetic on literals, such as 1 / 3, tells no more than they do."""
    return not any(
        isinstance(node, ast.Name)
        or (isinstance(node, ast.Constant) and isinstance(node.value, str) and os.path.isabs(node.value))
        for node in ast.walk(default)
    )
