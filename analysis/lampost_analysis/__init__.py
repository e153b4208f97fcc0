"""Queries, fits, figures and reports from lampost's cubes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lampost_analysis import figures, fits
    from lampost_analysis.querying.query import query
    from lampost_analysis.reporting.build import Report, report
    from lampost_analysis.reporting.index import index
    from lampost_analysis.reporting.parts import Check
    from lampost_analysis.reporting.plotting import STYLE
    from lampost_analysis.tables import write_table

__all__ = [
    "STYLE",
    "Check",
    "Report",
    "figures",
    "fits",
    "index",
    "query",
    "report",
    "write_table",
]

# Imported on first use, so that a query does not pay for matplotlib.
_HOMES = {
    "STYLE": "reporting.plotting",
    "Check": "reporting.parts",
    "Report": "reporting.build",
    "index": "reporting.index",
    "query": "querying.query",
    "report": "reporting.build",
    "write_table": "tables",
}


def __getattr__(name: str) -> Any:
    if name in ("figures", "fits"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
