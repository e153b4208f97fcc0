"""Rows of cells, from a text file or a worksheet, as a table: finding the header and reading the numbers."""

import itertools
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lampost.data.numbers import Cell, decimal_mark, is_blank, is_number, parse
from lampost.data.table import ReadOptions, Table, check_size, counted, fold
from lampost.errors import InputError

Row = tuple[int, list[Cell]]  # its number in the file, and its cells
# (first row, width, decimal mark) -> all the rows from there on, or None unless they are plain numbers
Bulk = Callable[[int, int, str], np.ndarray | None]

HEAD_ROWS = 60  # the header must be among them
_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average|mittelwert|moyenne)\b.{0,12}", re.I)
_STATISTIC = re.compile(  # these count as a summary only beside a total or a mean
    r"(avg|median|min(imum)?|max(imum)?|s\.?d|s\.?e|sem|std|st\.? ?dev|standard \w+|var(iance)?|count|n|\d\d%)"
    r"(\.? dev)?[.:]?",
    re.I,
)


def table_of(
    rows: Callable[[], Iterator[Row]],
    wanted: Sequence[str],
    delimiter: str,
    options: ReadOptions,
    bulk: Bulk | None = None,
) -> Table:
    """`rows()` starts at the top each time. A header is known by the `wanted` names, or else by its shape."""
    head = list(itertools.islice(filled(rows()), HEAD_ROWS))
    if not head:
        raise InputError("it is empty.")
    start, names = _find_header([row for _, row in head], wanted, delimiter)
    notes = []
    if start:
        notes.append(f"skipped {counted(start, 'row')} above the table, which starts at row {head[start][0]}")
    if names and all(map(is_number, names)):
        notes.append(f"took row {head[start][0]}, which numbers the columns, as the header")
    if not names and _counts_evenly(head[start][1]):
        notes.append(
            f"took row {head[start][0]} as a sample, though it rises in equal steps: if it is the header, "
            "name a column with a word"
        )
    width = len(names or head[start][1])

    def body() -> Iterator[Row]:
        return itertools.islice(filled(rows()), start + bool(names), None)

    decimal = decimal_mark(body(), delimiter, options)
    if decimal == "comma":
        notes.append("read commas as decimal marks")
    table = Table(names, np.empty((0, width)), np.empty(0), notes=notes)
    first = next(body(), None)
    if bulk and first and (values := bulk(first[0], width, decimal)) is not None:
        table.values, table.row_numbers = values, first[0] + np.arange(len(values))
    else:
        _read_body(body(), decimal, table)
    return table


def _counts_evenly(row: list[Cell]) -> bool:
    """As a header of years, wavelengths or positions from 1 does."""
    steps = np.diff([parse(cell, "point")[0] for cell in row if not is_blank(cell)])
    return len(steps) > 2 and steps[0] > 0 and bool(np.allclose(steps, steps[0], atol=0))


def filled(rows: Iterator[Row]) -> Iterator[Row]:
    return (row for row in rows if not all(map(is_blank, row[1])))


def named_row(head: Sequence[list[Cell]], wanted: Sequence[str]) -> int | None:
    """The row that holds most of the wanted names. Of equals, a title or a key has fewer words than the header."""
    keys = {fold(name) for name in wanted if not is_number(name)}
    scores = []
    for row in head:
        words = [fold(cell) for cell in _header_cells(row, "") if cell and not is_number(cell)]
        scores.append((len(keys.intersection(words)), len(row) - sum(map(is_blank, row))))
    return scores.index(max(scores)) if scores and max(scores)[0] else None


