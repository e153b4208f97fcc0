"""A plain function as a model."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, overload

from lampost.contract.model import Cells, Method, Model, Output, Rule
from lampost.contract.parameter import Parameter
from lampost.errors import InputError

_KINDS: dict[str, Any] = {"int": "integer", "str": "text", "bool": "boolean"}


class FunctionModel(Model):
    def __init__(
        self,
        function: Callable[..., Any],
        outputs: Sequence[str] | None,
        vectorised: bool,
        seconds: float | None,
    ) -> None:
        self.function = function
        name = getattr(function, "__name__", "")
        self.name = self.__name__ = name if name.isidentifier() else "value"
        self.__doc__ = function.__doc__
        arguments = _arguments(function)
        self.parameters = [_parameter(argument) for argument in arguments]
        # A default that no label can hold, such as None or infinity, is left to the function.
        self._optional = {
            argument.name
            for argument, parameter in zip(arguments, self.parameters, strict=True)
            if argument.default is not argument.empty and parameter.default is None
        }
        names = [outputs] if isinstance(outputs, str) else outputs or [self.name]
        self.outputs = [Output(name) for name in names]
        self.methods = [Method("exact", vectorised=vectorised)]
        self._seconds = None if seconds is None else float(Parameter("seconds", positive=True).check(seconds))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def rules(self, given: Mapping[str, Any]) -> Sequence[Rule]:
        return super().rules(dict.fromkeys(self._optional) | dict(given))

    def exact(self, cells: Mapping[str, Any]) -> Mapping[str, Any]:
        values = {each.name: cells[each.name] for each in self.parameters if each.name in cells}
        is_ufunc = hasattr(self.function, "nin")  # those take no keywords
        result = self.function(*values.values()) if is_ufunc else self.function(**values)
        names = [output.name for output in self.outputs]
        if isinstance(result, Mapping):
            return result
        if isinstance(result, tuple) and len(result) == len(names):
            return dict(zip(names, result, strict=True))
        if isinstance(result, tuple) or len(names) > 1:
            raise TypeError(f"{self.name} must return one value for each of outputs={names}")
        return {names[0]: result}

    def seconds(self, cells: Cells, method: str, samples: int) -> float | None:
        return self._seconds


def _arguments(function: Callable[..., Any]) -> list[inspect.Parameter]:
    for evaluated in (
        True,
        False,
    ):  # an annotation may name something that was imported only for type checkers
        with contextlib.suppress(Exception):
            return list(inspect.signature(function, eval_str=evaluated).parameters.values())
    raise InputError(
        f"the arguments of {function!r:.80} are unknown. Wrap it in a function with named arguments."
    )


def _parameter(argument: inspect.Parameter) -> Parameter:
    if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
        raise InputError(f"a model function needs named arguments, but it has {argument}.")
    annotation, default = argument.annotation, argument.default
    if annotation is argument.empty and isinstance(default, str | bool):
        annotation = type(default)
    options = [each for each in get_args(annotation) if each is not type(None)]
    if get_origin(annotation) in (Union, UnionType) and len(options) == 1:
        annotation = options[0]
    choices = get_args(annotation) if get_origin(annotation) is Literal else ()
    kind = _KINDS.get(
        getattr(type(choices[0]) if choices else annotation, "__name__", str(annotation)), "real"
    )
    parameter = Parameter(argument.name, kind=kind, choices=choices if kind == "text" else ())
    try:
        return replace(parameter, default=parameter.check(default))
    except InputError:
        return parameter


@overload
def model(function: Callable[..., Any], /) -> FunctionModel: ...
@overload
def model(
    *, outputs: Sequence[str] | None = None, vectorised: bool = False, seconds: float | None = None
) -> Callable[[Callable[..., Any]], FunctionModel]: ...
def model(
    function: Callable[..., Any] | None = None,
    /,
    *,
    outputs: Sequence[str] | None = None,
    vectorised: bool = False,
    seconds: float | None = None,
) -> Any:
    """Make a function a model. Its arguments are the parameters: real, unless annotated `int`, `str` or `bool`.

    It returns one number, named after the function, or a dict or tuple of the `outputs`. With `vectorised`
    it receives 1-D arrays (float64 for all numbers) and returns arrays. `seconds`, the rough cost of one
    point, sizes the chunks. The function can still be called as before.
    """
    if function is None:
        return lambda function: FunctionModel(function, outputs, vectorised, seconds)
    return FunctionModel(function, outputs, vectorised, seconds)
