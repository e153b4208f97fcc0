"""A model that was defined in a notebook or a script, written out as a file that runs by itself."""

import ast
import contextlib
import inspect
import sys
import textwrap
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lampost.contract.function import FunctionModel
from lampost.errors import InputError
from lampost.plugins.live_digest import names_in
from lampost.plugins.sources import Sources, is_users
from lampost.syntax import parse_python

_MOST_NUMBERS = 10_000  # a larger array is kept as the statement that made it
_IMPORTS = (ast.Import, ast.ImportFrom)


def transcript(name: str, model: Any) -> dict[str, str]:
    """NAME.py, with the model and all that it refers to, and the user's modules that it imports."""
    definition = model.function if isinstance(model, FunctionModel) else type(model)
    home = sys.modules.get(getattr(definition, "__module__", ""))
    scope = getattr(inspect.unwrap(definition), "__globals__", vars(home) if home else {})
    if not is_users(home):
        return {}
    writer = _Transcriber(scope)
    # `lampost.model(...)` may have been applied later, and under another name.
    twins = (
        key for key, value in scope.items() if _function_of(value) is definition and value is not definition
    )
    known = next((key for key in twins if not key.startswith("_")), name)
    if not writer.define(known, definition if known == name else scope[known], scope):
        return {}
    statements = writer.statements + [f"{name} = {known}"] * (known != name)
    return writer.modules | {f"{name}.py": "\n\n".join(statements) + "\n"}


class _Transcriber:
    """Collects statements, each after those that it needs."""

    def __init__(self, scope: Mapping[str, Any]) -> None:
        self.statements: list[str] = []
        self.modules: dict[str, str] = {}
        self._scope, self._seen = scope, set[str]()
        self._history: list[tuple[str, ast.stmt]] = []
        cells = list(scope.get("_ih", ()))  # IPython's inputs, oldest first
        with contextlib.suppress(OSError, TypeError, KeyError):
            cells = cells or [inspect.getsource(sys.modules[scope["__name__"]])]
        for cell in cells:
            with contextlib.suppress(SyntaxError):
                self._history += [(cell, node) for node in parse_python(cell).body]

    def define(self, name: str, value: Any, scope: Mapping[str, Any]) -> bool:
        """False if nothing says how the value came about."""
        self._seen.add(name)
        function = _function_of(value)
        with contextlib.suppress(Exception):  # a proxy may answer anything for `__wrapped__`
            function = inspect.unwrap(function)
        if inspect.isfunction(function) and function.__globals__ is self._scope:
            with contextlib.suppress(ValueError):  # a variable that is not assigned yet
                scope = ChainMap(dict(inspect.getclosurevars(function).nonlocals), dict(self._scope))
        self._keep_module(value if inspect.ismodule(value) else inspect.getmodule(function))
        texts = self._as_number(name, value) or self._as_written(name, function)
        for text in texts:
            for used in names_in(compile(text, "<model>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
                if used in scope and used not in self._seen and not used.startswith("__"):
                    self.define(used, scope[used], scope)
            self.statements += [text] * (text not in self.statements)
        return bool(texts)

    def _as_number(self, name: str, value: Any) -> list[str]:
        """Numbers may have changed since they were assigned. Text is never kept by value, since it may be a key."""
        if type(value) is np.ndarray and value.size <= _MOST_NUMBERS and value.dtype.kind in "biuf":
            if np.isfinite(value).all():
                return ["import numpy", f"{name} = numpy.array({value.tolist()}, '{value.dtype}')"]
        elif type(value) in (bool, int, float) and abs(value) < np.inf:
            return [f"{name} = {value!r}"]
        return []

    def _as_written(self, name: str, value: Any) -> list[str]:
        is_here = getattr(value, "__module__", None) == self._scope.get("__name__")
        if is_here and getattr(value, "__name__", None) == name:
            with contextlib.suppress(OSError, TypeError, SyntaxError):  # a notebook's class has no file
                compile(text := textwrap.dedent(inspect.getsource(value)).rstrip(), "<model>", "exec")
                return [text]
        found: list[str] = []
        for cell, node in self._history:
            if name in _bound_by(node):
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                text = "\n".join(cell.splitlines()[first - 1 : node.end_lineno])
                text = text if hasattr(node, "body") else ast.unparse(node)
                # `import a.b` adds to `import a`, as `x[0] = 1` and `x = f(x)` build on the earlier x.
                builds_on = isinstance(node, ast.Import | ast.AugAssign) or name in _read_by(node)
                found = [*found, text] if builds_on else [text]
        return found

    def _keep_module(self, module: Any) -> None:
        if is_users(module) and vars(module) is not self._scope and hasattr(module, "__file__"):
            path = Path(module.__file__)
            root = path.parents[module.__name__.count(".") + (path.name == "__init__.py")]
            with contextlib.suppress(InputError):
                self.modules |= Sources(path, root, module.__name__).texts()


def _function_of(value: Any) -> Any:
    return value.function if type(value) is FunctionModel else value


def _bound_by(node: ast.stmt) -> set[str]:
    """The names that a statement binds, or whose items or attributes it sets."""
    if isinstance(node, _IMPORTS):
        return {each.asname or each.name.partition(".")[0] for each in node.names}
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    targets = (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
    names = (getattr(each, "value", each) for each in targets)
    return {each.id for each in names if isinstance(each, ast.Name)}


def _read_by(node: ast.stmt) -> set[str]:
    inner = () if isinstance(node, ast.FunctionDef | ast.ClassDef) else ast.walk(node)
    return {each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}
