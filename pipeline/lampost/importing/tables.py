"""Runs from a table that has a row for each measurement."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import pandas as pd

from lampost.contract.experiment import REPEAT
from lampost.data.options import counted, listing
from lampost.errors import InputError
from lampost.importing.arranging import arrange, combined, repeats_by, repeats_in_order
from lampost.importing.columns import Axis, Measured, axis_of, measured, where
from lampost.importing.naming import REPEAT_NAMES, RUN, STEP_NAMES, find, first_of, plain, stored_names
from lampost.importing.storing import Runs, cut_rows


def runs_of_table(
    table: pd.DataFrame,
    axes: list[str],
    values: list[str],
    whole: list[str] | None,
    notes: list[str],
    summaries: Collection[str] = (),
    mark: str = "",
) -> Runs:
    """`summaries` hold one number a run, given again in each of its rows. `mark` is known to tell repeats apart."""
    columns = list(table.columns)
    if not axes:
        raise InputError(
            f"name the columns that tell one run from another with --axes. It has {listing(columns, 30)}."
        )
    axes, values = (
        [*dict.fromkeys(find(name, columns, "column") for name in each)] for each in (axes, values)
    )
    if both := [name for name in axes if name in values]:
        raise InputError(f"{both[0]} is in both --axes and --values. Keep one.")
    given_marks = [name for name in axes if plain(name) == REPEAT.name]
    axes = [name for name in axes if name not in given_marks]
    if not axes:
        raise InputError(f"--axes needs a column other than {REPEAT.name}.")
    whole = whole_axes(whole, axes, notes)
    others = [name for name in columns if name not in (*axes, *values, *given_marks)]
    marks = given_marks or ([mark] if mark else first_of(REPEAT_NAMES, others))
    others = [name for name in others if name not in marks]
    numbers = _numbers(table, values, others, notes)
    is_blank = np.logical_and.reduce([np.isnan(each.numbers) for each in numbers.values()])
    if is_blank.all():
        raise InputError(f"it holds no number under {listing(list(numbers))}. Name other --values.")

    names = stored_names([*axes, *numbers], notes)
    labelled = {names[name]: axis_of(table[name], notes) for name in axes}
    whole = [names[name] for name in whole]
    repeat = _repeats(table, labelled, whole, marks, numbers, notes, summaries)
    if repeat is not None:
        _note_differences(table, others, labelled, repeat, notes)
    arrangement = arrange(labelled, whole, repeat)
    reserved = {REPEAT.name, RUN} & {*arrangement.grid.dims, *arrangement.grid.scalars}
    if taken := [name for name in numbers if names[name] in reserved]:
        raise InputError(f"the cube needs the name {names[taken[0]]} for a dimension. Rename that column.")
    failures = _failures(table, numbers, is_blank, notes)
    spans = {names[name]: [] if name in summaries else arrangement.whole for name in numbers}
    stored = {names[name]: each.numbers for name, each in numbers.items()}
    attrs = {name: {"long_name": column} for column, name in names.items() if name != column}
    return Runs(
        arrangement.grid, arrangement.whole, spans, partial(cut_rows, arrangement, stored, failures), attrs
    )


def whole_axes(asked: list[str] | None, axes: list[str], notes: list[str]) -> list[str]:
    """The axes along which points form one run's curve: those asked, or else one named like a step."""
    if asked is not None:
        return [*dict.fromkeys(find(name, axes, "axis in --whole:") for name in asked)]
    found = first_of(STEP_NAMES, axes)
    notes += [f"took the points along {name} as one run's curve (--whole changes that)" for name in found]
    return found


def _numbers(
    table: pd.DataFrame, values: list[str], others: list[str], notes: list[str]
) -> dict[str, Measured]:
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
    numbers = {
        name: each for name, each in found.items() if each and (values or not np.isnan(each.numbers).all())
    }
    if not numbers:
        raise InputError("no column of numbers is left for the values. Name fewer --axes.")
    return numbers


def _repeats(
    table: pd.DataFrame,
    axes: Mapping[str, Axis],
    whole: list[str],
    marks: list[str],
    numbers: Mapping[str, Measured],
    notes: list[str],
    summaries: Collection[str],
) -> Axis | None:
    rows = len(table)
    runs = combined((axis for name, axis in axes.items() if name not in whole), rows)
    cells = combined([runs, *(axes[name] for name in whole)], rows) if whole else runs

    def clashes(places: Axis) -> int:
        """The rows that would be overwritten. Loggers often give one step two rows, each with other variables."""
        known = (
            places.codes[~np.isnan(each.numbers)] for name, each in numbers.items() if name not in summaries
        )
        if len(places.labels) == rows:
            return 0
        return max((len(each) - int(np.count_nonzero(np.bincount(each))) for each in known), default=0)

    has_clashes = clashes(cells)
    if marks and (has_clashes or first_of((REPEAT.name, "seed"), marks)):
        mark = axis_of(table[marks[0]])
        repeat = repeats_by(mark, runs)
        if len(repeat.labels) == 1 and repeat is not mark and not has_clashes:
            notes.append(f"left out {marks[0]}, since no run is repeated")
            return None
        again = has_clashes and clashes(combined([cells, repeat], rows))
        # A resumed run logs a few steps again. A forgotten axis gives half of the rows a twin, or more.
        if not again or (whole and 4 * again < rows):
            if again:
                notes.append(f"{counted(again, 'step')} logged again by the same run: the last number stands")
            if plain(marks[0]) != REPEAT.name or repeat is not mark:
                how = "labelled by" if repeat is mark else "numbered in the order of"
                notes.append(f"the repeats are {how} {marks[0]}")
            return repeat
        notes.append(
            f"some rows share their {marks[0]} as well as their axes, so it does not label the repeats"
        )
    if not has_clashes:
        return None
    repeat = repeats_in_order(cells, runs)
    notes.append(f"rows with the same {', '.join(axes)} became up to {len(repeat.labels):,} repeats")
    return repeat


def _note_differences(
    table: pd.DataFrame,
    unused: list[str],
    axes: Mapping[str, Axis],
    repeat: Axis,
    notes: list[str],
) -> None:
    """A forgotten axis makes different runs look like repeats, and its sign is a column with few labels."""
    head = table.head(10_000)
    counts = {name: head[name].astype(str).nunique() for name in unused}
    few = [
        name
        for name, count in counts.items()
        if 1 < count <= 2 * len(repeat.labels)
        and (2 * count <= len(head) or head[name].dtype.kind not in "iuf")
    ]
    if few:
        cells = combined(axes.values(), len(table))
        for name in few:
            if len(combined([cells, axis_of(table[name])], len(table)).labels) > len(cells.labels):
                notes.append(f"repeats differ in {name}. If that is a parameter, add it to --axes")


def _failures(
    table: pd.DataFrame, numbers: Mapping[str, Measured], is_blank: np.ndarray, notes: list[str]
) -> dict[int, str]:
    failures: dict[int, str] = {}
    for name, each in numbers.items():
        if each.words:
            position, word = next(iter(each.words.items()))
            notes.append(
                f"{name} has a word for a number in {counted(len(each.words), 'row')}, "
                f"such as {word!r:.40} in {where(table[name], position)}"
                + (": it is NaN where the row has other numbers" * (not is_blank[list(each.words)].all()))
            )
        failures |= {
            at: f"{name} is given as {word!r:.80}." for at, word in each.words.items() if is_blank[at]
        }
    if skipped := int(is_blank.sum()) - len(failures):
        notes.append(f"skipped {counted(skipped, 'row')} with no value or only NaN")
    return failures
