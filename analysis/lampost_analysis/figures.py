"""Every figure of the reports, as a function `name(cube, ax=None, **options)` that returns the data drawn."""

from importlib import import_module
from typing import Any

# Figure -> its module in `sections`, imported on first use.
_HOMES = {
    "slice_curves": "generic.slices",
    "heat_map": "generic.heat_maps",
    "method_difference": "generic.differences",
    "z_scores": "generic.agreement",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"lampost_analysis.sections.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
