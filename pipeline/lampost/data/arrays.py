"""Typed files: NPY, NPZ and Parquet. Nothing is ever unpickled."""

import math
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from lampost.data.numbers import parse
from lampost.data.table import ReadOptions, Table, check_size, fold, listing
from lampost.errors import InputError, import_extra

_COLUMNS_AT_ONCE = 64


def read_npy(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    with path.open("rb") as file:
        check_size(math.prod(_shape(file)))
    return _array_table(np.load(path, allow_pickle=False), options)


def read_npz(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    """Each vector is a column, and each matrix a run of columns."""
    ignored, shapes = set(map(fold, options.ignore)), {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if fold(name := member.removesuffix(".npy")) not in ignored:
                with archive.open(member) as file:
                    shapes[name] = _shape(file)
        left_out = [
            name for member in archive.namelist() if (name := member.removesuffix(".npy")) not in shapes
        ]
    check_size(sum(map(math.prod, shapes.values())))
    keys = {fold(name.partition("[")[0]) for name in wanted}
    others = [name for name in shapes if fold(name) not in keys]
    lengths = {shape[0] if 0 < len(shape) < 3 else None for shape in shapes.values()}
    has_spare_matrix = len(others) > 1 and any(math.prod(shapes[name][1:]) > 1 for name in others)
    if len(lengths) != 1 or None in lengths or (has_spare_matrix and len(others) < len(shapes)):
        raise InputError(
            "it must hold the target and one matrix with a row for each sample, or one vector a column, but holds "
            f"{', '.join(f'{name!r:.40} {shape}' for name, shape in list(shapes.items())[:12]) or 'nothing'}. "
            f"Leave arrays out with {options.spell('ignore', 'NAME')}."
        )
    with np.load(path, allow_pickle=False) as arrays:
        if len(shapes) == 1 and others:
            table = _array_table(arrays[others[0]], options)
        else:
            widths = {name: math.prod(shape[1:]) for name, shape in shapes.items()}
            names = [
                f"{name}[{n}]" if width > 1 else name for name, width in widths.items() for n in range(width)
            ]
            columns = (column for name in shapes for column in np.atleast_2d(arrays[name].T))
            table = _column_table(names, columns, next(iter(shapes.values()))[0], options)
    if left_out:
        table.notes.append(f"ignored the arrays {listing(left_out)}")
    return table


def read_parquet(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    parquet = import_extra("pyarrow.parquet", "data", "reading Parquet")
    with parquet.ParquetFile(path) as file:
        names, count = file.schema_arrow.names, file.metadata.num_rows
        check_size(count * len(names))
        if len(set(names)) < len(names):
            raise InputError("two of its columns have the same name. Rename one.")
        parts = (
            file.read(names[start : start + _COLUMNS_AT_ONCE], use_threads=False)
            for start in range(0, len(names), _COLUMNS_AT_ONCE)
        )
        return _column_table(
            names, (column.to_numpy() for part in parts for column in part.columns), count, options
        )


def _shape(file: IO[bytes]) -> tuple[int, ...]:
    """From the header alone, so that a file past the limit is not loaded."""
    format_ = np.lib.format
    read = (
        format_.read_array_header_1_0 if format_.read_magic(file) == (1, 0) else format_.read_array_header_2_0
    )
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise InputError(
            "it holds pickled Python objects, which lampost never loads. Save arrays of numbers."
        )
    return (*shape, len(dtype.names)) if dtype.names else shape


def _array_table(array: np.ndarray, options: ReadOptions) -> Table:
    if array.dtype.names and array.ndim == 1:
        names = list(array.dtype.names)
        return _column_table(names, (array[name] for name in names), len(array), options)
    if array.ndim != 2:
        raise InputError(
            f"it must hold a matrix with one row a sample, but its array has shape {array.shape}."
        )
    if array.dtype.kind in "iuf":
        return Table(None, np.asarray(array, dtype=float), np.arange(len(array)))
    return _column_table(None, array.T, len(array), options, array.shape[1])


def _column_table(
    names: list[str] | None, columns: Iterable[np.ndarray], count: int, options: ReadOptions, width: int = 0
) -> Table:
    table = Table(names, np.empty((count, len(names) if names else width), order="F"), np.arange(count))
    for place, column in enumerate(columns):
        if column.dtype.kind in "biuf" and column.ndim == 1:
            table.values[:, place] = column
            if column.dtype.kind == "b":
                table.retyped[place] = parse("true", "point")[1]
        else:
            _read_objects(column, place, table, options)
    return table


def _read_objects(column: Any, place: int, table: Table, options: ReadOptions) -> None:
    for row, item in enumerate(column):
        text = "" if item is None else str(item)
        # Typed files give no hint of a locale, so a mark that could separate thousands is not guessed at.
        value, change = parse(text, options.decimal or "point")
        if "thousands" in change and not options.decimal:
            value = math.nan
        table.values[row, place] = value
        if math.isnan(value):
            table.first_text.setdefault(place, (row, text))
        elif change or isinstance(item, str):
            table.retyped.setdefault(place, change or "read text as numbers")
