"""CSV, TSV and their relatives."""

import csv
import functools
import io
import itertools
import statistics
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from lampost.data.numbers import is_number
from lampost.data.rows import HEAD_ROWS, Bulk, Row, table_of
from lampost.data.table import MAX_NUMBERS, ReadOptions, Table, check_size
from lampost.errors import InputError

_DELIMITERS = "\t;,| "  # in order of preference
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_BULK_BYTES = 10**7
_SAMPLE_BYTES = 2**18
_SAMPLE_CHARACTERS = 2000  # of a line


def read_text(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES and b"\0" not in sample:
        sample = sample.rstrip(bytes(range(128, 256)))  # the cut may have split a character
    match = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False).best()
    if match is None or "\0" in str(match):
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")

    def lines() -> Iterator[str]:
        with path.open(encoding=match.encoding, errors="replace", newline="") as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file

    head = list(itertools.islice(filter(str.strip, lines()), HEAD_ROWS))
    delimiter = max(_DELIMITERS, key=lambda candidate: _digits_found(head, candidate))
    if head and path.stat().st_size > MAX_NUMBERS:
        check_size(_count_lines(path) * int(statistics.median(len(row) for row in _split(head, delimiter))))
    bulk: Bulk | None = None
    if path.stat().st_size > _BULK_BYTES:
        if find_spec("pyarrow") and b"\0" not in sample:
            bulk = functools.partial(_read_by_arrow, path, delimiter)
        else:
            bulk = functools.partial(_read_by_numpy, lines, delimiter)
    return table_of(lambda: _rows(lines(), delimiter), wanted, delimiter, options, bulk)


def _read_by_arrow(path: Path, delimiter: str, first: int, width: int, decimal: str) -> np.ndarray | None:
    """Arrow rounds as float() does and is several times faster, but cannot explain a file that is not clean."""
    import pyarrow
    from pyarrow import csv as arrow

    names, values = [str(place) for place in range(width)], array("d")
    reading = arrow.ReadOptions(use_threads=False, block_size=2**21, skip_rows=first - 1, column_names=names)
    parsing = arrow.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
    converting = arrow.ConvertOptions(
        column_types=dict.fromkeys(names, pyarrow.float64()),
        null_values=[],
        decimal_point="," if decimal == "comma" else ".",
    )
    try:
        with arrow.open_csv(path, reading, parsing, converting) as batches:
            for batch in batches:
                values.frombytes(batch.to_tensor().to_numpy().tobytes())
    except pyarrow.ArrowInvalid:
        return None
    return np.frombuffer(values).reshape(-1, width)


def _read_by_numpy(
    lines: Callable[[], Iterator[str]], delimiter: str, first: int, width: int, decimal: str
) -> np.ndarray | None:
    """The same, and slower than Arrow, but always installed."""
    if decimal != "point":
        return None
    counter = itertools.count()
    body = (line for line, _ in zip(itertools.islice(lines(), first - 1, None), counter, strict=False))
    try:
        values = np.loadtxt(body, delimiter=None if delimiter == " " else delimiter, comments=None, ndmin=2)
    except ValueError:
        return None
    check_size(values.size)
    # It skips empty lines, which would shift the numbers of the rows.
    return values if values.shape == (next(counter), width) else None


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    for line in lines:
        yield [cell for cell in line.rstrip().split(delimiter) if cell]


def _digits_found(head: list[str], delimiter: str) -> int:
    """How much of the text turns into numbers when it is split here. The wrong delimiter leaves numbers joined."""
    text = io.StringIO("\n".join(line[:_SAMPLE_CHARACTERS].rstrip("\r\n") for line in head))
    rows = [row for row in csv.reader(text, delimiter=delimiter, skipinitialspace=True) if len(row) > 1]
    return len(rows) + sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if is_number(cell))


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(2**22), b""))


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    number = 1
    for line in lines:
        if '"' in line:
            row, length = _quoted_row(itertools.chain([line], lines), delimiter, number)
        else:  # the same cells, several times faster
            row, length = line.split() if delimiter == " " else line.rstrip("\r\n").split(delimiter), 1
        yield number, list(row)
        number += length


def _quoted_row(lines: Iterator[str], delimiter: str, number: int) -> tuple[list[str], int]:
    """The next row, and the number of lines that it takes."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        row = next(reader)
        if reader.line_num > 1 and sum(cell.count(delimiter) for cell in row if "\n" in cell) >= len(row):
            raise csv.Error("a quoted cell runs on over the following rows")
    except csv.Error as error:
        raise InputError(f"row {number} is not valid CSV: {error}. Check its quotation marks.") from None
    return row, reader.line_num
