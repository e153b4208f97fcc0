"""A plain function as a model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from lampost.errors import InputError
from lampost.models.base import Cells, Method, Model, Output
from lampost.models.parameter import Parameter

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
        self.parameters = [
            _parameter(argument) for argument in inspect.signature(function).parameters.values()
        ]
        names = [outputs] if isinstance(outputs, str) else outputs or [self.name]
        self.outputs = [Output(name) for name in names]
        self.methods = [Method("exact", vectorised=vectorised)]
        self._seconds = seconds

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def exact(self, cells: Mapping[str, Any]) -> Mapping[str, Any]:
        result = self.function(**{parameter.name: cells[parameter.name] for parameter in self.parameters})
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


def _parameter(argument: inspect.Parameter) -> Parameter:
    if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
        raise InputError(f"a model function needs named arguments, but it has {argument}.")
    default = None if argument.default is argument.empty else argument.default
    annotation = argument.annotation
    if annotation is argument.empty and isinstance(default, str | bool):
        annotation = type(default)
    kind = _KINDS.get(getattr(annotation, "__name__", str(annotation)), "real")
    return Parameter(argument.name, kind=kind, default=default)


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
