"""Deterministic methods side by side. A limit or a conjecture may rightly differ, so there is no verdict."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import unknown
from lampost.status import Status
from lampost_analysis.labels import describe, symbol
from lampost_analysis.plotting.chart import Chart
from lampost_analysis.plotting.figure import figure
from lampost_analysis.plotting.scales import drawable
from lampost_analysis.runs import estimates, is_packaged, narrowed, status_of
from lampost_analysis.runs import variable as meaning
from lampost_analysis.runs.blocks import block_shape, blocks, read
from lampost_analysis.sections import Figure, Needs, Part, Table, axes, plain, section
from lampost_analysis.sections.generic.slices import family, finished_rows


def agreement_of(cube: xr.Dataset, name: str) -> str:
    """Where a variable with standard errors is meant to equal the exact one: a condition, NEVER, or empty for all."""
    return cube[name].attrs.get("agrees", "")


def _references(cube: xr.Dataset) -> dict[str, str]:
    """Each variable that may rightly differ and has another to be compared with, and that other."""
    pairs = {
        each: group[0]
        for group in estimates(cube).values()
        for each in group[1:]
        if not each.standard_error or agreement_of(cube, each.name)
    }
    if not pairs:
        raise Needs("two deterministic methods that give the same output")
    # A method of the user's own is what they came to see.
    return {
        each.name: pairs[each].name for each in sorted(pairs, key=lambda each: each.method == "asymptotic")
    }


def gap(first: Any, second: Any) -> np.ndarray:
    """The difference, which is zero between equal infinities."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(first == second, 0.0, first - second)


@figure
def method_difference(
    cube: xr.Dataset,
    *,
    variable: str | None = None,
    along: str | None = None,
    by: str | None = None,
) -> Chart:
    """How far `variable`, such as a limit or a conjecture, lies from the exact one, along one axis."""
    references = _references(cube)
    variable = variable or next(iter(references))
    if variable not in references:
        raise unknown("variable to compare", variable, references)
    reference = references[variable]
    shown = family(cube, f"abs({variable} - {reference})", reference, along, by)
    table = finished_rows(shown).drop(
        columns=["method", shown.cut.y.text, f"{shown.cut.y.text}_se"], errors="ignore"
    )
    if table.empty:
        raise Needs(f"cells in which both `{variable}` and `{reference}` are finished")
    table["difference"] = gap(table[variable], table[reference])
    is_log = (drawable(table["difference"].abs()) > 0).mean() > 0.5
    first, second = (plain(meaning(cube, name).method or name) for name in (variable, reference))
    text = f"{symbol(cube, reference)}:  |{first} − {second}|"
    return replace(
        shown.chart, table=table, yscale="log" if is_log else "linear", ylabel=text, ceiling=np.inf
    )


def _compare(cube: xr.Dataset, variable: str, reference: str) -> dict[str, Any]:
    """The largest difference over the whole cube and the largest relative one, each with its own place."""
    cube = narrowed(cube, [variable, reference])
    statuses = [status for name in (variable, reference) if (status := status_of(cube, name))]
    count = 0
    largest: dict[str, tuple[float, dict[str, int]]] = {"absolute": (-1.0, {}), "relative": (-1.0, {})}
    for block in blocks(cube, [variable]):
        arrays = read(cube, block, [variable, reference, *statuses])
        distance = np.broadcast_to(np.abs(gap(arrays[variable], arrays[reference])), block_shape(block))
        both = ~np.isnan(distance)
        for status in statuses:
            both = both & (arrays[status] == np.uint8(Status.DONE))
        count += int(np.count_nonzero(both))
        with np.errstate(all="ignore"):
            relative = np.fmax(distance / np.abs(arrays[reference]), 0.0)
        for kind, values in zip(largest, (distance, relative), strict=True):
            values = np.where(both, values, -1.0)
            if values.max() > largest[kind][0]:
                offsets = zip(block, np.unravel_index(values.argmax(), values.shape), strict=True)
                largest[kind] = (
                    values.max(),
                    {name: block[name].start + int(offset) for name, offset in offsets},
                )

    def at(place: dict[str, int]) -> str:
        point = {name: cube[name].values.item(place[home]) for name, home in axes(cube).items() if count}
        return describe(cube, point)

    return {
        "variable": variable,
        "against": reference,
        "cells": count,
        "largest relative": largest["relative"][0],
        "relative at": at(largest["relative"][1]),
        "largest": largest["absolute"][0],
        "at": at(largest["absolute"][1]),
    }


@section("Differences between methods")
def differences(cube: xr.Dataset) -> Iterator[Part]:
    """The section that tabulates the largest differences, and where they lie."""
    table = pd.DataFrame([_compare(cube, *pair) for pair in _references(cube).items()]).query("cells > 0")
    if table.empty:
        raise Needs("cells that two deterministic methods have both finished")
    yield "A limit or a conjecture may rightly differ from the exact value, so this carries no verdict."
    yield Table(
        "differences",
        "The largest differences, over every cell that both methods finished.",
        table,
        ["relative at", "at"],
        3,
    )
    if axes(cube) and not is_packaged(cube):
        for variable, reference in table[["variable", "against"]].head(4).itertuples(index=False):
            caption = f"The distance of `{variable}` from `{reference}`."
            yield Figure(method_difference, caption, {"variable": variable}, f"{variable}_difference")
