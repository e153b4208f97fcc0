"""The one description of a figure: a table, and layers that name its columns.

    Chart(table, "width", [Dots("loss", error="loss_se"), Line("fitted")], by="depth", ylabel="loss")

`figure.draw` puts a chart on Matplotlib's axes, and the viewer puts it on a page. Labels are prose, in which
`$...$` is a formula, so a user's text goes through `labels.plain` first.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import pandas as pd

Limits = tuple[float | None, float | None]
Spread = str | tuple[str, str]  # the column of half widths, or those of the lower and the upper end


class Element:
    """Something that a chart draws: a `Layer` or a `Guide`."""


@dataclass(frozen=True, eq=False)
class Layer(Element):
    """The column `y` of a table, once for each of the chart's groups. Rows that no axis can show are left out."""

    y: str
    table: pd.DataFrame | None = None  # default: the chart's
    _: KW_ONLY
    x: str = ""  # default: the chart's
    label: str = ""  # in the legend, after the groups
    colour: str = ""  # default: the group's, or black if the table lacks the columns that make groups
    error: Spread = ""  # bars on points, and a band around a line
    split: str | Sequence[str] = ()  # columns that part a group into several lines of one colour
    is_framed: bool = True  # whether the axes stretch to hold it


@dataclass(frozen=True, eq=False, kw_only=True)
class Dots(Layer):
    """Markers, which shrink as they grow many."""

    marker: str = ""  # one of "o s D ^ v < > P * x . _"; default: the group's
    size: float = 1.0
    is_hollow: bool = False
    is_joined: bool = False  # by a thin line, in the order of x
    x_error: Spread = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Line(Layer):
    """A curve, which breaks at each row that cannot be shown."""

    dashes: str = "-"  # or "--", ":", "-."
    width: float = 0.75  # of the style's
    marker: str = ""
    is_marked: bool = False  # at each of a few points. One that no segment shows is marked in any case
    is_sorted: bool = True  # by x; else the rows are joined in their own order


@dataclass(frozen=True, eq=False, kw_only=True)
class Band(Layer):
    """The area between the columns `y` and `to`, with rows in their own order."""

    to: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Words(Layer):
    """The prose of the column `text`, beside each point."""

    text: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Tiles(Layer):
    """A heat map of the chart's `shade`. The column `gap` says, by a key of `GAPS`, why a tile has no colour."""

    gap: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaps(Layer):
    """Marks where a value is missing. The column `gap` says why. With no `y`, they lie at the foot of the axes."""

    gap: str


@dataclass(frozen=True)
class Guide(Element):
    """A straight line across the axes: at `x`, at `y`, or with neither, where the two are equal."""

    x: float | None = None
    y: float | None = None
    label: str = ""  # in the legend
    text: str = ""  # beside the line
    colour: str = "k"
    dashes: str = "-"


@dataclass(frozen=True)
class GapLook:
    """How a missing value looks, as a mark and as a tile."""

    marker: str
    colour: str
    fill: str
    hatch: str = ""


FOOT_COLOUR = "#f1f3f5"
OFF_SCALE = "off the scale"
GAPS = {
    "pending": GapLook("o", "#7d8793", "#dfe3e8"),
    "failed": GapLook("x", "#c62828", "#f0a9a2", "x"),
    "a repeat is pending": GapLook(".", "#7d8793", "#dfe3e8"),
    "a repeat failed": GapLook("+", "#c62828", "#f0a9a2"),
    "diverged": GapLook("^", "#7b1fa2", "#e3c7ee", "|"),
    "invalid": GapLook("s", "#5a6470", "#ffffff", "/"),
    OFF_SCALE: GapLook("D", "#b8860b", "#f6dfa4", "."),
}


@dataclass(frozen=True, eq=False)
class Chart:
    """Rows are coloured in one of three ways: `by` some columns' values, by ready prose in `named`, or by `shade`.

    A scale is "auto", "linear", "log" or "symlog". A column of text is spread evenly along its axis.
    """

    table: pd.DataFrame  # what is saved beside the figure, and returned to whoever drew it
    x: str
    layers: Sequence[Element]
    _: KW_ONLY
    by: str | Sequence[str] = ()  # the legend reads "symbol = value", in rising order
    named: str = ""  # the column whose prose names each row's group, in the order of the rows
    names: Sequence[str] = ()  # prose for the groups 0, 1, 2, ..., where `named` holds their numbers
    shade: str = ""  # the column of numbers that a colour bar explains
    most: int = 40  # groups; beyond that they are picked evenly
    symbols: Mapping[str, str] = field(default_factory=dict)  # LaTeX without dollars, by column
    title: str = ""
    xlabel: str = ""  # each label defaults to its column's symbol or name
    ylabel: str = ""
    shade_label: str = ""
    legend_title: str = ""
    xscale: str = "auto"
    yscale: str = "auto"
    shade_scale: str = "auto"
    xlim: Limits = (None, None)
    ylim: Limits = (None, None)
    xticks: Sequence[str] = ()  # prose for the places 0, 1, 2, ..., where the column already holds places
    yticks: Sequence[str] = ()
    ceiling: float = math.inf  # values of y beyond it neither stretch the axis nor choose its scale
    is_graded: bool = False  # the groups are rising values of one number, so many of them get shades
    is_reversed: bool = False  # low values of `shade` are bright
