"""Finding a model, bundled or the user's, and telling one version of it from another."""

import copy
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from lampost.errors import InputError, unknown
from lampost.models import user_code
from lampost.models.base import Model
from lampost.models.function import FunctionModel
from lampost.models.sources import Sources, describe_error
from lampost.models.variables import check_declaration

BUNDLED = (
    "deep_linear",
    "deep_linear_teacher",
    "deep_linear_prior",
    "deep_linear_data",
    "kernel_ridge",
    "kernel_descent",
    "kernel_spectrum",
)
_DECLARATIONS = {"name", "methods", "outputs"}


@dataclass(frozen=True)
class LoadedModel:
    """A model instance. For a user's model `code` holds it, so that its source reaches a worker first."""

    reference: str
    code: user_code.UserCode

    @property
    def model(self) -> Model:
        return self.code.value

    def __reduce__(self) -> tuple[Any, ...]:
        if self.code.sources is not None and isinstance(self.model, FunctionModel):
            return _from_sources, (self.reference, self.code.sources)  # it has no state but its source
        return LoadedModel, (self.reference, self.code)

    def identity(self, method: str) -> dict[str, str]:
        """What must be unchanged for this method's stored cells to be believed."""
        identity = {"model": self.code.name, "revision": str(self.model.revision)}
        if self.reference not in BUNDLED and not _is_inherited_untouched(self.model, method):
            identity["code"] = self.code.digest
        return identity


def _is_inherited_untouched(model: Model, method: str) -> bool:
    """Whether a subclass of a bundled model only adds to it, so that edits to the subclass spare `method`."""
    classes = type(model).__mro__
    bundled = next(
        (each for each in classes if each.__module__.removeprefix("lampost.models.") in BUNDLED), None
    )
    if bundled is None or not hasattr(bundled, method):
        return False
    added = {name for each in classes if each not in bundled.__mro__ for name in vars(each)}
    overridden = {
        name for name in added if hasattr(bundled, name) and (name[:2] != "__" or name == "__init__")
    }
    return overridden <= _DECLARATIONS


def bundled_model(name: str) -> Any:
    """The class of a bundled model, to subclass: a method of your own then sits beside the exact one."""
    if name not in BUNDLED:
        raise unknown("model", name, BUNDLED)
    return getattr(import_module(f"lampost.models.{name}"), name.title().replace("_", ""))


def load_model(reference: Any, locate: user_code.Locate) -> LoadedModel:
    """A fresh instance from a bundled name, `my_file.py:name`, `my_module:name`, or a class, instance or function."""
    if isinstance(reference, str) and reference in BUNDLED:
        return LoadedModel(reference, user_code.UserCode(reference, bundled_model(reference)(), ""))
    if isinstance(reference, str):
        if ":" not in reference and not reference.endswith(".py"):
            raise InputError(f"{unknown('model', reference, BUNDLED)} Your own is named as my_file.py:name.")
        code = user_code.load(reference, locate)
    else:
        code = user_code.wrap(reference)
        reference = f"<python>:{code.name}"
    return _from_code(reference, code)


def _from_sources(reference: str, sources: Sources) -> LoadedModel:
    sources.load(on_worker=True)
    return _from_code(reference, user_code.pick(reference, sources))


def _from_code(reference: str, code: user_code.UserCode) -> LoadedModel:
    model = _instantiate(code.value, reference)
    model.name = code.name if not model.name or model.name in BUNDLED else model.name
    check_declaration(model)
    return LoadedModel(reference, replace(code, value=model))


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