def _header_cells(row: list[Cell], delimiter: str) -> list[str]:
    cells = [" ".join(cell.split()) if isinstance(cell, str) else f"{cell:.15g}" for cell in row]
    if cells[0] == "#" and delimiter == " ":  # NumPy writes its header as a comment
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _find_header(
    head: list[list[Cell]], wanted: Sequence[str], delimiter: str
) -> tuple[int, list[str] | None]:
    """Where the table starts, and the names there if that row is a header."""
    start = named_row(head, wanted)
    if start is None:
        counts = [len(row) - sum(map(is_blank, row)) for row in head]
        numeric = [sum(map(is_number, row)) for row in head]
        # The first row of data has about as many numbers as any; a header is a wide row just above it.
        start = next(place for place, count in enumerate(numeric) if 2 * count >= max(numeric))
        names = [name for name in _header_cells(head[start], delimiter) if name]
        numbered = names[: max(2, len(names) - 1)] == [str(n) for n in range(max(2, len(names) - 1))]
        if numbered and names[-1] != str(len(names) - 1) and is_number(names[-1]):
            numbered = False
        if not numbered and max(numeric):
            if not start or counts[start - 1] < max(min(2, counts[start]), counts[start] - 1):
                return start, None
            start -= 1
    names = _header_cells(head[start], delimiter)
    below = head[start + 1 :]
    # R leaves the column of row names out of the header.
    if (
        below
        and len(names) > 1
        and all(len(row) == len(names) + 1 and not is_blank(row[-1]) for row in below)
    ):
        labels = [str(row[0]).strip() for row in below]
        if labels == [str(n + 1) for n in range(len(labels))] or not any(map(is_number, labels)):
            names = ["", *names]
    return start, names


def _read_body(rows: Iterator[Row], decimal: str, table: Table) -> None:
    width = table.values.shape[1]
    values, numbers, comments = array("d"), array("q"), 0
    statistics: list[bool] = []  # of the latest run of such rows, whether each is a total or a mean
    for number, row in rows:
        parsed = _plain_numbers(row, decimal) if len(row) == width else None
        labels = []
        if parsed is None:
            if isinstance(row[0], str) and row[0][:1] == "#" and (row[0][1:2] in " #" or len(row) == 1):
                comments += 1
                continue
            if not all(map(is_blank, row[width:])):
                raise InputError(
                    f"row {number} has {len(row)} cells, but the table has {width} columns. Put quotes around "
                    "cells that hold the separator, such as numbers with a decimal comma, or name every column."
                )
            parsed = _any_cells([*row[:width], *[""] * (width - len(row))], decimal, len(numbers), table)
            labels = [cell.strip() for cell in row if isinstance(cell, str) and cell.strip()][:2]
        if (is_total := any(map(_SUMMARY.fullmatch, labels))) or any(map(_STATISTIC.fullmatch, labels[:1])):
            statistics.append(is_total)
        else:
            statistics.clear()
        values.fromlist(parsed)
        numbers.append(number)
        check_size(len(values))
    if comments:
        table.notes.append(f"skipped {counted(comments, 'comment row')}")
    table.values, table.row_numbers = np.frombuffer(values).reshape(-1, width), np.array(numbers)
    # Rows that all bear such labels are samples, and only the last is in doubt.
    table.summary_rows = (len(statistics) if len(statistics) < len(numbers) else 1) if any(statistics) else 0


def _plain_numbers(row: list[Any], decimal: str) -> list[float] | None:
    """The fast way through a row that holds nothing but plain numbers."""
    try:
        text = "\0".join(row)
        if "_" in text or (decimal == "comma" and "." in text):  # float() would take 1_000 and 1.000
            return None
        return list(map(float, text.replace(",", ".").split("\0") if decimal == "comma" else row))
    except (TypeError, ValueError):
        return None


def _any_cells(row: list[Cell], decimal: str, position: int, table: Table) -> list[float]:
    values = []
    for column, cell in enumerate(row):
        value, change = parse(cell, decimal)
        if change:
            table.retyped.setdefault(column, change)
        elif math.isnan(value) and column not in table.first_text:
            table.first_text[column] = (position, str(cell).strip())
        values.append(value)
    return values
