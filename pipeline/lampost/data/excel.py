"""Excel workbooks. Formulas are never run: a cell has the value that Excel last saved for it."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lampost.data.numbers import Cell
from lampost.data.rows import HEAD_ROWS, Row, filled, named_row, table_of
from lampost.data.table import ReadOptions, Table, fold, listing
from lampost.errors import InputError, import_extra

_MAX_UNPACKED = 5 * 10**8  # bytes: some ten million cells, which take minutes to parse


def read_excel(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    openpyxl = import_extra("openpyxl", "data", "reading Excel")
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > _MAX_UNPACKED:
        raise InputError(
            f"it unpacks to {unpacked / 1e6:,.0f} MB, and the limit for Excel is {_MAX_UNPACKED / 1e6:,.0f} MB. "
            "Save it as CSV or Parquet."
        )
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # about styles and extensions
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheet = _choose_sheet(book.worksheets, wanted, options)
            table = table_of(lambda: _rows(sheet), wanted, "", options)
    if len(book.worksheets) > 1:
        table.notes.insert(0, f"read the sheet {sheet.title!r}")
    return table


def _choose_sheet(sheets: list[Any], wanted: Sequence[str], options: ReadOptions) -> Any:
    if options.sheet is not None:
        for sheet in sheets:
            if fold(sheet.title) == fold(options.sheet):
                return sheet
        raise InputError(
            f"it has no sheet {options.sheet!r}, only {listing([each.title for each in sheets])}."
        )
    heads = [[row for _, row in itertools.islice(filled(_rows(sheet)), HEAD_ROWS)] for sheet in sheets]
    named = [sheet for sheet, head in zip(sheets, heads, strict=True) if named_row(head, wanted) is not None]
    fitting = named or [sheet for sheet, head in zip(sheets, heads, strict=True) if head] or sheets[:1]
    if len(fitting) > 1:
        raise InputError(
            f"the sheets {listing([each.title for each in fitting])} could each be the data. "
            f"Choose one with {options.spell(options.sheet_option, 'NAME')}."
        )
    return fitting[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state a wrong extent, which would cut the data short
    for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
        yield number, [_cell(value) for value in row]


def _cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)
