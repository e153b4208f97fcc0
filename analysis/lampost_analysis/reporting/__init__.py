"""The report framework. Sections import what they need from here."""

from lampost_analysis.labels import describe, label, number, plain, symbol
from lampost_analysis.reporting.parts import (
    Check,
    Figure,
    Needs,
    Part,
    Section,
    Table,
    cached,
    require,
    section,
)
from lampost_analysis.reporting.plotting import drawable, figure, scale, series, shades
from lampost_analysis.tidy import axes, cells, curves, spread

__all__ = [
    "Check",
    "Figure",
    "Needs",
    "Part",
    "Section",
    "Table",
    "axes",
    "cached",
    "cells",
    "curves",
    "describe",
    "drawable",
    "figure",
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
