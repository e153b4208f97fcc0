"""Writing tables as text, CSV, JSON, Parquet and LaTeX."""

import itertools
import json
import math
import numbers
import os
import re
import shutil
import sys
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from lampost.contract.parameter import as_number
from lampost.errors import InputError, import_extra, unknown
from lampost_analysis.labels import formula_or_name, number
from lampost_analysis.markup import escape_latex, to_latex
from lampost_analysis.numerals import numeral
from lampost_analysis.tabular import tabular

_FORMATS = {".txt": "table", ".csv": "csv", ".json": "json", ".parquet": "parquet", ".tex": "latex"}
_MOST_READABLE_ROWS = 2000
_SPREADSHEET_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+(e[+-]?\d+)?$|inf$)")


def write_table(
    table: pd.DataFrame,
    out: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    digits: int = 6,
    rename: Mapping[str, str] | None = None,
) -> None:
    """Write a table to a file, or to stdout, as "table", "csv", "json", "parquet" or "latex".

    The format defaults to the file's suffix. `digits` rounds "table" and "latex"; the others keep every bit.
    `rename` maps columns to new names, in which LaTeX takes `$...$` as a formula.
    """
    write_pieces([renamed(table, rename or {})], out, format, digits)


def renamed(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """The table with some columns renamed, in its `attrs` too."""
    for name in names:
        if name not in table:
            raise unknown("column to rename", name, map(str, table.columns))
    if not names:
        return table
    result = table.rename(columns=names)
    if clashes := [name for name in result.columns[result.columns.duplicated()] if name in names.values()]:
        raise InputError(f"two columns would be named {clashes[0]!r}. Give each a name of its own.")
    result.attrs |= {
        "parameters": [names.get(name, name) for name in table.attrs.get("parameters", ())],
        "statuses": {
            names.get(name, name): names.get(status, status)
            for name, status in table.attrs.get("statuses", {}).items()
        },
        "headers": table.attrs.get("headers", {}) | {name: name for name in names.values()},
    }
    return result


def write_pieces(
    pieces: Iterable[pd.DataFrame], out: str | os.PathLike[str] | None, format: str | None, digits: int
) -> None:
    """Write a table that comes in one or more pieces, holding one at a time."""
    format = chosen_format(out, format)
    if out is None:
        if format == "parquet":
            raise InputError("Parquet is binary, so it needs a file. Add --out FILE.parquet.")
        _write_text(pieces, sys.stdout, format, digits)
        return
    with replacing(Path(out).expanduser()) as path:
        if format == "parquet":
            _write_parquet(pieces, path)
        else:
            with path.open("w", encoding="utf-8", newline="") as stream:
                _write_text(pieces, stream, format, digits)


def chosen_format(out: str | os.PathLike[str] | None, format: str | None) -> str:
    """The format that is asked for, or else the one that the file's name implies."""
    if format is not None:
        if format not in _FORMATS.values():
            raise unknown("format", format, _FORMATS.values())
        return format
    if out is not None and Path(out).suffix.lower() not in _FORMATS:
        raise InputError(
            f"cannot tell a format from the name {out}. End it in {', '.join(_FORMATS)}, or give --format."
        )
    return "table" if out is None else _FORMATS[Path(out).suffix.lower()]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, such that an error never leaves half a file under the final name."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():  # a pipe or a device
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_parquet(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    arrow, parquet = (import_extra(name, "data", "Parquet output") for name in ("pyarrow", "pyarrow.parquet"))
    pieces = iter(pieces)
    mixed = _mixed_axes(head := next(pieces))
    tables = (
        arrow.Table.from_pandas(_words_apart(piece, mixed), preserve_index=False)
        for piece in itertools.chain([head], pieces)
    )
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _label_value(label: Any) -> Any:
    """An axis that holds a word, as `sigma2: [1, optimal]` does, holds its numbers as text."""
    number = as_number(label) if isinstance(label, str) else label
    if not isinstance(number, float) or not math.isfinite(number):
        return label
    return next((each for each in (number, int(number)) if str(each) == label), label)


def _mixed_axes(table: pd.DataFrame) -> list[str]:
    texts = [
        name for name in table.attrs.get("parameters", ()) if name in table.select_dtypes(exclude="number")
    ]
    return [
        name
        for name in texts
        if any(_label_value(each) is not each for each in table[name].unique().tolist())
    ]


def _words_apart(table: pd.DataFrame, mixed: list[str]) -> pd.DataFrame:
    """A Parquet column has one type, so the words go in a column of their own."""
    for name in mixed:
        values = table[name].astype(object).map(_label_value)
        is_word = values.map(lambda each: isinstance(each, str)).astype(bool)
        words = table[name].astype(str).where(is_word)
        table = table.assign(**{name: values.mask(is_word).astype(float), f"{name}_word": words})
    return table


def csv_text(table: pd.DataFrame) -> str:
    """The table as `write_table` writes it to a CSV file."""
    return str(_defused(table).to_csv(index=False, lineterminator="\n"))


def _write_text(pieces: Iterable[pd.DataFrame], stream: TextIO, format: str, digits: int) -> None:
    if format == "csv":
        for position, piece in enumerate(pieces):
            _defused(piece).to_csv(stream, index=False, header=position == 0, lineterminator="\n")
    elif format == "json":
        _write_json(pieces, stream)
    else:
        table = next(iter(pieces))  # a piece that is not the last has far more rows than anyone reads
        is_long = len(table) > _MOST_READABLE_ROWS
        advice = "Narrow it with --sel, --where or --reduce, or use --format csv."
        if format == "latex" and is_long:
            raise InputError(
                f"a LaTeX table takes at most {_MOST_READABLE_ROWS:,} rows, and this has more. {advice}"
            )
        if format == "latex":
            stream.write(latex(readable(table), digits))
        elif is_long:
            stream.write(_aligned(readable(table.head(40), hoist=False), digits, stream))
            stream.write(f"Only the first 40 of more than {_MOST_READABLE_ROWS:,} rows are shown. {advice}\n")
        else:
            stream.write(_aligned(readable(table), digits, stream))


def _defused(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def defuse(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _SPREADSHEET_FORMULA.match(value) else value

    table = table.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(position, table.iloc[:, position].map(defuse))
    return table.rename(columns=defuse)


def json_value(value: Any) -> Any:
    """A value that strict JSON can hold: null for a missing one, and "inf" or "-inf" for an infinite one."""
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _write_json(pieces: Iterable[pd.DataFrame], stream: TextIO) -> None:
    separator = "["
    for piece in pieces:
        names = list(map(str, piece.columns))
        piece = piece.assign(
            **{name: piece[name].astype(object).map(_label_value) for name in _mixed_axes(piece)}
        )
        for row in piece.itertuples(index=False, name=None):
            stream.write(f"{separator}\n{json.dumps(dict(zip(names, map(json_value, row), strict=True)))}")
            separator = ","
    stream.write("[]\n" if separator == "[" else "\n]\n")


def readable(table: pd.DataFrame, hoist: bool = True) -> pd.DataFrame:
    """A query's table for the eye: states stand in for missing values, and constants are set apart."""
    shown = table.copy()
    statuses = {
        name: status for name, status in table.attrs.get("statuses", {}).items() if {name, status} <= {*table}
    }
    for name, status in statuses.items():
        is_missing = table[name].isna() & (table[status] != "done")
        shown[name] = table[name].astype(object).mask(is_missing, table[status].astype(object))
    # A diverged run keeps its finite numbers, and they must not pass for those of a healthy one.
    needed = {
        each for name, each in statuses.items() if (table[name].notna() & (table[each] != "done")).any()
    }
    constants = [
        name
        for name in table.attrs.get("parameters", ())
        if hoist and name in table and table[name].nunique(dropna=False) == 1
    ]
    if len(constants) == len(table.columns):
        constants = []
    shown = shown.drop(columns=[*constants, *set(statuses.values()) - needed])
    shown.attrs["constants"] = {name: table[name].iloc[0] for name in constants}
    return shown


def cell_text(value: Any, digits: int) -> str:
    """A value as a table shows it: whole numbers in full, others to `digits`, and a dash for none."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return "–"
    if isinstance(value, numbers.Real):
        return numeral(float(value), digits)
    return "".join(character if character.isprintable() else " " for character in str(value))


def is_number(value: Any) -> bool:
    """Whether a value is a real number, and neither a truth value nor NaN."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not math.isnan(value)


def _constants(table: pd.DataFrame, digits: int) -> str:
    return ", ".join(
        f"{name} = {cell_text(value, digits)}" for name, value in table.attrs.get("constants", {}).items()
    )


def _aligned(table: pd.DataFrame, digits: int, stream: TextIO) -> str:
    if table.empty:
        return "No rows.\n"
    text = table.astype(object).map(cell_text, digits=digits)
    if len(text) == 1:
        body = text.iloc[0].to_string()
    else:
        body = text.to_string(
            index=False, line_width=shutil.get_terminal_size().columns if stream.isatty() else None
        )
    return "\n".join(filter(None, [_constants(table, digits), body])) + "\n"


def latex(table: pd.DataFrame, digits: int, prose: Collection[str] = ()) -> str:
    """A booktabs `tabular`. `attrs` may give the columns "symbols", or whole "headers" in prose."""

    def cell(name: str, value: Any) -> str:
        if is_number(value):
            return f"${number(float(value), digits)}$"
        text = cell_text(value, digits).replace("–", "--")
        return to_latex(text) if name in prose else escape_latex(text)

    symbols = table.attrs.get("symbols", {})
    headers = {name: formula_or_name(symbols.get(name), name) for name in table} | table.attrs.get(
        "headers", {}
    )
    alignment = "".join("r" if any(map(is_number, column)) else "l" for _, column in table.items())
    rows = [list(map(cell, table.columns, row)) for row in table.itertuples(index=False, name=None)]
    lines = tabular([to_latex(headers[name]) for name in table.columns], rows, alignment)
    if constants := _constants(table, digits):
        lines.insert(1, f"% {constants}")
    return "\n".join(lines) + "\n"
