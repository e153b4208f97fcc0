"""Loading a model, bundled or the user's, and telling one version of it from another."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

from lampost.contract.arguments import signature_of
from lampost.contract.function import FunctionModel
from lampost.contract.model import Model
from lampost.errors import InputError, LampostError, unknown
from lampost.plugins import user_code
from lampost.plugins.declaration import check_declaration
from lampost.plugins.defaults import private_defaults
from lampost.plugins.hosting import load_alone
from lampost.plugins.registry import BUNDLED, bundled_model, place_of, registered_models
from lampost.plugins.sources import Sources
from lampost.plugins.tracebacks import describe_error

_DEFAULT_PRECISION = 53
_DECLARATIONS = {"name", "methods", "outputs", "on_request", "sections"}


@dataclass(frozen=True)
class LoadedModel:
    """A model instance. For a user's model `code` holds it, so that its source reaches a worker first."""

    reference: str
    code: user_code.UserCode
    precision: int | None = None  # mpmath's, in bits: a global that the user's code depends on unseen

    @cached_property
    def private(self) -> dict[str, Any]:
        """The defaults that no cube may show. Workers get the values that the driver found."""
        return private_defaults(self.model, self.code.texts)

    @property
    def model(self) -> Model:
        return self.code.value

    @property
    def is_bundled(self) -> bool:
        return self.reference in BUNDLED

    def __reduce__(self) -> tuple[Any, ...]:
        # A function from a file has no state but its source.
        is_source = self.code.sources is not None and isinstance(self.model, FunctionModel)
        return _arrive, (
            self.reference,
            self.code.name,
            self.code.sources if is_source else self.code,
            self.precision,
            self.private,
        )

    def unstored_defaults(self) -> dict[str, Any]:
        """The private defaults, and a function's defaults that are paths, which no label holds."""
        arguments = signature_of(self.model.function) if isinstance(self.model, FunctionModel) else []
        paths = (each for each in arguments if isinstance(each.default, os.PathLike))
        return {each.name: os.fspath(each.default) for each in paths} | self.private

    def identity(self, method: str) -> dict[str, str]:
        """What must be unchanged for this method's stored cells to be believed."""
        revision = {"revision": str(self.model.revision)}
        if bundled := _bundled_source(self.model, method):
            return {"model": bundled} | revision
        identity = {"model": self.code.name} | revision | {"code": self.code.digest}
        return identity | (
            {} if self.precision == _DEFAULT_PRECISION else {"mpmath.mp.prec": str(self.precision)}
        )


def _arrive(
    reference: str,
    attribute: str,
    code: user_code.UserCode | Sources,
    precision: int | None,
    private: dict[str, Any],
) -> LoadedModel:
    if isinstance(code, Sources):
        code.load(on_worker=True)
        code = _from_code(reference, user_code.pick(f"{reference}:{attribute}", code)).code
    if precision is not None:
        set_mpmath_precision(precision)
    loaded = LoadedModel(reference, code, precision)
    vars(loaded)["private"] = private
    return loaded


def mpmath_precision() -> int:
    """mpmath's working precision in bits, without importing it."""
    return sys.modules["mpmath"].mp.prec if "mpmath" in sys.modules else _DEFAULT_PRECISION


def set_mpmath_precision(bits: int) -> None:
    """Sets that precision, and imports mpmath only if it must change."""
    if bits != mpmath_precision():
        import_module("mpmath").mp.prec = bits


def _bundled_source(model: Model, method: str) -> str | None:
    """The bundled model that `method` comes from, if a subclass only adds to it: its edits then spare the method."""
    classes = type(model).__mro__
    for bundled in classes:
        source = bundled.__module__.removeprefix("lampost.models.")
        if source in BUNDLED and hasattr(bundled, method):
            added = {name for each in classes if each not in bundled.__mro__ for name in vars(each)}
            overridden = {
                name for name in added if hasattr(bundled, name) and (name[:2] != "__" or name == "__init__")
            }
            return source if overridden <= _DECLARATIONS else None
    return None


@contextlib.contextmanager
def blamed_on(model: Model, step: str, kind: type[LampostError] = InputError) -> Iterator[None]:
    """Turn an exception from a model's own code into one line that names the place."""
    try:
        yield
    except LampostError:
        raise
    except Exception as error:
        raise kind(f"model {model.name}: {step} raised {describe_error(error)}") from error


def load_model(reference: Any, locate: user_code.Locate) -> LoadedModel:
    """A fresh instance from a model's name, `my_file.py:name`, `my_module:name`, or a class, instance or function."""
    if isinstance(reference, str) and reference in BUNDLED:
        return LoadedModel(reference, user_code.UserCode(reference, bundled_model(reference)(), ""))
    if isinstance(reference, str) and (":" in reference or reference.endswith(".py")):
        code = load_alone(reference, locate)
    elif isinstance(reference, str):
        if (place := place_of(reference)) is None:
            raise InputError(
                f"{unknown('model', reference, registered_models())} Your own is named as my_file.py:name."
            )
        code = user_code.load(place, user_code.nowhere)
    else:
        code = user_code.wrap(reference)
        reference = f"{user_code.LIVE}:{code.name}"
    return _from_code(reference, code)


def _from_code(reference: str, code: user_code.UserCode) -> LoadedModel:
    model = _instantiate(code.value, reference)
    model.name = code.name if not model.name or model.name in BUNDLED else model.name
    check_declaration(model)
    return LoadedModel(reference, replace(code, value=model), mpmath_precision())


def _instantiate(value: Any, reference: str) -> Model:
    if isinstance(value, Model):
        return copy.copy(value)
    if isinstance(value, type) and issubclass(value, Model):
        try:
            return value()
        except Exception as error:
            raise InputError(f"model {reference}: creating it failed: {describe_error(error)}") from error
    if callable(value) and not isinstance(value, type):
        return FunctionModel(value, outputs=None, vectorised=False, seconds=None)
    raise InputError(
        f"model must be a name, a function or a subclass of lampost.Model, but is {value!r:.80}."
    )
