"""Runs from a table that has a row for each measurement."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lampost.contract.experiment import REPEAT
from lampost.data.curves import EVEN_STEPS, diverges_whole, lost_ends, repeat_column, step_column
from lampost.data.numbers import is_written
from lampost.data.options import counted, listing
from lampost.errors import InputError
from lampost.importing.columns import Axis, Measured, axes_of, axis_of, combined, measured, where
from lampost.importing.joining import RunTable
from lampost.importing.naming import check_count
from lampost.importing.restarts import Rows, RunFinder
from lampost.names import plain_name
from lampost.status import Status


@dataclass(frozen=True)
class SortedRows:
    """What each of a table's rows is: its labels, its run and its numbers. All go by the table's own names."""

    axes: dict[str, Axis]
    steps: list[str]
    setting: Axis  # the combination of the axes other than the steps
    run: Axis
    mark: str  # the column that numbers the repeats, if any
    numbers: dict[str, Measured]
    may_be_step: str  # an axis that looks like steps, and is not taken for them


def sort_rows(source: RunTable, notes: list[str]) -> SortedRows:
    """Raises `InputError` wherever one run could be lost in another."""
    table, columns = source.table, list(source.table.columns)
    if not source.asked.axes:
        raise InputError(
            f"name the columns that tell one run from another with --axes. It has {listing(columns, 30)}."
        )
    asked = source.asked.among(columns, "column")
    axes = [name for name in asked.axes if plain_name(name) != REPEAT.name]
    if not axes:
        raise InputError(f"--axes needs a column other than {REPEAT.name}.")
    taken = {*axes, *asked.values, *asked.ignore}
    others = [name for name in columns if name not in taken]
    recorded = others if source.logs is None else (*source.settings, *asked.axes)
    mark = repeat_column(name for name in others if name in recorded) or ""
    others = [name for name in others if name != mark]
    numbers = _numbers(table, asked.values, [name for name in others if name not in source.settings], notes)
    results = (each.at(slice(None)) for each in numbers.values())
    steps = asked.whole_among(axes)
    step = (source.counter or step_column(table, axes, mark) or "") if asked.whole is None else ""
    if step and diverges_whole(table, axes, step, mark, results):
        steps = [step]
        notes.append(f"took the points along {step} as one run's curve (--whole changes that)")
    elif step:
        notes.append(
            f"{step} may be swept or may count steps, so a NaN marks only its own point as diverged. "
            f"If those points are one run, give --whole {step}"
        )
    labelled = axes_of(table, axes, steps, notes)
    setting = combined((axis for name, axis in labelled.items() if name not in steps), len(table))
    position = combined((labelled[name] for name in steps), len(table)) if steps else None
    in_rows = {name: each for name, each in numbers.items() if name not in source.summaries}
    is_sure = asked.whole is not None or position is None or len(position.labels) >= EVEN_STEPS
    finder = RunFinder(
        Rows(table, setting, position, axis_of(table[mark]) if mark else None, source.logs, in_rows, is_sure)
    )
    runs, doubt = finder.runs(asked.duplicates, asked.ignore)
    only = list(numbers) if len(numbers) == 1 else []  # something was measured
    finder.refuse_forgotten(
        runs, [name for name in others if name not in (*source.summaries, *only)], source.settings
    )
    if doubt:
        raise doubt
    finder.note_restarts(runs, notes)
    run = finder.stretches
    if len(runs) > runs[-1] + 1:
        run = combined([Axis(np.arange(runs[-1] + 1), runs.astype(np.int32)[run.codes])], len(table))
    return SortedRows(labelled, steps, setting, run, mark, numbers, "" if steps else step)


def _numbers(
    table: pd.DataFrame, values: list[str], others: list[str], notes: list[str]
) -> dict[str, Measured]:
    check_count(values or others)
    found = {name: measured(table[name]) for name in values or others}
    texts = [name for name, each in found.items() if each is None]
    if values and texts:
        column = table[texts[0]].dropna()
        raise InputError(
            f"{texts[0]} does not hold plain numbers: {where(column, 0)} has {str(column.iloc[0])!r:.60}. "
            "Leave it out of --values, or name it in --axes."
        )
    if texts:
        notes.append(f"left out {listing(texts)}: only numbers can be values")
    numbers = {name: each for name, each in found.items() if each and is_written(each.at(slice(None))).any()}
    if not numbers and values:
        raise InputError(f"it holds no number under {listing(values)}. Name other --values.")
    if not numbers:
        raise InputError("no column of numbers is left for the values. Name fewer --axes.")
    return {name: each for name, each in found.items() if each} if values else numbers


def row_states(source: RunTable, rows: SortedRows, notes: list[str]) -> tuple[np.ndarray, dict[int, str]]:
    """Each row's state unless it holds a number, and by row the reasons. A run diverges in all its rows."""
    states, reasons = np.full(len(source.table), Status.SKIPPED, dtype=np.uint8), dict[int, str]()
    curves = {name: each for name, each in rows.numbers.items() if name not in source.summaries}
    for name, each in curves.items():
        if failures := each.failures:
            position, word = next(iter(failures.items()))
            notes.append(
                f"{name} has a word for a number in {counted(len(failures), 'row')}, such as {word!r:.40} in "
                f"{where(source.table, position)}: such a cell is failed, or is NaN if its row has other numbers"
            )
            reasons |= {at: f"{name} is given as {word!r:.80}." for at, word in failures.items()}
    states[list(reasons)] = Status.FAILED
    starts = _divergences(source.table, rows, curves)
    if starts:
        states[np.isin(rows.run.codes, rows.run.codes[list(starts)])] = Status.DIVERGED
    return states, {at: why for at, why in reasons.items() if states[at] == Status.FAILED} | starts


def _divergences(table: pd.DataFrame, rows: SortedRows, curves: Mapping[str, Measured]) -> dict[int, str]:
    """By the row at which it began. As for a call: a curve ends in NaN or ±inf, or a single number is NaN."""
    starts: dict[int, tuple[int, str]] = {}
    for name, each in curves.items():
        values = each.at(slice(None))
        is_lost = (np.isnan(values) & is_written(values)) | (np.isinf(values) & bool(rows.steps))
        if not is_lost.any():
            continue
        at = np.flatnonzero(np.isin(rows.run.codes, rows.run.codes[is_lost]) & is_written(values))
        step = combined(
            (Axis(rows.axes[axis].labels, rows.axes[axis].codes[at]) for axis in rows.steps), len(at)
        )
        points = pd.DataFrame({"run": rows.run.codes[at], "step": step.codes, "is_lost": is_lost[at]}, at)
        points = points.drop_duplicates(["run", "step"], keep="last").sort_values("step")
        points = points.drop(list(each.failures), errors="ignore")
        lost = points[lost_ends(points["run"].to_numpy(), points["is_lost"].to_numpy())].drop_duplicates(
            "run"
        )
        for row, run in lost["run"].items():
            place = ", ".join(f"{axis}={table[axis].iloc[row]}" for axis in rows.steps)
            starts.setdefault(
                run, (row, f"{name} is not finite from {place} on" if place else f"{name} is NaN")
            )
    return dict(starts.values())
