"""Finding lines in a table of posteriors, wherever on the grid their points lie, and naming them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lampost_analysis.sections import number, spread
from lampost_analysis.sections.deep_linear.posteriors import layers_of_shape

SYMBOLS = {
    "depth": "L",
    "width": "N",
    "n_data": "P",
    "nu": r"\nu",
    "sigma2": r"\sigma^2",
    "alpha": r"\alpha",
    "lambda_prior": r"\lambda_\mathrm{prior}",
    "lambda_post": r"\lambda_\mathrm{post}",
    "depth_over_n_data": "L/P",
}


def numbered(table: pd.DataFrame, fixed: Sequence[str], along: str, least: int) -> pd.DataFrame:
    """The rows on lines of `least` points or more, in order, with the number of their line as `line`."""
    table = table.assign(line=table.groupby(list(fixed)).ngroup()).drop_duplicates(["line", along])
    return table[table.groupby("line")[along].transform("size") >= least].sort_values(["line", along])


def longest_lines(
    table: pd.DataFrame, fixed: Sequence[str], along: str, least: int, most: int
) -> list[pd.DataFrame]:
    """Up to `most` lines along which only `fixed` stay the same, spread over the longest of them."""
    table = numbered(table, fixed, along, least)
    lengths = table.groupby("line").size()
    longest = lengths.index[lengths >= 0.75 * lengths.max()]
    return [table[table["line"] == line] for line in scattered(list(longest), most)]


def scattered(items: list, most: int) -> list:
    """`most` items by golden-ratio steps: even steps through a grid could meet one value of an axis only."""
    if len(items) <= most:
        return items
    order = np.argsort(np.arange(most) * 0.6180339887 % 1)
    offsets = np.argsort(order) / most
    return [items[int((index + offsets[index]) * len(items) / most)] for index in range(most)]


def some_values(table: pd.DataFrame, name: str, most: int) -> pd.DataFrame:
    """The rows at up to `most` values of a parameter, ends included."""
    return table[table[name].isin(spread(sorted(table[name].unique()), most))]


def point(row: pd.Series, names: Sequence[str]) -> str:
    """Parameter values as prose, such as `$L = 3$, $\\nu = 2$`."""
    return ", ".join(filter(None, (_setting(row, name) for name in names)))


def _setting(row: pd.Series, name: str) -> str:
    if name != "shape":
        return f"${SYMBOLS[name.removesuffix('_label')]} = {number(row[name], 3)}$"
    if not row["shape"]:
        return ""
    return f"narrowest ${number(min(layers_of_shape(row['shape'], row['depth'])[0]), 3)}\\,N$"


def differing(lines: Sequence[pd.DataFrame], names: Sequence[str]) -> list[str]:
    """Those of the names that tell these lines apart, or all of them for a single line."""
    return [name for name in names if len({line[name].iloc[0] for line in lines}) > 1] or list(names)
