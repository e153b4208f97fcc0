"""Report sections: the names that their authors need, `generic` ones for any cube, and each bundled model's."""

from lampost_analysis.blocks import spread
from lampost_analysis.cube_view import Needs, axes, cells, finished, require
from lampost_analysis.memory import cached
from lampost_analysis.plotting.curves import curves
from lampost_analysis.plotting.labels import describe, label, number, plain, symbol
from lampost_analysis.plotting.style import drawable, figure, scale, series, shades
from lampost_analysis.sections.parts import Figure, Part, Result, Section, Table, section
from lampost_analysis.verdicts import Check

__all__ = [
    "Check",
    "Figure",
    "Needs",
    "Part",
    "Result",
    "Section",
    "Table",
    "axes",
    "cached",
    "cells",
    "curves",
    "describe",
    "drawable",
    "figure",
    "finished",
    "label",
    "number",
    "plain",
    "require",
    "scale",
    "section",
    "series",
    "shades",
    "spread",
    "symbol",
]
