"""Distributed parameter sweeps of solvable neural-network models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lampost.cube.reading import open_cube
    from lampost.errors import DamagedCube, InputError, LampostError, NotConverged, SweepError
    from lampost.execution.sweep import sweep
    from lampost.models.base import Method, Model, Output, Rule
    from lampost.models.function import model
    from lampost.models.parameter import Parameter
    from lampost.models.registry import bundled_model
    from lampost.study.evaluate import evaluate
    from lampost.theory.posterior import posterior

__version__ = "0.1.0"

__all__ = [
    "DamagedCube",
    "InputError",
    "LampostError",
    "Method",
    "Model",
    "NotConverged",
    "Output",
    "Parameter",
    "Rule",
    "SweepError",
    "bundled_model",
    "evaluate",
    "model",
    "open_cube",
    "posterior",
    "sweep",
]

# Imported on first use, so that `lampost --help` and the workers load only what they need.
_HOMES = {
    "DamagedCube": "errors",
    "InputError": "errors",
    "LampostError": "errors",
    "Method": "models.base",
    "Model": "models.base",
    "NotConverged": "errors",
    "Output": "models.base",
    "Parameter": "models.parameter",
    "Rule": "models.base",
    "SweepError": "errors",
    "bundled_model": "models.registry",
    "evaluate": "study.evaluate",
    "model": "models.function",
    "open_cube": "cube.reading",
    "posterior": "theory.posterior",
    "sweep": "execution.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lampost' has no attribute {name!r}")
    return getattr(import_module(f"lampost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
