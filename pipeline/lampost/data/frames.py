"""A user's table as a pandas DataFrame."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lampost.data.arrays import read_npy, read_npz
from lampost.data.cut_lines import without_cut_line
from lampost.data.excel import read_excel
from lampost.data.numbers import JSON_NUMBERS, TRUTH_NOTE, as_written, decimal_mark, numbers_in, parse
from lampost.data.options import MAX_BYTES, MAX_COLUMNS, ReadOptions, check_size
from lampost.data.text import read_text
from lampost.errors import InputError, import_extra

_REFUSED = {
    (".pkl", ".pickle", ".joblib", ".pt", ".pth"): "a pickle can run code, so lampost never loads one",
    (".xls", ".xlsb", ".ods", ".numbers"): "this kind of workbook is not read",
    (".gz", ".zip", ".bz2", ".xz", ".zst"): "it is compressed",
    (".json", ".h5", ".hdf5", ".mat", ".feather", ".nc"): "this format is not read",
}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none"}


def read_frame(
    path: Path | str, wanted: Sequence[str] = (), options: ReadOptions | None = None, is_log: bool = False
) -> pd.DataFrame:
    """A CSV, TSV, Excel, Parquet or JSON lines file, with columns of numbers as numbers and the others as text.

    `wanted` names some of the columns, which marks the header among title rows, and the worksheet. The index
    numbers the rows as the user's own program does. `attrs["notes"]` says what was skipped or reinterpreted.
    A log may have no rows yet.
    """
    path = Path(path)
    with naming(path):
        if is_log and path.is_file() and not path.stat().st_size:
            frame = pd.DataFrame()
            frame.attrs["notes"] = []
            return frame
        frame = read_cells(path, wanted, options or ReadOptions())
        about, frame.attrs = frame.attrs, {}  # pandas copies them at every step
        if not frame.size and not is_log:
            raise InputError("it has no rows of data.")
        if frame.shape[1] > MAX_COLUMNS:
            raise InputError(
                f"it has {frame.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. Save a row for each "
                "measurement, or fewer columns."
            )
        if not all(isinstance(name, str) and name for name in frame.columns):
            frame = frame.loc[:, [name != "" or column.notna().any() for name, column in frame.items()]]
            frame.columns = [str(name) or f"column_{place + 1}" for place, name in enumerate(frame.columns)]
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()][0]
            raise InputError(f"more than one column is named {repeated!r}. Rename or remove the others.")
        if about.get("separator"):
            frame = without_cut_line(frame, path, about["separator"], is_log, about["notes"])
    if "separator" in about:  # the other formats say what is text
        for name in [name for name, each in frame.dtypes.items() if each.kind not in "biuf"]:
            frame[name] = _typed(frame[name], about["decimal"], about["notes"])
    frame.columns, frame.attrs = frame.columns if is_log else frame.columns.astype(str), about
    return frame


def _typed(column: pd.Series, decimal: str, notes: list[str]) -> pd.Series | np.ndarray:
    cells = column.astype(str).factorize()[1]
    words = (cell for cell in cells if str(cell).strip().lower() not in _MISSING)
    first = next(words, "")
    if any(np.isnan(parse(cell, decimal)[0]) for cell in chain([first], words)):
        return column.astype(str) if cells.equals(cells.str.strip()) else column.astype(str).str.strip()
    values, change = numbers_in(column, decimal)
    if change == TRUTH_NOTE and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    if change:
        notes.append(f"{change} in the column {column.name!r}")
    is_whole = np.all((np.abs(values) < 2**53) & (values == np.rint(values)))
    return values.astype(np.int64) if is_whole else values


@contextmanager
def naming(source: Path | str) -> Iterator[None]:
    """Puts the file's name in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__


def read_cells(path: Path, wanted: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    """The table as its library reads it. Without a header, the columns are numbered."""
    if not path.is_file():
        raise InputError("it is not a file." if path.exists() else "there is no such file. Check its path.")
    suffix, size = path.suffix.lower(), path.stat().st_size
    for suffixes, reason in _REFUSED.items():
        if suffix in suffixes:
            raise InputError(f"{reason}. Save the data as CSV, TSV, XLSX, Parquet, JSON lines, NPY or NPZ.")
    if size > MAX_BYTES:
        raise InputError(
            f"it takes {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB. Save fewer rows."
        )
    try:
        frame = _READERS.get(suffix, read_text)(path, wanted, options)
    except (InputError, MemoryError):
        raise
    except PermissionError:
        raise InputError("you have no permission to read it.") from None
    except Exception as error:  # the libraries raise many kinds of error for a damaged file
        raise InputError(
            f"it cannot be read as {suffix[1:].upper() or 'text'} ({str(error)[:200] or type(error).__name__}). "
            "It may be damaged, or have the wrong extension."
        ) from error
    check_size(frame.size)
    frame.attrs = {"notes": [], "decimal": options.decimal} | frame.attrs
    if "separator" in frame.attrs:
        frame.attrs["decimal"] = frame.attrs["decimal"] or _settle_mark(frame, options)
        if frame.attrs["decimal"] == "comma":
            frame.attrs["notes"].append("read commas as decimal marks")
    return frame


def _settle_mark(frame: pd.DataFrame, options: ReadOptions) -> str:
    texts = (column.drop_duplicates() for _, column in frame.select_dtypes(exclude="number").items())
    mark, doubt = decimal_mark(chain.from_iterable(each.items() for each in texts), frame.attrs["separator"])
    if doubt and not mark:
        raise InputError(
            f"{doubt}, and nothing shows whether its mark is decimal or separates thousands. Give the decimal "
            f"mark with {options.spell('decimal', 'point')} or {options.spell('decimal', 'comma')}."
        )
    return mark or "point"


def _read_parquet(path: Path, wanted: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    parquet = import_extra("pyarrow.parquet", "data", "reading Parquet")
    with parquet.ParquetFile(path) as file:
        check_size(file.metadata.num_rows * file.metadata.num_columns)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        if len(set(names)) < len(names):
            raise InputError("two of its columns have the same name. Rename one.")
        # A few columns at a time, copied out of Arrow, which keeps all the memory that it has used.
        parts = (
            file.read(names[start : start + 64], use_threads=False) for start in range(0, len(names), 64)
        )
        columns = (_copied(column) for part in parts for column in part.columns)
        frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = pd.Index(names, dtype=object)  # one of `str` is slow to search, which tells on many files
    return frame


def _copied(column: Any) -> np.ndarray | pd.Series:
    if not str(column.type).startswith(("int", "uint", "float", "double")):
        return column.to_pandas()
    values = column.to_numpy().copy()
    if values.dtype.kind == "f" and np.count_nonzero(np.isnan(values)) > column.null_count:
        return np.where(column.is_valid().to_numpy(), as_written(values), values)
    return values


def _read_json_lines(path: Path, wanted: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    records, notes, decode = {}, [], json.JSONDecoder(**JSON_NUMBERS).decode
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    records[number] = {**decode(line)}
            except (ValueError, TypeError):
                if not records or line.endswith("\n"):
                    raise InputError(f"line {number} is not one JSON object: {line.strip()!r:.60}.") from None
                notes.append(f"left out line {number}, which was cut off")
    frame = pd.DataFrame(list(records.values()))
    if any(dict in map(type, column) for _, column in frame.select_dtypes(object, exclude=str).items()):
        frame = pd.json_normalize(list(records.values()))
    frame = frame.set_axis(list(records))
    frame.attrs["notes"] = notes
    return frame


_READERS = {
    ".xlsx": read_excel,
    ".xlsm": read_excel,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".npy": read_npy,
    ".npz": read_npz,
}
